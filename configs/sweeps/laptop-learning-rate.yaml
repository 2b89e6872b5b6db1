# sweeps/learning-rate at laptop size. Give it --data.store.
base: laptop/text
axes:
  model.arch: [transformer, gdn, mamba2, lstm]
  optim.name: [muon, adamw]
  optim.lr: [0.001, 0.003, 0.01, 0.03]
exclude:
  - {model.arch: lstm, optim.name: muon}
seeds: [0]
