seed: 0
model:
  arch: transformer
  width: 8
  depth: 1
  heads: 1
  kv_heads: null
  mlp_ratio: 3.625
  state: 4
  positions: learned
  rope_base: 10000.0
  tie_embeddings: true
  init_std: 0.3
  attention_rate: 1.0
  number_embedding: learned
  number_periods:
  - 10
  - 100
  - 1000
  layers: []
  window: null
init:
  embeddings: null
  frozen: false
  run: null
  step: null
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
    token_digits: 2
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
  sampling: sequential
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
  embedding_lr: null
  embedding_weight_decay: null
train:
  steps: 8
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
  probe_every_steps: 8
  held_out_rows: 2
  analyses: []
  analyse_every_steps: null
checkpoint:
  every_steps: 6
  keep: 2
  keep_steps: []
wandb:
  mode: disabled
  project: null
  entity: null
  group: null
  name: null
  tags: []
