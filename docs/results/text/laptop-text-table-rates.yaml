# The search behind the rates of laptop-text-table: a fifth of its tokens, on a seed that it does not use.
# Only the layers' rate varies. The embeddings keep theirs, so that its noise is the same for every architecture.
base: laptop/text-numbers
prepare: {vocab: 2048}
set:
  data.context: 4
  train: {tokens: 1_200_000, batch: 1024}
axes:
  line:
    transformer: {}
    gdn: {model.arch: gdn}
    mamba2: {model.arch: mamba2}
    lstm: {model.arch: lstm, optim.name: adamw}
  optim.lr: [0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
exclude: # the higher rates are tried only where the best would otherwise be the last one tried
  - {line: mamba2, optim.lr: 0.1}
  - {line: [transformer, gdn, mamba2], optim.lr: [0.3, 1.0]}
seeds: [100]
