# The paper states no learning rate. The report on these shorter runs writes the best, for another sweep's --rates.
like: sweeps/architectures
set:
  train.tokens: 1_000_000_000
axes:
  optim.lr: [0.0003, 0.001, 0.003]
