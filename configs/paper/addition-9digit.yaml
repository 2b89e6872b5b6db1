# The model of paper/text on operands of 1 to 9 digits, which take up to three tokens.
model: {width: 1024, depth: 12, heads: 16, kv_heads: 8, mlp_ratio: 4.0, state: 128}
data:
  task: addition
  context: 1024
  workers: 2
  addition: {digits: 9, sampling: by-length, vocabulary: llama3}
optim: {name: muon, lr: 0.001}
train: {tokens: 3_000_000_000, batch: 512}
log: {every_steps: 5, probe_every_steps: 127, held_out_rows: 128}
checkpoint: {every_steps: 381}  # 200M tokens
