# The search behind the rates of sweeps/laptop-lstm, in shorter runs and on a seed that it does not use.
# The deep plain LSTMs get twice the steps of the others, since they are slow to start.
base: laptop/text-numbers
prepare: {vocab: 2048}
set:
  data.context: 4
  optim.name: adamw
  train: {steps: 300, batch: 256}
  log.probe_every_steps: 10000
axes:
  line:
    lstm-12: {model: {arch: lstm, depth: 12}, train.steps: 600}
    lstm-12-torch: {model: {arch: lstm, depth: 12, lstm.init: torch}, train.steps: 600}
    lstm-12-untied: {model: {arch: lstm, depth: 12, tie_embeddings: false}, train.steps: 600}
    lstm-1: {model: {arch: lstm, depth: 1}}
    lstm-4: {model: {arch: lstm, depth: 4}}
    residual-1: {model: {arch: lstm, depth: 1, lstm.residual: true}}
    residual-4: {model: {arch: lstm, depth: 4, lstm.residual: true}}
    residual-12: {model: {arch: lstm, depth: 12, lstm.residual: true}}
    transformer-1: {model.depth: 1}
    transformer-4: {model.depth: 4}
    transformer-12: {model.depth: 12}
  optim.lr: [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
# Each line's rates were widened until its best had a worse one on either side. The Transformer's loss has two minima
# at 4 layers, and the search went on to the one at the lower rate, which is the best at 1 and at 12.
exclude:
  - {line: lstm-12, optim.lr: [0.0003, 0.03, 0.1, 0.3]}
  - {line: lstm-12-torch, optim.lr: [0.0003, 0.001, 0.1, 0.3]}
  - {line: lstm-12-untied, optim.lr: [0.0003, 0.03, 0.1, 0.3]}
  - {line: lstm-1, optim.lr: [0.0003, 0.001, 0.003, 0.01]}
  - {line: lstm-4, optim.lr: [0.0003, 0.001, 0.003, 0.3]}
  - {line: residual-1, optim.lr: [0.0003, 0.001, 0.003, 0.3]}
  - {line: residual-4, optim.lr: [0.0003, 0.001, 0.1, 0.3]}
  - {line: residual-12, optim.lr: [0.0003, 0.001, 0.1, 0.3]}
  - {line: transformer-1, optim.lr: [0.03, 0.1, 0.3]}
  - {line: transformer-4, optim.lr: [0.3]}
  - {line: transformer-12, optim.lr: [0.01, 0.03, 0.1, 0.3]}
seeds: [100]
