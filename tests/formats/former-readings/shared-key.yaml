base: tiny.yaml
axes:
  optim.lr: [0.01]
  recipe:
    fast: {optim.lr: 0.5}
    plain: {}
