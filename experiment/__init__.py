"""The files of an experiment: configs, a run's and a sweep's folder, and checkpoints."""
