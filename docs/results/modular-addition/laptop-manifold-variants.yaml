# Does a family's manifold survive another depth, width or recipe? sweeps/laptop-manifolds has the unvaried networks.
base: laptop/modular-addition
set:
  log.analyses: [manifold --no-pictures]
axes:
  family:
    learned: {model.arch: pair-attention, model.attention_rate: 1.0}
    uniform: {model.arch: pair-attention, model.attention_rate: 0.0}
    add: {model.arch: mlp-add}
    concat: {model.arch: mlp-concat}
  variant:
    deep: {model.depth: 2, model.mlp_ratio: 2.0}
    narrow: {model.width: 64, model.init_std: 0.125}
    muon: {optim.name: muon, optim.lr: 0.01, optim.weight_decay: 1.0, train.steps: 600}
seeds: 3
