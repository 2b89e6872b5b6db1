"""Train a model, probing its number embeddings as it goes. The same command resumes the run.

  numscope train laptop/addition-9digit --out runs/addition
  numscope train laptop/text mine.yaml --data.store stores/mine --model.arch gdn --out runs/text

The bundled configs in laptop/ are for a CPU, and those in paper/ have the paper's size. Each folder has
text, addition-3digit, addition-9digit and modular-addition. They override the defaults below.
"""

import runpy
import sys
from pathlib import Path


def main(arguments: list[str]) -> None:
    from . import train
    from .commands.configuring import ConfigParser
    from .experiment.run import Run
    from .slurm.requeue import requeued_if_stopped

    parser = ConfigParser("train", __doc__)
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="the run's folder")
    options, overrides = parser.parse_with_keys(arguments)
    folder = Run(options.out.expanduser())

    with requeued_if_stopped(folder.path):
        train(options.configs, overrides, out=folder.path)

    from .analyses.embeddings.run_report import print_final_result
    from .training.ranks import own_rank

    if own_rank() == 0:
        print_final_result(folder)
        print(f"\nReport: {folder.report}")


if __name__ == "__main__":
    sys.argv.insert(1, "train")
    runpy.run_path(str(Path(__file__).resolve().with_name("__main__.py")), run_name="__main__")
