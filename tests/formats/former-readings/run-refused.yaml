train.steps: 4.000
optim: {lr: 0.1}
optim.lr: 0.2
checkpoint.every_steps: 2
