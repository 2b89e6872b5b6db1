"""Measure how a model represents numbers: in its embeddings, or with --analysis in its hidden states.

  numscope probe runs/first
  numscope probe openai-community/gpt2 glove.6B.300d.txt runs/first --out compared
  numscope probe openai-community/gpt2 --analysis value
  numscope probe openai-community/gpt2 --list months

A period is spectral when the Fourier spectrum peaks there, and geometric when a linear probe reads n mod T.
Several sources are also compared with one another, by CKA and retrieval.
"""

import runpy
import sys
from pathlib import Path


def main(arguments: list[str]) -> None:
    from .analyses.catalogue import DEFAULT, find_analysis, summaries
    from .core.flags import Parser

    chooser = Parser("probe", None, add_help=False)  # --analysis is read first, since it decides the other flags
    chooser.add_argument("--analysis", metavar="NAME", help=f"what to measure [{DEFAULT}]")
    name = chooser.parse_known_args(arguments)[0].analysis
    has_list = any(word.partition("=")[0] == "--list" for word in arguments)
    analysis = find_analysis(name or DEFAULT, has_list)

    description = analysis.description if name or has_list else __doc__
    parser = Parser("probe", description, parents=[chooser], conflict_handler="resolve")
    if {"-h", "--help"}.intersection(arguments):  # this imports the installed plugins
        lines = (f"  {each:12} {summary}" for each, summary in summaries().items())
        parser.epilog = "\n".join(["analyses (--analysis NAME --help lists the flags of one):", *lines])
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a run, a checkpoint, or a Hugging Face model by name or folder; for embeddings also word vectors, "
        "safetensors, an .npy array whose row n is the number n, or example:counterexample",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the folder for the page and the figures (default: the run's, or here)"
    )
    analysis.add_flags(parser)
    given = parser.parse_intermixed_args(arguments)

    from .analyses.running import Plan
    from .reports.output import publish

    publish(Plan.from_flags(analysis, given).reports(given.sources, given.out), as_json=given.json)


if __name__ == "__main__":
    sys.argv.insert(1, "probe")
    runpy.run_path(str(Path(__file__).resolve().with_name("__main__.py")), run_name="__main__")
