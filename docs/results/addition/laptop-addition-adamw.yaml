# AdamW learns addition once the embeddings have a rate of their own, 5 to 7 times that of the layers.
# These rates were found on seed 100. The LSTM gets the shorter task.
base: laptop/addition-9digit
set: {optim.name: adamw, log.probe_every_steps: 600, checkpoint.every_steps: 1200}
axes:
  recipe:
    transformer: {optim: {lr: 0.002, embedding_lr: 0.01}}
    lstm: {model.arch: lstm, data.addition.digits: 4, optim: {lr: 0.003, embedding_lr: 0.02}}
seeds: 3
