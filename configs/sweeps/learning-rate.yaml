# The paper states no learning rate. The report on these shorter runs writes the best, for another sweep's --rates.
base: paper/text
prepare:
  inputs: hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT
  out: stores/fineweb-edu
set:
  train.tokens: 1_000_000_000
axes:
  model.arch: [transformer, gdn, mamba2, lstm]
  optim.name: [muon, adamw]
  optim.lr: [0.0003, 0.001, 0.003]
exclude:
  - {model.arch: lstm, optim.name: muon}
seeds: [0]
