"""Write a run's model for other tools. Nothing is overwritten.

safetensors   the weights of any architecture, by numscope's names, without the optimizer's state
transformers  the Transformer, as a Llama-style model with its tokenizer

  numscope export runs/first --out first.safetensors
  numscope export runs/first --out first-llama
"""

from dataclasses import asdict
from pathlib import Path

from ..core.flags import Parser
from ..core.terminal import print_json


def main(arguments: list[str]) -> None:
    parser = Parser("export", __doc__)
    parser.add_argument("source", metavar="RUN_OR_CHECKPOINT")
    parser.add_argument("--out", type=Path, required=True, help="a new .safetensors file, or a new or empty folder")
    parser.add_argument(
        "--format",
        choices=("safetensors", "transformers"),
        help="what to write (default: safetensors if --out ends in .safetensors, else transformers)",
    )
    parser.add_argument("--step", type=int, metavar="N", help="the checkpoint's step (default: the latest)")
    parser.add_argument("--store", type=Path, help="where the run's store has moved; it holds the vocabulary")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args(arguments)

    from ..tools.export import export

    exported = export(options.source, options.out, options.format, options.step, options.store)
    if options.json:
        print_json(asdict(exported))
    else:
        print(f"Step {exported.step:,} of {options.source}, as {exported.format}:", *exported.files, sep="\n  ")
