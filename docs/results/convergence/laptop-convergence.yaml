# Do the architectures, the optimizers and the baselines learn the same periodic code?
# The setting and the rates are those of sweeps/laptop-text-table, with half its tokens.
# The Transformer's rate for AdamW is that of sweeps/laptop-lstm.
base: laptop/text-numbers
prepare: {vocab: 2048}
set:
  data.context: 4
  train: {tokens: 3_000_000, batch: 1024}
  log.probe_every_steps: 180
axes:
  line:
    transformer_muon: {optim.lr: 0.03}
    transformer_adamw: {optim: {name: adamw, lr: 0.001}}
    gdn_muon: {model.arch: gdn, optim.lr: 0.03}
    mamba2_muon: {model.arch: mamba2, optim.lr: 0.01}
    lstm_adamw: {model.arch: lstm, optim: {name: adamw, lr: 0.3}}
baselines:
  - {method: frequency, tokens: 3_000_000}
  - {method: ppmi, tokens: 3_000_000}
  - {method: positions, tokens: 3_000_000}
seeds: 3
