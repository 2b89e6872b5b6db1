# Once κ has emerged, does it survive unigram, and for how long? For a store made by `numscope plant`.
# The rate never decays, since that would slow any loss of κ. The branch `original` changes nothing, and is the control.
base: laptop/planted
set:
  optim.decay: 0
  optim.warmup: 0
  train.steps: 300
  init.step: 300
  log.probe_every_steps: 100
branches:
  text:
    original: {train.steps: 1800}
    unigram: {train.steps: 1800, data.perturbation: unigram}
seeds: 3
