# The search behind the rates of laptop-text-claims, on a seed that it does not use. Choose by held-out loss, never by κ.
base: laptop/text
set:
  optim.name: adamw
  log.probe_every_steps: 10000
axes:
  model.arch: [transformer, lstm, lstm-block]
  optim.lr: [0.001, 0.003, 0.01, 0.03, 0.1]
exclude: # the outer rates are tried only where the best would otherwise be the last one tried
  - {model.arch: [lstm, lstm-block], optim.lr: 0.001}
  - {model.arch: [transformer, lstm-block], optim.lr: 0.1}
seeds: [100]
