seed: 010
