"""Run folders in the real format, whose embeddings are planted, so that no training is needed."""

import json
from functools import cache

import numpy as np

from numscope.experiment.config import Config
from numscope.experiment.run import State
from numscope.experiment.run_writer import RunWriter
from numscope.probes import probe_embeddings

ODD_NAMES = [
    "two words",
    'it\'s "quoted"',
    "<script>alert(1)",
    "$(touch x)",
    "$x$",
    "=1+1",
    "_%&",
    "[red]#{a}|b^~\\",
]


def planted(strength, seed=0, n=60, dim=12):
    """Noise, and a vector of its own for each last digit."""
    random = np.random.default_rng(seed)
    noise, digits = random.normal(size=(n, dim)), random.normal(size=(10, dim))
    return (noise + strength * digits[np.arange(n) % 10]).astype(np.float32)


@cache
def _probed(*arguments):
    return probe_embeddings(planted(*arguments), periods=(2, 5, 10)).metrics()


def write_run(path, settings=None, *, strength=3.0, reached=100, state="finished", info=None, size=(60, 12)):
    """A run of 100 steps with a probe every 50, whose structure grows to `strength`."""
    config = Config().to_dict()
    for key, value in {"train.steps": 100, **(settings or {})}.items():
        *sections, name = key.split(".")
        section = config
        for inner in sections:
            section = section[inner]
        section[name] = value
    folder, is_addition = RunWriter(path), config["data"]["task"] == "addition"
    path.mkdir(parents=True)
    facts = {
        "kind": "model",
        "commit": "0123456789abcdef",
        "fingerprint": "addition" if is_addition else "store-a",
        "parameters": {"total": 170_000, "non_embedding": 100_000},
        "steps": 100,
        "tokens": 409_600,
        "number_counts": None,
    }
    folder.describe(config, facts | (info or {}))
    for step in range(0, reached + 1, 50):
        state_of_training = (strength * step / 100, config["seed"], *size)
        folder.save_embeddings(step, planted(*state_of_training))
        scores = {"train/loss": 7 - step / 25, "held_out/loss": 7 - step / 30}
        if is_addition:
            scores |= {"train/exact_match": step / 100, "held_out/exact_match": step / 200}
        folder.append_metrics({"step": step, "tokens": step * 4096, **scores, **_probed(*state_of_training)})
    folder.set_state(State(state))
    return folder


def edit_metrics(folder, edit):
    """Replace each row of metrics.jsonl by `edit(row)`."""
    folder.metrics_file.write_text("".join(json.dumps(edit(row)) + "\n" for row in folder.rows))


def write_baseline(path, method, embeddings):
    folder = RunWriter(path)
    path.mkdir(parents=True)
    config = {"seed": 0, "data": Config().to_dict()["data"], "baseline": {"method": method}}
    folder.describe(config, {"kind": "baseline", "method": method, "fingerprint": "store-a"})
    folder.save_embeddings(0, embeddings)
    folder.set_state(State.FINISHED)
    return folder


def write_sweep(path, axes, runs):
    """`runs` maps each planned run's name to its values."""
    planned = [
        {"name": name, "folder": f"runs/{name}", "values": values, "config": values, "steps": 100}
        for name, values in runs.items()
    ]
    path.mkdir(parents=True, exist_ok=True)
    record = {"format": 1, "name": "study", "axes": axes, "runs": planned, "jobs": []}
    (path / "sweep.json").write_text(json.dumps(record))
