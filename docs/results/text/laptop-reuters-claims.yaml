# laptop-text-claims, with each architecture at its best rate on Reuters in laptop-text-rates. Give it --data.store.
base: laptop/text
set:
  optim.name: adamw
axes:
  network:
    transformer: {model.arch: transformer, optim.lr: 0.003}
    lstm: {model.arch: lstm, optim.lr: 0.1}
    lstm-block: {model.arch: lstm-block, optim.lr: 0.01}
  data.perturbation: [none, unigram]
exclude:
  - {network: [lstm, lstm-block], data.perturbation: unigram}
seeds: 3
