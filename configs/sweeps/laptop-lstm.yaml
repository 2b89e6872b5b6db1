# Why does the paper's LSTM fail: through its recurrence, or through depth without a residual path?
# The text and the rows are those of laptop-text-table. The batches are smaller, which gives a deep stack more steps.
# Each line has its best rate from docs/results/text/laptop-lstm-rates.yaml. The embeddings' rate is always 0.01.
like: sweeps/laptop-text-table
set:
  optim.name: adamw
  train: {steps: 1280, batch: 256}
  log.probe_every_steps: 320
  checkpoint.every_steps: 640
axes:
  line:
    lstm-1: {model: {arch: lstm, depth: 1}, optim.lr: 0.1}
    lstm-4: {model: {arch: lstm, depth: 4}, optim.lr: 0.03}
    lstm-12: {model: {arch: lstm, depth: 12}, optim.lr: 0.003}
    lstm-12-torch: {model: {arch: lstm, depth: 12, lstm.init: torch}, optim.lr: 0.01}
    lstm-12-untied: {model: {arch: lstm, depth: 12, tie_embeddings: false}, optim.lr: 0.003}
    residual-1: {model: {arch: lstm, depth: 1, lstm.residual: true}, optim.lr: 0.03}
    residual-4: {model: {arch: lstm, depth: 4, lstm.residual: true}, optim.lr: 0.01}
    residual-12: {model: {arch: lstm, depth: 12, lstm.residual: true}, optim.lr: 0.01}
    transformer-1: {model.depth: 1, optim.lr: 0.001}
    transformer-4: {model.depth: 4, optim.lr: 0.001}
    transformer-12: {model.depth: 12, optim.lr: 0.001}
baselines: none
