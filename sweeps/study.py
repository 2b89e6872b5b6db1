"""A study: several sweeps, its stages, in one folder. A stage can take its learning rates from another.

A plain sweep is a study of one stage without a name.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analyses.comparison.rates import naming_keys
from ..errors import UserError
from ..experiment.config import flatten
from ..experiment.rates import RATE, in_words
from .grid import label_of
from .sections import Description
from .sweep_file import Combination, SweepFile, baselines_for

BASELINES = "baselines"


def read_study(path: Path, out: Path, flags: Mapping[str, Any]) -> list[Combination]:
    """Return the combinations of all stages: the trials, the models and the baselines. None waits for a later one."""
    study = Description.read(path)
    name, stages = study.sections.name or path.stem, study.stages() or {"": study}
    baselines = flags.get(BASELINES, study.sections.baselines)
    flags = {key: value for key, value in flags.items() if key != BASELINES}

    searches = {stage.sections.rates for stage in stages.values()} & study.sections.stages.keys()
    is_searching = flags.keys().isdisjoint({RATE, "rates"})  # rates that are given need no search
    one_seed = {key: value for key, value in flags.items() if key not in ("seed", "seeds")}
    groups = {
        stage: _trials(SweepFile(stages[stage], out, one_seed, name, stage))
        for stage in stages
        if is_searching and stage in searches
    }

    models: list[Combination] = []
    for stage, description in stages.items():
        if stage not in searches:
            search = description.sections.rates if description.sections.rates in searches else None
            own = replace(description, given={**description.given, "rates": None}) if search else description
            file = SweepFile(own, out, flags, name, stage)
            models += _searched(file.models, groups[search]) if search in groups else file.models
    if not models:
        raise UserError("Every stage is the search of another. Add a stage that takes the rates and gives none.")
    if any(model.file.names_a_store for model in models) and all(model.config.data.task != "text" for model in models):
        raise UserError(f"No run of {name} reads text, so it has no use for a store. Leave that out.")

    used = dict.fromkeys(trial for model in models for trial in model.trials)
    trials = sorted(used, key=lambda trial: bool(trial.trials))
    return [*trials, *models, *baselines_for(models, baselines, BASELINES if study.sections.stages else "")]


def _trials(search: SweepFile) -> list[list[Combination]]:
    """Return a search's trials in groups that differ only in their rate. Each ends with the trial beyond its grid."""
    grids = defaultdict(list)
    for model in search.models:
        cell = tuple(choice for choice in model.cell if choice.axis != RATE)
        grids[cell].append(replace(model, is_trial=True))
    if search.branches or any(len(grid) < 2 for grid in grids.values()):
        raise UserError(
            f"The stage {search.stage} gives rates, so it needs `search` or an axis {RATE} of several, and no branches."
        )
    return [
        [*grid, replace(grid[0], label=search.label(label_of(cell), "lr-next"), cell=cell, trials=grid)]
        for cell, grid in grids.items()
    ]


def _searched(models: Sequence[Combination], groups: Sequence[list[Combination]]) -> Iterator[Combination]:
    """Yield each model with the trials of its task, architecture, optimizer, and whatever else the search varied."""
    tried = [flatten(group[0].config.to_dict()) for group in groups]
    keys = naming_keys(tried, with_store=True)
    by_values = {repr([values[key] for key in keys]): group for values, group in zip(tried, groups, strict=True)}
    if len(by_values) < len(groups):
        raise UserError(f"The stage {groups[0][0].stage} may vary no other rate than {RATE}, and that as an axis.")
    for model in models:
        if any(choice.axis == RATE for choice in model.cell):
            raise UserError(f"The stage {model.stage} takes its {RATE} from a search. Leave out that axis, or `rates`.")
        values = flatten(model.config.to_dict())
        if not (group := by_values.get(repr([values[key] for key in keys]))):
            raise UserError(
                f"{model.label}: the stage {groups[0][0].stage} tries no rates for "
                f"{in_words({key: values[key] for key in keys})}. Add that combination to it, or give --{RATE}."
            )
        yield replace(model, trials=group)
