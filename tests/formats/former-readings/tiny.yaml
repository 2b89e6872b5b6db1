model: {width: 8, depth: 1, heads: 1}
data: {task: addition, context: 16, addition: {digits: 2, token_digits: 1}}
train: {steps: 2, batch: 2, threads: 1}
log: {held_out_rows: 2}
wandb: {mode: disabled}
