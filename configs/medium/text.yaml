# paper/text at half the width, by the rule in docs/sizes.md: 52M parameters with a store of --vocab 32768.
model: {width: 512, depth: 9, heads: 8, kv_heads: 4, mlp_ratio: 4.0, state: 128}
data: {task: text, context: 512, workers: 2}
optim: {name: muon, lr: 0.002}
train: {tokens: 1_250_000_000, batch: 256}
log: {every_steps: 20, probe_every_steps: 480, held_out_rows: 1024}
checkpoint: {every_steps: 2400}
