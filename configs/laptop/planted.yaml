# For a store made by `numscope plant`. It calibrates the controls, and is no model of language.
model: {width: 32, depth: 1, heads: 2, mlp_ratio: 2, init_std: 0.1}
data: {task: text, context: 32}
optim: {name: muon, lr: 0.01}
train: {steps: 300, batch: 64, accelerator: cpu, threads: 1}
log: {every_steps: 50, probe_every_steps: 75, held_out_rows: 64}
checkpoint: {every_steps: 10000}
