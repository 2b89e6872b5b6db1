"""Sweep folders that are planned as a command plans them, and whose runs are planted in place of training."""

from dataclasses import replace

from numscope.experiment.config import flatten
from numscope.experiment.sweep_folder import Sweep
from numscope.sweeps.planning import LaunchPlan
from numscope.sweeps.sweep import RunSize, SweepSpec
from support.planted_runs import edit_metrics, write_run
from support.sweeps import write_yaml


def planned(out, flags=None, only=(), fingerprint="store-a", **keys):
    """The launch plan of a sweep's file with these keys, which is written beside `out` and named after it."""
    sweep = replace(SweepSpec.read(write_yaml(out.with_suffix(".yaml"), **keys), out, flags), only=only)
    return LaunchPlan.of(sized(sweep, RunSize(1000, 60, fingerprint)), Sweep(out))


def sized(sweep, size):
    """What `measured` returns, without building any model."""
    return replace(sweep, runs=[replace(run, size=size) for run in sweep.runs])


def saved(plan):
    plan.folder.path.mkdir(exist_ok=True)
    plan.save()
    return plan


def plant(plan, loss=lambda config: 3.0):
    """Write the runs that the plan would start. `loss` gives a run's last held-out loss from its dotted keys."""
    runs = {}
    for run in saved(plan).todo:
        config = flatten(run.entry.config)
        runs[run.name] = folder = write_run(plan.folder.run(run.entry).path, config, strength=0)
        last = dict.fromkeys(("train/loss", "held_out/loss"), loss(config))
        edit_metrics(folder, lambda row, last=last: row | last if row["step"] == 100 else row)
    return runs
