# sweeps/architectures at laptop size. Give it --data.store.
like: sweeps/architectures
base: laptop/text
prepare: {}  # so that it downloads nothing
seeds: 3
