# The lines of the paper's table on text, sized for about an hour on one consumer GPU. See docs/sizes.md.
# Stages like those of sweeps/paper would give the same runs, but under other names.
base: small/text
prepare:
  inputs: hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT
  out: stores/fineweb-edu-small
  vocab: 8192
  max_tokens: 300_000_000
axes:
  line:
    transformer_muon: {}
    context-64: {data.perturbation: context-64}
    context-8: {data.perturbation: context-8}
    context-4: {data.perturbation: context-4}
    context-2: {data.perturbation: context-2}
    isolate-8: {data.perturbation: isolate-8}
    isolate-2: {data.perturbation: isolate-2}
    isolate-1: {data.perturbation: isolate-1}
    swap-numbers: {data.perturbation: swap-numbers}
    unigram: {data.perturbation: unigram}
    transformer_adamw: {optim.name: adamw}
    gdn_muon: {model.arch: gdn, optim.name: muon}
    gdn_adamw: {model.arch: gdn, optim.name: adamw}
    mamba2_muon: {model.arch: mamba2, optim.name: muon}
    mamba2_adamw: {model.arch: mamba2, optim.name: adamw}
    lstm_adamw: {model.arch: lstm, optim.name: adamw}
baselines:
  - {method: frequency, tokens: 156_250_000}
  - {method: ppmi, tokens: 156_250_000}
  - {method: positions, tokens: 156_250_000}
  - {method: word2vec, tokens: 50_000_000}  # it is slow, and the GPU waits
seeds: [0]
