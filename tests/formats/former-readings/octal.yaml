base: tiny.yaml
name: 010
set: {train.batch: 010}
axes:
  warmup:
    off: {optim.warmup: 0}
seeds: [010, 011]
