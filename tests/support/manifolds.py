"""Synthetic neurons and logits of modular addition, whose shapes are known."""

from copy import deepcopy
from functools import cache

import numpy as np

from numscope.experiment import saved_analyses
from numscope.experiment.config_files import load_config
from numscope.experiment.run import State
from numscope.experiment.run_writer import RunWriter
from numscope.probes.manifolds import layer_manifolds, logit_manifolds


def waves(shape, rng, n=59, frequency=7, count=40, noise=0.2):
    """[n, n, count]. `noise` is against each neuron's standard deviation."""
    a, b = (2 * np.pi * frequency / n * operand[..., None] for operand in np.indices((n, n)))
    first, second = rng.uniform(-np.pi, np.pi, (2, count))
    values = {
        "disc": np.cos(a + first) + np.cos(b + first),
        "torus": np.cos(a + first) + np.cos(b + second),
        "circle": np.sqrt(2) * np.cos(a + b + first),
    }[shape]
    return (values + noise * rng.normal(size=values.shape)) * rng.uniform(0.7, 1.3, count) + rng.normal(size=count)


def logits(frequencies, rng, n=59, noise=0.1):
    """[n, n, n]: Σ cos ω(a + b - c)."""
    a, b, c = np.indices((n, n, n))
    return sum(np.cos(2 * np.pi * f / n * (a + b - c)) for f in frequencies) + noise * rng.normal(size=(n, n, n))


@cache
def _config():
    return load_config(["laptop/modular-addition"]).to_dict()


@cache
def _layer(shape, seed, n):
    rng = np.random.default_rng([seed, len(shape)])
    values = rng.normal(size=(n, n, 24)) if shape == "noise" else waves(shape, rng, n, 1, count=24)
    return layer_manifolds("MLP 1", values).to_dict()


@cache
def _logits(n):
    return logit_manifolds(logits([1], np.random.default_rng(0), n)).to_dict()


def write_network(path, shape, seed, settings=None, *, accuracy=1.0, state="finished", n=13):
    """A run folder in the real format, with the saved manifolds of synthetic neurons of this shape."""
    config = deepcopy(_config()) | {"seed": seed}
    for key, value in (settings or {}).items():
        section, name = key.split(".")
        config[section][name] = value
    folder = RunWriter(path)
    path.mkdir(parents=True)
    folder.describe(config, {"kind": "model", "steps": 10})
    folder.save_embeddings(10, np.zeros((n, 2), np.float32))
    folder.append_metrics({"step": 10, "held_out/exact_match": accuracy})
    folder.set_state(State(state))
    figures = {
        "accuracy": {"train": 1.0, "held_out": accuracy},
        "layers": [_layer(shape, seed, n)],
        "logits": _logits(n),
    }
    saved_analyses.save(folder.analyses_at(10), "manifold", {"format": saved_analyses.FORMAT, "figures": figures}, [])
    return folder
