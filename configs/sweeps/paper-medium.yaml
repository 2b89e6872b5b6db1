# sweeps/paper with the configs in medium/, and a store of their own. See docs/sizes.md.
like: sweeps/paper
size: medium
prepare: {vocab: 32768, max_tokens: 1_300_000_000}
default_corpus:
  inputs: hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT
  out: stores/fineweb-edu-medium
