"""Write a store in which n mod 10 is planted through known channels, to calibrate the controls.

word    the word beside a number names its last digit
number  the next number has the same last digit
far     a cue eight tokens away names the last digit

  numscope plant --channels far --out stores/planted
  numscope train laptop/planted --data.perturbation context-8 --out runs/far-context-8
"""

from pathlib import Path

from ..core.flags import Parser
from ..core.terminal import print_json
from ..data.planted import CHANNELS, FREQUENCIES, plant


def main(arguments: list[str]) -> None:
    parser = Parser("plant", __doc__)
    parser.add_argument("--out", type=Path, required=True, metavar="STORE", help="the store's folder")
    parser.add_argument(
        "--channels", nargs="+", default=CHANNELS, metavar="NAME", help="which to turn on, or none (default: all)"
    )
    parser.add_argument(
        "--frequencies", choices=FREQUENCIES, default="flat", help="peaked favours round numbers (default: flat)"
    )
    parser.add_argument("--numbers", type=int, default=500, metavar="N", help="plant 0 to N - 1 (default: 500)")
    parser.add_argument(
        "--documents",
        type=int,
        default=100_000,
        metavar="N",
        help="how many documents, of 16 to 19 tokens (default: 100000)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the seed of the text (default: 0)")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args(arguments)

    store = plant(
        options.out,
        channels=options.channels,
        frequencies=options.frequencies,
        numbers=options.numbers,
        documents=options.documents,
        seed=options.seed,
    )
    recipe = store.manifest["planted"]
    totals = {key: store.train.totals[key] + store.held_out.totals[key] for key in ("tokens", "number_tokens")}
    if options.json:
        print_json({**recipe, **totals, "fingerprint": store.fingerprint})
    else:
        print(
            f"{store.path}: {recipe['documents']:,} documents, {totals['tokens']:,} tokens, "
            f"{totals['number_tokens']:,} numbers with {recipe['frequencies']} frequencies. "
            f"Channels: {', '.join(recipe['channels']) or 'none'}."
        )
