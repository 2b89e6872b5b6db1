base: tiny.yaml
set: {model.width: 4}
axes:
  optim.lr: [0.003, 0.01, 0.03]
branches:
  data.perturbation: [unigram]
baselines: [ppmi]
prepare: {inputs: corpus.jsonl, vocab: 1160}
