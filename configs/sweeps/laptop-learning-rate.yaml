# sweeps/learning-rate at laptop size. Give it --data.store.
like: sweeps/laptop-architectures
axes:
  optim.lr: [0.001, 0.003, 0.01, 0.03]
seeds: [0]
