# 320M parameters on 10B tokens. Give it --data.store; docs/corpus.md prepares FineWeb-Edu.
# The paper states no learning rate or schedule: these are ours, and sweeps/learning-rate tests them.
model: {width: 1024, depth: 12, heads: 16, kv_heads: 8, mlp_ratio: 4.0, state: 128}
data: {task: text, context: 1024, workers: 2}
optim: {name: muon, lr: 0.001}
train: {tokens: 10_000_000_000, batch: 512}
log: {every_steps: 5, probe_every_steps: 381, held_out_rows: 1024}
checkpoint: {every_steps: 381}  # 200M tokens
