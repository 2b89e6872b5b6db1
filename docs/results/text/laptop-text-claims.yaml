# Do spikes survive `unigram` while κ falls? Does `lstm` fail where `lstm-block` does not? Give it --data.store, and
# for a planted corpus also --base laptop/planted.
base: laptop/text
set:
  optim.name: adamw
axes:
  model.arch: [transformer, lstm, lstm-block]
  data.perturbation: [none, unigram]
exclude:
  - {model.arch: [lstm, lstm-block], data.perturbation: unigram}
seeds: 3
