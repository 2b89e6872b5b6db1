# The paper's study in small, on text whose answer is known. It needs no data and no network.
# The word beside each number names its last digit. swap-numbers and unigram cut that link, and the others leave it.
prepare:
  plant: {channels: [word], frequencies: peaked}
axes:
  line:  # the two long runs come first, so that the cores finish together
    addition-9digit: {base: laptop/addition-9digit}
    addition-3digit: {base: laptop/addition-3digit}
    transformer_muon: {base: laptop/planted}
    transformer_adamw: {base: laptop/planted, optim.name: adamw}
    gdn_muon: {base: laptop/planted, model.arch: gdn}
    gdn_adamw: {base: laptop/planted, model.arch: gdn, optim.name: adamw}
    mamba2_muon: {base: laptop/planted, model.arch: mamba2}
    mamba2_adamw: {base: laptop/planted, model.arch: mamba2, optim.name: adamw}
    lstm_muon: {base: laptop/planted, model.arch: lstm}
    lstm_adamw: {base: laptop/planted, model.arch: lstm, optim.name: adamw}
    lstm-12_adamw: {base: laptop/planted, model.arch: lstm, model.depth: 12, optim.name: adamw}  # the paper's depth
    context-8: {base: laptop/planted, data.perturbation: context-8}
    isolate-1: {base: laptop/planted, data.perturbation: isolate-1}
    swap-numbers: {base: laptop/planted, data.perturbation: swap-numbers}
    unigram: {base: laptop/planted, data.perturbation: unigram}
baselines: [frequency]
seeds: [0]
