"""Make number embeddings without a network, as a run that `numscope probe` and `numscope report` read.

It takes seed, data.* and model.width from a training config, so it reads the same text as that model.

    numscope baseline laptop/text --data.store stores/news --method ppmi --out runs/ppmi
"""

from dataclasses import fields
from pathlib import Path

from ..core.flags import field_help
from ..core.plugins import require_plugins
from ..core.terminal import print_json
from ..data.baselines import METHODS, BaselineConfig
from ..errors import UserError, did_you_mean
from ..experiment.config import DEFAULTS
from ..experiment.config_files import key_help
from ..experiment.run import Run
from .configuring import ConfigParser, with_defaults

RUN_KEYS = ("seed", "data.store", "data.perturbation", "data.context", "model.width", "wandb.mode", "wandb.project")


def main(arguments: list[str]) -> None:
    defaults = {key: DEFAULTS[key] for key in RUN_KEYS}
    defaults |= {f"baseline.{field.name}": field.default for field in fields(BaselineConfig) if field.name != "method"}
    keys = with_defaults(key_help() | field_help(BaselineConfig, "baseline."), defaults)
    parser = ConfigParser("baseline", __doc__, keys)
    parser.add_argument("--method", "--baseline.method", choices=METHODS, help="how the embeddings are made")
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="the run's folder")
    parser.add_argument("--json", action="store_true", help="print the run's metrics as one JSON document")
    options, overrides = parser.parse_with_keys(arguments)
    for key in overrides:
        if key not in keys:
            hint = did_you_mean(key, keys) or f" See `{parser.prog} --help`."
            raise UserError(f"A baseline has no use for --{key}.{hint}")
    if options.method:
        overrides["baseline.method"] = options.method

    from ..training.baseline_run import load_baseline, run_baseline

    require_plugins(Run(options.out).plugins(), options.out)
    metrics = run_baseline(*load_baseline(options.configs, overrides, options.out), options.out)
    if options.json:
        print_json(metrics)
    else:
        kappas = ((period, metrics.get(f"probe/kappa/mod{period}")) for period in (2, 5, 10))
        figures = (f"mod {period}: {'undefined' if k is None else f'{k:.1f}'}" for period, k in kappas)
        print(f"κ {', '.join(figures)}, from {metrics['tokens']:,} tokens")
