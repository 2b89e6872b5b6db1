# The Transformer at each size of docs/sizes.md. All read the paper's store in the paper's way.
prepare:
  inputs: hf://datasets/HuggingFaceFW/fineweb-edu/sample/10BT
  out: stores/fineweb-edu
set:
  data.sampling: sequential
axes:
  size:
    laptop: {base: laptop/text}
    small: {base: small/text}
    medium: {base: medium/text}
    paper: {base: paper/text}
seeds: [0]
