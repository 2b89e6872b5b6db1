# paper/addition-3digit at a quarter of the width, by the rule in docs/sizes.md.
model: {width: 256, depth: 6, heads: 4, kv_heads: 2, mlp_ratio: 4.0, state: 128}
data:
  task: addition
  context: 256
  workers: 2
  addition: {digits: 3, sampling: bounded-sum}
optim: {name: muon, lr: 0.004}
train: {tokens: 46_875_000, batch: 128}
log: {every_steps: 20, probe_every_steps: 120, held_out_rows: 128}
checkpoint: {every_steps: 720}
