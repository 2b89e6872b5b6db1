# sweeps/paper with the configs in small/, and a store of their own. See docs/sizes.md.
like: sweeps/paper
size: small
prepare: {vocab: 8192, max_tokens: 300_000_000}
default_corpus:
  inputs: hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT
  out: stores/fineweb-edu-small
