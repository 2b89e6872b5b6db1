# The paper's table on text, on a CPU. It downloads number-rich text, unless you give --prepare.inputs.
# Its rows are longer than those of laptop/text-numbers, where context-2 and isolate-2 would remove next to nothing.
# Each architecture has its best rate from the search in docs/results/text.md.
base: laptop/text-numbers
prepare: {vocab: 2048}
default_corpus:
  inputs: hf://datasets/wikimedia/wikipedia
  subset: 20231101.en
  min_number_share: 0.05
  max_tokens: 40_000_000
  out: stores/wikipedia-numbers
set:
  data.context: 4
  optim.lr: 0.03
  train: {tokens: 6_000_000, batch: 1024}
axes:
  line:
    transformer: {}
    isolate-2: {data.perturbation: isolate-2}
    isolate-1: {data.perturbation: isolate-1}
    context-2: {data.perturbation: context-2}
    swap-numbers: {data.perturbation: swap-numbers}
    unigram: {data.perturbation: unigram}
    gdn: {model.arch: gdn}
    mamba2: {model.arch: mamba2, optim.lr: 0.01}
    lstm: {model.arch: lstm, optim: {name: adamw, lr: 0.3}}
    # Deep and plain, as the paper's. It has 12 times the others' layers and the rate of laptop-lstm, and takes longest.
    lstm-12: {model: {arch: lstm, depth: 12}, optim: {name: adamw, lr: 0.003}}
baselines:
  - {method: frequency, tokens: 6_000_000}
  - {method: ppmi, tokens: 6_000_000}
  - {method: positions, tokens: 6_000_000}
  - {method: word2vec, tokens: 6_000_000}
seeds: 3
