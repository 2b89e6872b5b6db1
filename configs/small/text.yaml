# paper/text at a quarter of the width, by the rule in docs/sizes.md: 8M parameters with a store of --vocab 8192.
# So little text has too few of the rare numbers, so every number takes its turn as a row's anchor.
model: {width: 256, depth: 6, heads: 4, kv_heads: 2, mlp_ratio: 4.0, state: 128}
data: {task: text, context: 256, workers: 2, sampling: balanced}
optim: {name: muon, lr: 0.004}
train: {tokens: 156_250_000, batch: 128}
log: {every_steps: 20, probe_every_steps: 600, held_out_rows: 1024}
checkpoint: {every_steps: 2400}
