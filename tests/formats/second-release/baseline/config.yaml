seed: 0
data:
  task: text
  store: /tmp/numscope-release/store
  perturbation: none
  context: 16
  sampling: sequential
baseline:
  method: ppmi
  tokens: 5424
  width: 8
  window: 5
  vocabulary: 7000
