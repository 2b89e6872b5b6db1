# The lines of the paper's table on text, sized for a night on one H100. See docs/sizes.md.
like: sweeps/small-text-table
base: medium/text
prepare:
  inputs: hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT
  out: stores/fineweb-edu-medium
  vocab: 32768
  max_tokens: 1_300_000_000
baselines:
  - {method: frequency, tokens: 1_250_000_000}
  - {method: ppmi, tokens: 1_250_000_000}
  - {method: positions, tokens: 1_250_000_000}
  - {method: word2vec, tokens: 200_000_000}  # it is slow, and the GPU waits
