# The search behind the rates of laptop-text-claims and laptop-reuters-claims, on a seed that they do not use. Choose
# by held-out loss, never by κ. Give it --data.store, and for a planted corpus also --base laptop/planted.
base: laptop/text
set:
  optim.name: adamw
  train.steps: 300
  log.probe_every_steps: 10000
axes:
  model.arch: [transformer, lstm, lstm-block]
  optim.lr: [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
exclude: # the outer rates are tried only where, on Reuters, the best would otherwise be the last one tried
  - {model.arch: [lstm, lstm-block], optim.lr: 0.001}
  - {model.arch: [transformer, lstm-block], optim.lr: [0.1, 0.3]}
seeds: [100]
