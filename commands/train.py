"""Train a model, probing its number embeddings as it goes. The same command resumes the run."""

from pathlib import Path

from ..api.runs import train
from ..experiment.run_folder import RunFolder
from ..slurm.requeue import requeued_if_stopped
from .configuring import ConfigParser


def main(arguments: list[str]) -> None:
    parser = ConfigParser("train", __doc__)
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="the run's folder")
    options, overrides = parser.parse_with_keys(arguments)
    out = options.out.expanduser()

    with requeued_if_stopped(out):
        train(options.configs, overrides, out=out)

    from ..analyses.embeddings.run_report import print_final_result
    from ..training.hardware import is_first_rank

    if is_first_rank():
        print_final_result(folder := RunFolder(out))
        print(f"\nReport: {folder.report_file}")
