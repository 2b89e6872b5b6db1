model: {width: 8, depth: 1, heads: 1, mlp_ratio: 3.625, state: 4, init_std: 0.3}
data: {context: 16}
optim: {lr: 0.01}
train: {steps: 8, batch: 4, threads: 1}
log: {every_steps: 1, probe_every_steps: 8, held_out_rows: 2}
checkpoint: {every_steps: 6}
wandb: {mode: disabled}
