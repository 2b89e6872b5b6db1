"""The doctor, the benchmark, exporting a model, and the kit for nodes without a network."""
