"""Sweeps on SLURM: the cluster file, the scripts, submitting and requeueing."""
