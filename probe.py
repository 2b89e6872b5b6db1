"""Measure how a model represents numbers: in its embeddings, or with --analysis in its hidden states.

  numscope probe runs/first
  numscope probe openai-community/gpt2 glove.6B.300d.txt runs/first --out compared
  numscope probe openai-community/gpt2 --analysis value
  numscope probe openai-community/gpt2 --list months

A period is spectral when the Fourier spectrum peaks there, and geometric when a linear probe reads n mod T.
"""

import runpy
import sys
from argparse import Namespace
from pathlib import Path


def main(arguments: list[str]) -> None:
    given = _parse(arguments)

    from .analyses.catalogue import EMBEDDINGS
    from .analyses.embeddings.options import Options
    from .analyses.embeddings.report import embeddings_report, probe_sources
    from .analyses.running import AnalysisPlan
    from .core.flags import from_flags
    from .reports.output import publish
    from .sources.loading import open_sources
    from .sources.options import SourceOptions

    if given.analysis == EMBEDDINGS:
        options = from_flags(Options, given)
        probed = probe_sources(open_sources(given.sources, from_flags(SourceOptions, given)), options)
        publish([embeddings_report(probed, given.out)], as_json=given.json)
    else:
        plan = AnalysisPlan.from_flags(given.sources, given.analysis, given)
        publish(plan.reports(given.out), as_json=given.json, as_list=len(given.sources) > 1)


def _parse(arguments: list[str]) -> Namespace:
    """Read --analysis first, since it decides which other flags there are."""
    from .analyses.catalogue import EMBEDDINGS, add_probe_flags, chosen_analysis, find_analysis, summaries
    from .core.flags import Parser

    chooser = Parser("probe", None, add_help=False)
    chooser.add_argument("--analysis", default=EMBEDDINGS, metavar="NAME", help=f"what to measure [{EMBEDDINGS}]")
    has_list = any(word.partition("=")[0] == "--list" for word in arguments)
    name = chosen_analysis(chooser.parse_known_args(arguments)[0].analysis, has_list)

    description = __doc__ if name == EMBEDDINGS else find_analysis(name).description
    parser = Parser("probe", description, parents=[chooser], conflict_handler="resolve")
    if name == EMBEDDINGS and {"-h", "--help"}.intersection(arguments):  # this imports the installed plugins
        lines = (f"  {analysis:12} {summary}" for analysis, summary in summaries().items())
        parser.epilog = "\n".join(["other analyses (--analysis NAME --help lists the flags of one):", *lines])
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
    add_probe_flags(parser, name)
    return Namespace(**vars(parser.parse_intermixed_args(arguments)) | {"analysis": name})


if __name__ == "__main__":
    sys.argv.insert(1, "probe")
    runpy.run_path(str(Path(__file__).resolve().with_name("__main__.py")), run_name="__main__")
