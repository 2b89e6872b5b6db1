seed: 8
model:
  arch: transformer
  width: 8
  depth: 1
  heads: 1
  kv_heads: null
  mlp_ratio: 3.5
  state: 32
  positions: rope
  rope_base: 10000.0
  tie_embeddings: true
  init_std: 0.02
  attention_rate: 1.0
init:
  embeddings: null
  frozen: false
data:
  task: addition
  store: null
  perturbation: none
  context: 16
  workers: 0
  addition:
    digits: 2
    sampling: by-length
    vocabulary: compact
    min_digits: 1
    token_digits: 1
    grouping: left
    padded: false
    reversed: false
    base: 10
    operation: addition
    carries: true
    carry_group: null
  modular:
    n: 59
    held_out: 0.2
optim:
  name: muon
  lr: 0.003
  muon_lr: null
  weight_decay: 0.1
  beta1: 0.9
  beta2: 0.95
  momentum: 0.95
  warmup: 0.02
  decay: 0.2
  clip: 1.0
train:
  steps: 2
  tokens: null
  batch: 2
  micro_batch: null
  accelerator: auto
  devices: 1
  nodes: 1
  threads: 1
  precision: auto
  kernels: auto
  compile: null
log:
  every_steps: 10
  probe_every_steps: 500
  held_out_rows: 2
  analyses: []
  analyse_every_steps: null
checkpoint:
  every_steps: 500
  keep: 2
wandb:
  mode: disabled
  project: null
  entity: null
  group: null
  name: null
  tags: []
