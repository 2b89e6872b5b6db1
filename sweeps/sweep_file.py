"""A sweep's sections and flags as a list of combinations, each a label and the layers of its config.

The layers are, in order: every base config, `prepare`, `set`, the axes, the branches, the rates and the flags.
"""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

from ..core.formatting import printable
from ..core.plugins import load_plugin
from ..data.baselines import UNUSED, BaselineConfig
from ..errors import UserError, check_limit
from ..experiment.config import BUDGET_KEYS, DEFAULTS, Config, flatten
from ..experiment.config_files import ConfigLayer, Inherited, build_config, merge, parse_layer, read_layer
from ..experiment.identity import PARENT
from ..experiment.parsing import absolute_path, as_list, dotted, parsed, parsed_dataclass
from ..experiment.rates import RATE, RatesFile, rounded_rate
from ..experiment.run_writer import last_before_decay
from ..training.baseline_run import BASELINE_TYPES, baseline_settings, build_baseline, warn_of_ignored_fields
from .grid import (
    MOST_RUNS,
    Cell,
    Choice,
    cells_of,
    filter_by_flags,
    keys_of,
    label_of,
    parse_sweep_layer,
    read_axes,
    refuse_false_name,
    value_and_label,
)
from .preparation import PREFIX, PREPARE_DEFAULTS, Stores, has_recipe
from .sections import Description, Search

STEP, STORE, CONTROL = "init.step", "data.store", "data.perturbation"
MOST_TOKENS = "baseline.most_tokens"

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Combination:
    """The runs of a sweep that differ only in their seed."""

    file: "SweepFile"
    stage: str
    label: str
    layers: Sequence[ConfigLayer]
    cell: Cell = ()
    trunk: "Combination | None" = None
    """The combination that this one branches from. The layers have only a placeholder for its folder."""
    baseline_values: Mapping[str, Any] | None = None
    """For a baseline, its value for each key that sets it apart on purpose."""
    trials: Sequence["Combination"] = ()
    """The trials whose results decide its optim.lr. The layers have only a placeholder for that."""
    is_trial: bool = False

    def build(self, *later: ConfigLayer) -> tuple[Config, BaselineConfig | None]:
        layers = [*self.layers, *later]
        try:
            return build_baseline(layers) if self.baseline_values else (build_config(layers), None)
        except UserError as error:
            raise UserError(f"{self.label}: {error}" if self.label else str(error)) from None

    @cached_property
    def config(self) -> Config:
        return self.build()[0]

    @property
    def seeds(self) -> list[int]:
        return self.file.seeds or [self.config.seed]

    def run_name(self, seed: int) -> str:
        return f"{self.label}_seed{seed}" if self.label else f"seed{seed}"


class SweepFile:
    """A sweep, or one stage of a study, and the flags that were given with it. Reading it loads its plugins."""

    def __init__(self, text: Description, out: Path, flags: Mapping[str, Any], name: str, stage: str = "") -> None:
        self.description, self.name, self.stage = text, name, stage
        self.read_base = cache(self._read_base)  # a base may be a pipe, which can be read only once
        self.warn_once = cache(lambda text: logger.warning(printable(text)))
        self.sections = sections = text.sections
        for plugin in sections.plugins:
            if not (plugin_file := text.beside(plugin)):
                missing = absolute_path(plugin, within=text.files[0].parent)
                raise UserError(f"The plugin {missing} does not exist, or is no file.")
            load_plugin(plugin_file)

        flags = dict(flags)
        self.rates = self._read_rates(flags.pop("rates", None))
        if {"seed", "seeds"} <= flags.keys():
            raise UserError("Give --seed for one seed or --seeds for several, and not both.")
        self.seeds = [] if "seed" in flags else _seeds(flags.pop("seeds", sections.seeds), _seeds(sections.seeds))
        if STORE in flags and any(key.startswith(PREFIX) for key in flags):
            raise UserError("--data.store names a store that is made already. To place a new one, give --prepare.out.")
        self.flags_as_spelt, self.flags = flags, parse_sweep_layer(flags)
        self.set = parse_sweep_layer(sections.set, " in set")
        recipe = {key: value for key, value in sections.prepare.items() if value is not None}
        if "inputs" not in recipe and "prepare.inputs" not in self.set | sections.axes | self.flags:
            recipe = sections.default_corpus | recipe
        self.prepare = {} if STORE in flags else parse_sweep_layer({"prepare": recipe})
        self.search = None if sections.search is None else parsed_dataclass(Search, sections.search, " in search")
        self.axes, self.branches = (read_axes(each, self.read_base) for each in (sections.axes, sections.branches))

        on_axes, on_branches = (keys_of(itertools.chain(*axes.values())) for axes in (self.axes, self.branches))
        if "seed" in on_axes and self.seeds:
            raise UserError("An axis and `seeds` both set seed. Set it in one of them only.")
        if self.search and (self.branches or RATE in self.axes):
            raise UserError(f"A sweep with `search` can have neither `branches` nor an axis {RATE}. Leave one out.")
        if fixed := on_branches & {"seed", PARENT}:
            raise UserError(f"A branch gets its {fixed.pop()} from its trunk. Leave that key out of `branches`.")
        self.branch_keys = on_branches | {STEP} if self.branches else set()
        """A flag for one of these keys leaves the trunks alone."""
        if on_branches & BUDGET_KEYS:
            self.branch_keys |= BUDGET_KEYS
        self.stores = Stores(out, usual=self.prepare | self.set, swept=on_axes | on_branches)

    @property
    def names_a_store(self) -> bool:
        return bool(self.flags.get(STORE) or self.stores.swept or has_recipe(self.prepare | self.set | self.flags))

    def label(self, *parts: str) -> str:
        """Return the label of a combination. In a study it begins with the stage."""
        return "_".join(filter(None, (self.stage, *parts)))

    def value_of(self, choice: Choice) -> Any:
        """Return a choice's value as its runs record it. That of a base names the config that they really have."""
        return self._at_size(choice.value) if choice.axis == "base" and isinstance(choice.value, str) else choice.value

    @cached_property
    def models(self) -> list[Combination]:
        """Return the cells that the exclusions and the flags leave, and after them the branches of each."""
        flags = _without(self.flags, self.branch_keys)
        cells = cells_of(self.axes, _without(self.flags_as_spelt, self.branch_keys), self.sections.exclude)
        forks = cells_of(self.branches, self.flags_as_spelt) if self.branches else []
        runs = len(cells) * (1 + len(forks)) * (len(self.seeds) or 1)
        check_limit("The number of runs", runs, MOST_RUNS)

        trunks, branches = [], []
        for cell in self._filter_by_flags(cells, flags):
            layers = self._layers(cell, flags, named=cell)
            trunk = Combination(self, self.stage, self.label(label_of(cell)), layers, cell)
            own = [self._branch(trunk, fork) for fork in self._filter_by_flags(forks, self.flags, after=cell)]
            trunks.append(self._with_branch_checkpoints(trunk, own) if own else trunk)
            branches += own
        if self.search:
            return [trial for trunk in trunks for trial in self._trials(trunk, self.search)]
        return trunks + branches

    def _trials(self, model: Combination, search: Search) -> Iterator[Combination]:
        """Yield a shorter copy of a model for each of the search's rates."""
        config = model.config
        key, budget = (
            ("train.steps", config.steps) if config.train.steps else ("train.tokens", config.train.tokens or 0)
        )
        for factor in search.factors:
            rate = Choice.of_key(RATE, rounded_rate(config.optim.lr * factor))
            layers = [*model.layers, rate.layer, {key: math.ceil(round(budget * search.share, 6))}]
            yield replace(model, label=self.label(label_of(cell := (*model.cell, rate))), layers=layers, cell=cell)

    def _layers(self, cell: Cell, flags: ConfigLayer, named: Cell) -> list[ConfigLayer]:
        """Return all the layers of a cell's config. A store goes only to the runs that read text.

        The labels in `named` must be true of it. A branch may depart from those of its trunk.
        """
        bases, own = self._bases(cell, flags), self._own_layers(cell)
        values = _values([*bases, *own, flags])
        store = self._store(cell, merge([*own, flags])) if values["data.task"] == "text" else None
        located = {STORE: store or merge(bases).get(STORE)}
        layers = [*bases, *own, self._rates_for(values | located, merge(own), flags), flags]
        refuse_false_name(named, _values(layers))
        return [*layers, located]

    def _store(self, cell: Cell, given: Mapping[str, Any]) -> str | None:
        """Return the store that the sweep or a flag names, or else the one that their `prepare` keys make, if any."""
        if not given.get(STORE):
            return self.stores.add(given) if has_recipe(given) else None
        if preparing := [choice.axis for choice in cell if has_recipe(choice.layer)]:
            raise UserError(
                f"The axis {preparing[0]} prepares a store for {label_of(cell)}, and data.store names one that is "
                "made already. Leave out data.store, and give the text with --prepare.inputs."
            )
        return given[STORE]

    def _bases(self, cell: Cell, flags: ConfigLayer) -> list[ConfigLayer]:
        layers = [self.set, *(choice.layer for choice in cell), flags]
        names = [*self.sections.base, *(name for layer in layers for name in layer.get("base", ()))]
        return [*map(self.read_base, names)]

    def _own_layers(self, cell: Cell) -> list[ConfigLayer]:
        """Return the layers that the sweep's file gives to a cell, without its bases."""
        common = _without(self.set, self.branch_keys & {STEP})
        layers = [self.prepare, common, *(choice.layer for choice in cell)]
        return [*map(Inherited, layers)] if self.description.is_bundled else layers

    def _filter_by_flags(self, cells: list[Cell], flags: ConfigLayer, after: Cell = ()) -> list[Cell]:
        def unflagged(cell: Cell) -> dict[str, Any]:
            return _values([*self._bases(after + cell, flags), *self._own_layers(after + cell)])

        return filter_by_flags(cells, flags, unflagged, self.warn_once)

    def _rates_for(self, values: Mapping[str, Any], own: Mapping[str, Any], flags: ConfigLayer) -> ConfigLayer:
        """Return the layer from the file of rates, if there is one. `own` are the values from the sweep's file."""
        if self.rates is None:
            return {}
        entry = self.rates.require(values)
        for key, rate in entry.rates.items():
            if key not in flags and own.get(key, rate) != rate:
                self.warn_once(f"{self.rates.path} overrides the {key} that the sweep's file sets.")
        for text in entry.warnings:
            self.warn_once(f"The search behind {self.rates.path} warns: {text}")
        return Inherited(entry.rates)

    def _branch(self, trunk: Combination, fork: Cell) -> Combination:
        """Return a trunk's branch. By default it starts at the last checkpoint before the rate decays."""
        if trunk.config.init.run:
            raise UserError("A sweep branches from init.run or, with `branches`, from its own runs. Leave one out.")
        given = [layer.get(STEP) for layer in (self.flags, *(choice.layer for choice in reversed(fork)), self.set)]
        step = next((each for each in given if each is not None), last_before_decay(trunk.config) or None)
        if step is None:
            raise UserError("The trunk saves no checkpoint before its rate decays. Give the branches an init.step.")
        if step > trunk.config.steps:
            raise UserError(f"init.step is {step:,}, and the trunk ends at step {trunk.config.steps:,}. Lower it.")
        label = "_".join(filter(None, (trunk.label, "then", label_of(fork))))
        layers = self._layers(trunk.cell + fork, self.flags | {PARENT: "trunk", STEP: step}, named=fork)
        return Combination(self, self.stage, label, layers, trunk.cell + fork, trunk)

    def _with_branch_checkpoints(self, trunk: Combination, branches: Sequence[Combination]) -> Combination:
        """Return the trunk with a whole checkpoint for each branch, also for those that a flag leaves for later."""
        in_file = [self.set, *(choice.layer for choices in self.branches.values() for choice in choices)]
        steps = {*(layer.get(STEP) for layer in in_file), *(branch.config.init.step for branch in branches)}
        kept = {*trunk.config.checkpoint.keep_steps, *(step for step in steps if step and step <= trunk.config.steps)}
        return replace(trunk, layers=[*trunk.layers, {"checkpoint.keep_steps": sorted(kept)}])

    def _read_base(self, name: str) -> ConfigLayer:
        """Read a config. One beside the user's sweep is found first."""
        name = self._at_size(name)
        return read_layer(self.description.beside(name) or name)

    def _at_size(self, base: str) -> str:
        """Return the name of the config that a base stands for, since `size` replaces the folder paper/."""
        size = self.sections.size
        return size + base.removeprefix("paper") if size and base.startswith("paper/") else base

    def _read_rates(self, flag: Any) -> RatesFile | None:
        """Read the file that --rates names, or else that of the key `rates`. One beside the sweep is found first."""
        if flag is not None:
            return RatesFile.read(absolute_path(str(flag)))
        if (name := self.sections.rates) is None:
            return None
        return RatesFile.read(self.description.beside(name) or absolute_path(name))


def _seeds(given: Any, first: Sequence[int] = ()) -> list[int]:
    """Return the sweep's seeds, from a list or a count. The list is empty if each config keeps its own.

    A count takes the seeds in `first` before 0, 1 and so on, so that asking for more keeps the runs that exist.
    """
    if given is None:
        return []
    if isinstance(given, list) and given:
        return [parse_layer({"seed": seed}, where=" in seeds")["seed"] for seed in given]
    count = parsed("seeds", given, Annotated[int, Interval(ge=1, le=MOST_RUNS)])
    return list(dict.fromkeys([*first, *range(count)]))[:count]


def _values(layers: Sequence[ConfigLayer]) -> dict[str, Any]:
    """Return the value of every config key and every key of `prepare`."""
    return DEFAULTS | PREPARE_DEFAULTS | merge(layers)


def _without(layer: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in layer.items() if key not in keys}


def baselines_for(models: Sequence[Combination], given: Any, stage: str) -> Iterator[Combination]:
    """Yield each item of `baselines` for each store, kind of rows and width that the models have.

    Its control is that of a flag, or else the item's own, or else the one that all models share, or else none.
    """
    items = [name.strip() for name in given.split(",")] if isinstance(given, str) else as_list(given)
    if items in ([], ["none"]):
        return
    if not (on_text := [model for model in models if model.config.data.task == "text"]):
        raise UserError("A baseline is made from a store of text, and no run of this sweep reads one.")
    controls = {model.config.data.perturbation for model in on_text}
    usual = {CONTROL: controls.pop() if len(controls) == 1 else "none"}
    layers = [usual | _baseline_layer(item) for item in items]
    if control := on_text[0].file.flags.get(CONTROL):  # items that differed only in their control are now one
        flagged = (layer | {CONTROL: control} for layer in layers)
        layers = [*{frozenset(layer.items()): layer for layer in flagged}.values()]
    for layer in layers:
        yield from _baselines_of(layer, on_text, stage)


def _baseline_layer(item: Any) -> dict[str, Any]:
    """Convert an item of `baselines`: a method's name, or a mapping of a baseline's own keys and its control."""
    given = dotted(item, " in baselines") if isinstance(item, Mapping) else {"method": item}
    flat = {key if key == CONTROL else f"baseline.{key.removeprefix('baseline.')}": given[key] for key in given}
    layer = parse_layer(flat, BASELINE_TYPES | {MOST_TOKENS: BASELINE_TYPES["baseline.tokens"]}, " in baselines")
    warn_of_ignored_fields(build_baseline([_without(layer, {MOST_TOKENS})])[1])
    return layer


def _baselines_of(item: ConfigLayer, models: Sequence[Combination], stage: str) -> Iterator[Combination]:
    """Yield a baseline once for all the models that it cannot tell apart. It has the seeds of the first."""
    distinct = {}
    for model in models:
        usual_width = None if "width" in UNUSED[item["baseline.method"]] else model.config.model.width
        own = _without(item, {MOST_TOKENS}) | {"baseline.width": item.get("baseline.width") or usual_width}
        if most := item.get(MOST_TOKENS):
            own["baseline.tokens"] = min(most, model.config.steps * model.config.tokens_per_step)
        layers = [*model.layers, own]
        settings = flatten(baseline_settings(*build_baseline(layers)))
        distinct[tuple(settings.values())] = layers, settings

    every = [settings for _, settings in distinct.values()]
    named = [key for key in every[0] if key.startswith("baseline.") and item.get(key) is not None]
    if item[CONTROL] != "none":
        named.append(CONTROL)
    differing = [key for key in every[0] if key != "seed" and len({settings[key] for settings in every}) > 1]
    for layers, settings in distinct.values():
        values = {key: settings[key] for key in (*named, *differing)}
        label = "_".join(value_and_label(key, value, value)[1] for key, value in values.items())
        if item.get(MOST_TOKENS):
            values["baseline.tokens"] = settings["baseline.tokens"]
        yield Combination(models[0].file, stage, label, layers, baseline_values=values)
