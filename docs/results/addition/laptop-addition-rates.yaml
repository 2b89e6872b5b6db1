# The search behind the rates of sweeps/laptop-addition-architectures: a third of the steps, on a seed that it does
# not use. Choose by held-out loss, never by κ. Muon's own rate keeps its ratio to that of the embeddings.
# The runs with AdamW do not use that rate, so expect a warning that they ignore optim.muon_lr.
base: laptop/addition-9digit
set:
  train.steps: 1600
  log.probe_every_steps: 1600
axes:
  model.arch: [transformer, gdn, mamba2, lstm]
  optim.name: [muon, adamw]
  rate:
    lr0.0003: {optim.lr: 0.0003, optim.muon_lr: 0.0001}
    lr0.001: {optim.lr: 0.001, optim.muon_lr: 0.0003}
    lr0.003: {optim.lr: 0.003, optim.muon_lr: 0.001}
    lr0.01: {optim.lr: 0.01, optim.muon_lr: 0.003}
    lr0.03: {optim.lr: 0.03, optim.muon_lr: 0.01}
    lr0.1: {optim.lr: 0.1, optim.muon_lr: 0.03}
exclude: # the outer rates are tried only where the best would otherwise be the last one tried
  - {optim.name: muon, rate: [lr0.0003, lr0.001]}
  - {optim.name: adamw, rate: lr0.1}
  - {model.arch: [gdn, mamba2, lstm], rate: lr0.0003}
  - {model.arch: [transformer, gdn, mamba2], rate: lr0.1}
seeds: [100]
