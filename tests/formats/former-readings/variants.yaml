base: tiny.yaml
axes:
  recipe:
    muon: {optim.name: muon, optim.lr: 0.01}
    adamw: {optim.name: adamw, optim.lr: 0.003}
