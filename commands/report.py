"""Compare runs: a table here, a picture, and an offline page with CSV, Markdown, LaTeX and PDF for a paper.

Seeds of one config share a line. Missing and unfinished runs, and unplanned differences, are named.
A sweep over learning rates names the best ones. Runs of modular addition are compared by their manifolds.
"""

from pathlib import Path

from ..core.flags import Parser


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
    parser.add_argument(
        "--beside", nargs="+", default=(), metavar="SOURCE", help="add pretrained models to the similarity matrix"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    given = parser.parse_intermixed_args(arguments)

    from ..analyses.reporting import report_on
    from ..experiment.saved_analyses import check_is_no_run
    from ..reports.output import PAGE, publish

    out = given.out or (given.folders[0] / "report" if len(given.folders) == 1 else Path("numscope-report"))
    check_is_no_run(out)
    result = report_on(given.folders, given.beside)
    publish([result.to_report("comparison", out / PAGE, optional=not given.out)], as_json=given.json)
