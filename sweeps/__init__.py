"""A grid of runs: reading its file, deciding what is left, training it on this machine, and its status."""
