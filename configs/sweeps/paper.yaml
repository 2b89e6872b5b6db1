# The paper's whole study. docs/sweeps.md explains its stages, and docs/sizes.md has its cost.
prepare: {}  # in place of that of its stages, so that other text never goes into stores/fineweb-edu
default_corpus:
  inputs: hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT
  out: stores/fineweb-edu
stages:
  text-search:  # the paper states no learning rate
    like: sweeps/architectures
    search: {factors: [0.3, 1, 3], share: 0.1}
    set: {checkpoint.keep: 1, checkpoint.every_steps: 10_000}  # or the trials would take half of the study's disk
  addition-search:
    like: sweeps/addition
    search: {factors: [0.3, 1, 3], share: 0.1}
    set: {checkpoint.keep: 1, checkpoint.every_steps: 10_000}
    seeds: [0]
  architectures: {like: sweeps/architectures, rates: text-search}
  controls: {like: sweeps/data-controls, rates: text-search}
  addition: {like: sweeps/addition, rates: addition-search}
baselines:
  - {method: frequency, most_tokens: 1e10}
  - {method: ppmi, most_tokens: 1e10}
  - {method: positions, most_tokens: 1e10}
  - {method: word2vec, most_tokens: 2e8}  # it is slow
