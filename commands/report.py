"""Compare runs: a table here, and an offline page with CSV, Markdown, LaTeX and PDF for a paper.

Seeds of one config share a line. Missing and unfinished runs, and unplanned differences, are named.
Runs of modular addition are compared by their manifolds.
"""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..flags import Parser
from ..terminal import print_json


def main(arguments: list[str]) -> None:
    parser = Parser("report", __doc__)
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="a run, a sweep, or any folder that holds runs"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder for the files (default: DIR/report, or ./numscope-report for several DIRs)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_intermixed_args(arguments)

    from ..experiment.discovery import find_runs

    found = find_runs(options.folders)
    if found.runs and all(run.config.get("data.task") == "modular" for run in found.runs):
        from ..compare.families.comparison import compare_families
        from ..compare.families.report import print_families, write_families

        families = compare_families(found.runs, found.absent, found.axes, found.title)
        _deliver(families, write_families, print_families, options)
    else:
        from ..compare.comparison import compare_found
        from ..compare.report import print_comparison, write_comparison

        _deliver(compare_found(found), write_comparison, print_comparison, options)


def _deliver(compared: Any, write: Callable[..., list[Path]], show: Callable[[Any], None], options: Namespace) -> None:
    files: list[Path] = []
    try:
        files = write(compared, options.folders, options.out)
    finally:  # files that cannot be written must not cost the table
        if options.json:
            print_json({**compared.to_dict(), "files": [str(file) for file in files]})
        else:
            show(compared)
    if files and not options.json:
        print(f"\nReport: {files[0]}")
