# paper/addition-3digit at half the width, by the rule in docs/sizes.md.
model: {width: 512, depth: 9, heads: 8, kv_heads: 4, mlp_ratio: 4.0, state: 128}
data:
  task: addition
  context: 512
  workers: 2
  addition: {digits: 3, sampling: bounded-sum}
optim: {name: muon, lr: 0.002}
train: {tokens: 375_000_000, batch: 256}
log: {every_steps: 20, probe_every_steps: 160, held_out_rows: 128}
checkpoint: {every_steps: 960}
