"""Train a model, probing its number embeddings as it goes. The same command resumes the run."""

from pathlib import Path

from ..api.runs import train
from ..slurm.requeue import requeued_if_stopped
from .configuring import ConfigParser


def main(arguments: list[str]) -> None:
    parser = ConfigParser("train", __doc__)
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="the run's folder")
    options, overrides = parser.parse_with_keys(arguments)
    out = options.out.expanduser()

    with requeued_if_stopped(out):
        train(options.configs, overrides, out=out)
