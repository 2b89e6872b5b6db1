seed: 0
model:
  arch: transformer
  width: 8
  depth: 1
  heads: 1
  kv_heads: null
  mlp_ratio: 3.625
  state: 4
  positions: rope
  rope_base: 10000.0
  tie_embeddings: true
  init_std: 0.3
data:
  task: text
  store: /data/store
  perturbation: none
  context: 16
  workers: 0
  addition:
    digits: 9
    sampling: by-length
    vocabulary: compact
optim:
  name: muon
  lr: 0.01
  muon_lr: null
  weight_decay: 0.1
  beta1: 0.9
  beta2: 0.95
  momentum: 0.95
  warmup: 0.02
  decay: 0.2
  clip: 1.0
train:
  steps: 4
  tokens: null
  batch: 4
  micro_batch: null
  accelerator: auto
  devices: 1
  nodes: 1
  threads: 1
  precision: auto
  kernels: auto
  compile: null
log:
  every_steps: 1
  probe_every_steps: 4
  held_out_rows: 2
checkpoint:
  every_steps: 2
  keep: 2
wandb:
  mode: disabled
  project: null
  entity: null
  group: null
  name: null
  tags: []
