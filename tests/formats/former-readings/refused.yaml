base: tiny.yaml
set: {train.steps: 2.000, optim: {lr: 0.1}, optim.lr: 0.2}
seeds: 2
