# 3-digit against 9-digit, for each architecture and optimizer at its best rate (see docs/results/addition.md).
axes:
  base: [laptop/addition-9digit, laptop/addition-3digit]
  recipe:
    transformer_muon: {model.arch: transformer, optim: {name: muon, lr: 0.01, muon_lr: 0.003}}
    transformer_adamw: {model.arch: transformer, optim: {name: adamw, lr: 0.001}}
    gdn_muon: {model.arch: gdn, optim: {name: muon, lr: 0.01, muon_lr: 0.003}}
    gdn_adamw: {model.arch: gdn, optim: {name: adamw, lr: 0.01}}
    mamba2_muon: {model.arch: mamba2, optim: {name: muon, lr: 0.01, muon_lr: 0.003}}
    mamba2_adamw: {model.arch: mamba2, optim: {name: adamw, lr: 0.01}}
    lstm_muon: {model.arch: lstm, optim: {name: muon, lr: 0.03, muon_lr: 0.01}}
    lstm_adamw: {model.arch: lstm, optim: {name: adamw, lr: 0.01}}
seeds: 3
