# sweeps/data-controls at laptop size. Give it --data.store.
like: sweeps/data-controls
base: laptop/text
prepare: {}  # so that it downloads nothing
seeds: 3
