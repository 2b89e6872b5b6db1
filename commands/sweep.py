"""Train a grid of runs, here or on SLURM, and report on it. The same command starts only what is left.

  numscope sweep sweeps/demo --out runs/demo
  numscope sweep sweeps/paper --out runs/paper --slurm --dry-run
  numscope sweep sweeps/architectures --out runs/architectures --slurm --data.store stores/fineweb-edu

Any key of a config, or of the sweep's `prepare`, can be set with --key.sub VALUE.
--base CONFIG adds a config after the sweep's own bases.
"""

import argparse
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from ..core.flags import Parser
from ..core.formatting import printable
from ..core.plugins import require_plugins
from ..errors import NumscopeError, UserError, check_limit
from ..experiment.sweep_folder import Sweep
from . import report


def main(arguments: list[str]) -> None:
    options, overrides = _parse(arguments)
    out = options.out.expanduser()
    try:
        _sweep(options, overrides, out)
    except UserError as error:
        try:  # the error may be about a name that earlier runs got from a plugin
            require_plugins(Sweep(out).plugins(), out)
        except UserError as missing:
            raise UserError(f"{error}\n{missing}") from None
        raise


def _sweep(options: argparse.Namespace, overrides: dict[str, str], out: Path) -> None:
    from ..slurm.cluster import EXAMPLE, Cluster
    from ..slurm.dry_run import dry_run
    from ..slurm.submission import submit
    from ..sweeps.local import run_locally
    from ..sweeps.search import has_ended
    from ..sweeps.speeds import Doctor
    from ..sweeps.status import latest_scores, wandb_note
    from ..sweeps.sweep import SweepSpec
    from ..training.wandb_log import hand_on_local_settings, sync_command, wandb_state

    status_command = f"`numscope status {shlex.quote(str(out))}`"
    sweep = replace(SweepSpec.read(options.sweep, out, overrides), only=options.only or ())
    if options.dry_run:
        cluster = Cluster.find(options.cluster)
        is_local = not (options.slurm or cluster)
        scripts, notes = dry_run(sweep, out, cluster, Doctor.find(options.doctor), is_local, options.jobs)
        # Programs rely on getting the script without --slurm. A person who trains here has no use for it.
        as_script = [*scripts, *(f"# {note}".rstrip() for note in notes)]
        print(*(notes if is_local and sys.stdout.isatty() else as_script), sep="\n")
        return
    hand_on_local_settings()
    if options.slurm:
        if not (cluster := Cluster.find(options.cluster)):
            raise UserError(f"--slurm needs a cluster file. Copy {EXAMPLE} here and edit it, or give --cluster FILE.")
        earlier, jobs = submit(sweep, out, cluster, Doctor.find(options.doctor))
        stages = {run.name: f" of {printable(run.stage)}" for run in sweep.runs if run.stage}
        for job in jobs:
            runs_of_a_stage = f" {len(job.runs)} run(s){stages.get(job.runs[0], '')}" if job.runs else ""
            print(f"Submitted job {job.slurm_id} to {job.kind}{runs_of_a_stage}.")
        print(f"{status_command} shows the runs." if jobs else f"Nothing to submit. {status_command} shows the runs.")
        if ids := [job.slurm_id for job in (*earlier, *jobs)]:  # the last first, so that none starts in between
            print("To cancel everything: scancel", *reversed(ids))
        if any(run.config.wandb.mode != "disabled" for run in sweep.runs):
            print(f"If the nodes cannot reach W&B, run this here, as often as you like: {sync_command(out)}")
    else:
        outcome = run_locally(sweep, out, options.jobs)
        if note := wandb_note([wandb_state(run) for _, run in outcome], out):
            print(note, file=sys.stderr)
        if any(latest_scores(run) != ({}, None) for _, run in outcome):
            report.main([str(out.absolute())])
        if left := sum(not has_ended(entry, run) for entry, run in outcome):
            raise NumscopeError(f"{left} of {len(outcome)} runs are unfinished. {status_command} shows why.")


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    parser = Parser("sweep", __doc__)
    add = parser.add_argument
    add("sweep", metavar="SWEEP", help="a YAML file, or a bundled name such as sweeps/demo")
    add("--out", required=True, type=Path, metavar="DIR", help="the sweep's folder")
    add("--slurm", action="store_true", help="submit a job array, and return at once")
    add("--cluster", type=Path, metavar="FILE", help="what the jobs ask of SLURM (default: cluster.yaml)")
    add("--jobs", type=int, metavar="N", help="local runs at a time (default: one a GPU, or else one a core)")
    add("--only", action="append", metavar="PATTERN", help="start only runs with such a name, as 'gdn_*'; repeatable")
    add("--seeds", metavar="N", help="train N seeds of each run: those in the sweep's file first, then 0, 1, ...")
    add("--rates", metavar="FILE", help="take the learning rates from the report/rates.yaml of a search")
    add("--baselines", metavar="A,B", help="also make these baselines, such as frequency,ppmi,word2vec; or none")
    add("--doctor", type=Path, metavar="FILE", help="the speeds to estimate the time from (default: doctor.json)")
    add("--dry-run", action="store_true", help="check every config, print the cost and SLURM's scripts, write nothing")
    options, overrides = parser.parse_with_keys(arguments)
    if options.jobs is not None and (options.slurm or options.jobs < 1):
        parser.error("--jobs is at least 1, and for local sweeps; on SLURM, set at_once in the cluster file")
    check_limit("--jobs", options.jobs, 1024)
    if options.cluster and not (options.slurm or options.dry_run):
        parser.error("--cluster needs --slurm or --dry-run")
    of_the_file = {key: getattr(options, key) for key in ("seeds", "rates", "baselines")}
    return options, overrides | {key: value for key, value in of_the_file.items() if value is not None}
