"""Make number embeddings without a network, as a run that `numscope probe` and `numscope report` read.

Of a training config it uses seed, data.* and model.width, so it reads the text that the model would.

    numscope baseline laptop/text --data.store stores/news --method ppmi --out runs/ppmi
"""

from argparse import SUPPRESS
from pathlib import Path

from ..data.baselines import METHODS
from ..errors import UserError, did_you_mean
from ..flags import Parser
from ..terminal import print_json

KEYS = {
    "seed": "decides the order of the text, the replacements and word2vec's draws",
    "data.store": "a folder that `numscope prepare` made",
    "data.perturbation": "none, swap-numbers, unigram, isolate-K or context-L; or two, joined by +",
    "data.context": "the tokens in a row",
    "model.width": "the default of baseline.width",
    "baseline.tokens": "how much to read (one epoch, up to 1e9; word2vec: five epochs, up to 2e8)",
    "baseline.width": "the size of an embedding (model.width)",
    "baseline.window": "how far apart two tokens may be, and still co-occur (5)",
    "baseline.vocabulary": "PPMI counts the number tokens and this many of the commonest others (7000)",
}


def main(arguments: list[str]) -> None:
    parser = Parser("baseline", __doc__, argument_default=SUPPRESS)
    parser.add_argument("configs", nargs="+", metavar="CONFIG", help="a YAML file or a bundled name; later ones win")
    parser.add_argument("--method", "--baseline.method", dest="baseline.method", choices=METHODS)
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="the run's folder")
    parser.add_argument("--json", action="store_true", help="print the run's metrics as one JSON document")
    for key, meaning in KEYS.items():
        parser.add_argument(f"--{key}", metavar="VALUE", help=meaning)
    options, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        flag = unknown[0].partition("=")[0]
        hint = did_you_mean(flag.removeprefix("--"), KEYS) or f" See `{parser.prog} --help`."
        raise UserError(f"A baseline has no use for {flag}.{hint}")

    from ..training.baseline_run import load_baseline, run_baseline

    overrides = vars(options)
    sources, out, as_json = overrides.pop("configs"), overrides.pop("out"), overrides.pop("json", False)
    metrics = run_baseline(*load_baseline(sources, overrides), out)
    if as_json:
        print_json(metrics)
    else:
        kappas = ((period, metrics.get(f"probe/kappa/mod{period}")) for period in (2, 5, 10))
        figures = (f"mod {period}: {'undefined' if k is None else f'{k:.1f}'}" for period, k in kappas)
        print(f"κ {', '.join(figures)}, from {metrics['tokens']:,} tokens")
