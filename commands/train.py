"""Train a model, probing its number embeddings as it goes. The same command resumes the run.

  numscope train laptop/addition-9digit --out runs/addition
  numscope train laptop/text mine.yaml --data.store stores/mine --model.arch gdn --out runs/text

The bundled configs in laptop/ are for a CPU, and those in paper/ have the paper's size. Each folder has
text, addition-3digit, addition-9digit and modular-addition. They override the defaults below.
"""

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
