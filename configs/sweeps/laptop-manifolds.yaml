# sweeps/manifolds at laptop size. It needs no data.
like: sweeps/manifolds
base: laptop/modular-addition
seeds: 20
