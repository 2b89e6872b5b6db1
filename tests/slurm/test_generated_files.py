"""Whatever a config, a sweep, a cluster file or a flag holds, reading it gives a result or a clear refusal.

The input is generated from a seed. FUZZ_CASES=100000 runs more of it.
"""

import json
import os
import random

import pytest
import yaml

from numscope.errors import UserError
from numscope.experiment.config import DEFAULTS, flatten
from numscope.experiment.config_files import load_config
from numscope.slurm.cluster import Cluster
from numscope.sweeps.sweep import SweepSpec

CASES = int(os.environ.get("FUZZ_CASES", 150))
NUMBERS = "0 -1 010 09 0x10 0b2 1_0 _ 1.000 1,5 1:30 1e9 1e400 1e-400 1e99999999999 .nan -.inf nan 0.5 2 3 ٣ ²"
WORDS = "null ~ no on True 2026-13-45 2026-01-02 = << ~nobody/x / .. é [] {} [[]] [null] {a:} *a"
ODD = [
    *NUMBERS.split(),
    *WORDS.split(),
    *["&a [*a]", "&a x", "!!binary x", "!!int x", "!x y", '""', '"\\0"', '"a\\nb"', '"\\ud800"', '"\\udce9"'],
    *["9" * 400, "9" * 5000, "x" * 300, "laptop/text", "sweeps/demo", "grid.yaml", "isolate-0", "utf-16", "idna"],
]
SOUND = {
    "seed": ["1", "010"],
    "model.arch": ["gdn", "lstm", "mlp-add"],
    "model.depth": ["1", "3", "010"],
    "model.heads": ["2", "4"],
    "optim.name": ["muon", "adamw"],
    "optim.lr": ["1e-3", "0.01", "1"],
    "optim.clip": ["null", "2"],
    "train.steps": ["5", "1e3"],
    "train.tokens": ["1e6"],
    "data.task": ["text", "addition"],
    "data.store": ["a", "010"],
    "data.addition.digits": ["3", "5"],
    "data.addition.padded": ["yes", "off"],
    "prepare.vocab": ["2000", "4e3", "null"],
    "prepare.inputs": ["a.txt", "b/a.txt"],
    "base": ["laptop/addition-3digit", "laptop/addition-9digit", "paper/text"],
}


class Writer(random.Random):
    """Writes YAML that is mostly sound, so that a fault is reached from deep in a valid file."""

    def pick(self, usual, odd=ODD):
        return self.choice(odd if self.random() < 0.06 else list(usual))

    def some(self, item, most=3):
        return ", ".join(item() for _ in range(self.randint(1, most)))

    def key(self):
        return self.pick(SOUND, [*DEFAULTS, *ODD])

    def value(self, key):
        return self.pick(SOUND.get(key, ODD))

    def setting(self):
        key = self.key()
        section, _, name = key.partition(".")
        return (
            f"{section}: {{{name}: {self.value(key)}}}" if name and self.random() < 0.3 else f"{key}: {self.value(key)}"
        )

    def axis(self):
        if self.random() < 0.5:
            key = self.key()
            return f"{key}: [{', '.join(dict.fromkeys(self.value(key) for _ in range(2)))}]"
        names = self.sample(["muon", "adamw", "lr0.01", "off", "010", "3", self.choice(ODD)], 2)
        variants = (f"{name}: {self.pick([f'{{{self.some(self.setting, 2)}}}'])}" for name in names)
        return f"{self.pick('uvw')}: {{{', '.join(variants)}}}"

    def sweep(self):
        recipe = ["vocab", "held_out", "encoding", "tokenizer", "out", "subset", "skip_bad", "text_column", "digits"]
        sections = {
            "axes": f"{{{self.some(self.axis)}}}",
            "name": self.choice(ODD),
            "base": self.value("base"),
            "set": f"{{{self.some(self.setting)}}}",
            "branches": f"{{late: {{b: {{init.step: {self.pick(['1'])}, optim.beta1: {self.pick(['0.8'])}}}}}}}",
            "exclude": f"[{{{self.pick(['u: muon', 'v: off', self.setting()])}}}]",
            "seeds": self.pick(["2", "[1, 010]"]),
            "prepare": f"{{inputs: {self.pick(['a.txt'])}, {self.choice(recipe)}: {self.choice(ODD)}}}",
            "rates": self.pick(["null"]),
            "baselines": self.pick(["[ppmi]", f"[{{method: positions, width: {self.choice(ODD)}}}]"]),
            "plugins": self.pick(["[]"]),
        }
        chosen = [key for key in sections if self.random() < (0.9 if key == "axes" else 0.2)]
        return "\n".join(f"{key}: {self.pick([sections[key]])}" for key in chosen)

    def cluster(self):
        return "\n".join(f"{key}: {self.choice(ODD)}" for key in self.sample(list(vars(Cluster())), self.randint(1, 2)))

    def flags(self):
        return {key: self.value(key) for key in (self.key() for _ in range(self.randrange(3)))}

    def saved(self, text):
        """Return the text as bytes, of which now and then one is damaged."""
        content = bytearray(text.encode(self.pick(["utf-8"], ["utf-16", "utf-8-sig", "utf-32"])))
        if content and self.random() < 0.1:
            content[self.randrange(len(content))] = self.choice(b"\0\t\n\xff\"'[]{}:,&*!%|>?#-\\")
        return content


def read_config(file, writer):
    file.write_bytes(writer.saved("\n".join(writer.setting() for _ in range(writer.randint(1, 4)))))
    config = load_config([file], writer.flags())
    file.write_text(yaml.safe_dump(config.to_dict(), allow_unicode=True), encoding="utf-8")
    assert load_config([file]) == config  # as a sweep's job reads it


def read_sweep(file, writer):
    file.write_bytes(writer.saved(writer.sweep()))
    sweep = SweepSpec.read(file, file.with_name("out"), writer.flags())
    for run in sweep.runs:
        values = flatten(run.config.to_dict())
        json.dumps([run.folder, run.values, run.choices, values], allow_nan=False)
        assert run.name.endswith(f"seed{values['seed']}")
        for key in run.choices.keys() & {"model.arch", "model.depth", "optim.name", "optim.lr"}:
            assert values[key] == run.choices[key]


def read_cluster(file, writer):
    file.write_bytes(writer.saved(writer.cluster()))
    Cluster.read(file)


@pytest.mark.parametrize("read", [read_config, read_sweep, read_cluster])
def test_generated_input_gives_a_result_or_a_refusal_of_one_line(read, tmp_path):
    refusals = 0
    for seed in range(CASES):
        try:
            read(tmp_path / "grid.yaml", Writer(seed))
        except UserError as error:
            refusals += 1
            assert str(error).isprintable() and 10 < len(str(error)) < 10_000, seed
        except Exception as error:
            error.add_note(f"Seed {seed}: {(tmp_path / 'grid.yaml').read_bytes()[:2000]}")
            raise
    assert 0.1 < refusals / CASES < 0.95
