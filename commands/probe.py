"""Measure how a model represents numbers: in its embeddings, or with --analysis in its hidden states.

  numscope probe runs/first
  numscope probe openai-community/gpt2 glove.6B.300d.txt runs/first --out compared
  numscope probe openai-community/gpt2 --analysis value

A period is spectral when the Fourier spectrum peaks there, and geometric when a linear probe reads n mod T.
"""

from argparse import Namespace
from pathlib import Path

from ..analyses.catalogue import ANALYSES, Request
from ..analyses.embeddings.options import Options
from ..flags import Parser, add_flags, from_flags
from ..sources.options import SourceOptions
from ..terminal import print_json

EMBEDDINGS = "embeddings"


def main(arguments: list[str]) -> None:
    names = (EMBEDDINGS, *ANALYSES)
    chooser = Parser("probe", None, add_help=False)
    chooser.add_argument("--analysis", choices=names, default=EMBEDDINGS, help="what to measure")
    name = chooser.parse_known_args(arguments)[0].analysis

    summaries = "\n".join(f"  {analysis:13}{summary}" for analysis, summary in ANALYSES.items())
    epilog = f"other analyses (--analysis NAME --help lists the flags of one):\n{summaries}"
    parser = Parser("probe", __doc__, parents=[chooser], epilog=epilog, conflict_handler="resolve")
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
    if name == EMBEDDINGS:
        _probe_embeddings(parser, arguments)
    else:
        _analyse(parser, name, arguments)


def _probe_embeddings(parser: Parser, arguments: list[str]) -> None:
    add_flags(parser, SourceOptions, "what is read")
    add_flags(parser, Options, "what is measured")
    given = parser.parse_intermixed_args(arguments)
    options = from_flags(Options, given)

    from ..analyses.embeddings import output
    from ..sources.loading import open_sources

    probed = output.probe_sources(open_sources(given.sources, from_flags(SourceOptions, given)), options)
    report = None
    try:
        report = output.write_report(probed, given.out)
    finally:  # a page that cannot be written must not cost the figures
        if given.json:
            print_json(output.to_document(probed, report))
        else:
            output.print_results(probed)
    if report and not given.json:
        print(f"\nReport: {report}")


def _analyse(parser: Parser, name: str, arguments: list[str]) -> None:
    from ..analyses import running
    from ..experiment import saved_analyses
    from ..sources.locations import locate

    given, request, table = _parse_analysis(parser, name, arguments)
    model = from_flags(running.ModelOptions, given)
    places = [locate(source, table.revision if table else None) for source in given.sources]
    as_it_is = not model.untrained and table in (None, SourceOptions(step=model.step))
    destination = running.Destination.claim(places, given.out, as_it_is)

    documents, report = [], None
    try:
        for analysed in running.analyse(places, request, model, table):
            documents.append(analysed.document)
            try:
                if not given.json:
                    running.print_analysed(analysed)
            finally:  # a closed pipe, as after `| head`, must not cost the result
                documents[-1]["file"] = str(destination.save(analysed))
            report = str(destination.write_page())
    finally:  # a later model, or a file, that fails must not cost the figures so far
        if given.json and documents:
            document = documents[0] if len(places) == 1 else {"format": saved_analyses.FORMAT, "sources": documents}
            print_json({**document, "report": report})
    if not given.json:
        print(*(f"Figures: {document['file']}" for document in documents), f"Report: {report}", sep="\n")


def _parse_analysis(parser: Parser, name: str, arguments: list[str]) -> tuple[Namespace, Request, SourceOptions | None]:
    from ..analyses.catalogue import module_of
    from ..analyses.running import ModelOptions

    module = module_of(name)
    parser.description, parser.epilog = module.__doc__, None
    Request.add_flags(parser, name)
    if reads_tables := hasattr(module, "analyse_embeddings"):
        add_flags(parser, SourceOptions, "which embeddings are read")
    add_flags(parser, ModelOptions, "how the model is run")
    given = parser.parse_intermixed_args(arguments)
    return given, Request.from_flags(name, given), from_flags(SourceOptions, given) if reads_tables else None
