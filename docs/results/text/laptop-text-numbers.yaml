# laptop/text-numbers over three seeds, beside what plain counts give on the same rows.
base: laptop/text-numbers
prepare: {vocab: 2048}
baselines:
  - {method: frequency, tokens: 24_000_000}
  - {method: positions, tokens: 24_000_000}
seeds: 3
