"""Send Weights & Biases the rows that it lacks of runs or sweeps, from their metrics.jsonl.

It is safe to repeat at any time, also from a login node while the runs train.
"""

from pathlib import Path

from ..core.flags import Parser
from ..core.formatting import printable
from ..core.terminal import print_json
from ..errors import NumscopeError, UserError
from ..experiment.run import Run
from ..experiment.sweep_folder import Sweep


def main(arguments: list[str]) -> None:
    parser = Parser("sync", __doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="the folder of a sweep or of a run")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args(arguments)

    from ..training.wandb_log import sync

    runs = list(dict.fromkeys(run for path in options.folders for run in _runs_in(path.expanduser().resolve())))
    sent, failed = [], {}
    for run, error in sync(runs):
        if error:
            failed[str(run.path)] = error
        else:
            sent.append(str(run.path))
        if not options.json:
            print(printable(f"{run.path.name}: {error or 'sent'}"), flush=True)
    if options.json:
        print_json({"sent": sent, "failed": failed})
    if failed:
        raise NumscopeError(f"W&B still lacks rows of {len(failed)} run(s). The same command tries them again.")
    if not options.json:
        print(f"Sent {len(sent)} of {len(runs)} run(s). The others had nothing to send.")


def _runs_in(path: Path) -> list[Run]:
    if (sweep := Sweep(path)).file.is_file():
        return [sweep.run(entry) for entry in sweep.read().runs]
    if Run(path).exists():
        return [Run(path)]
    raise UserError(f"{path} holds neither a sweep nor a run.")
