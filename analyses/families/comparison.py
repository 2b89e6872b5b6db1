"""Do different networks learn the same shape? Runs of modular addition, compared family by family."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ...core.formatting import listed
from ...core.terminal import progress
from ...errors import UserError
from ...experiment import saved_analyses
from ...experiment.discovery import FoundRuns, MissingRun, absence_warnings
from ...experiment.run import SavedRun
from ..comparison.conditions import experiment_of, labels, swept_keys
from ..comparison.confounds import Difference, settings, unplanned_differences
from ..manifold.analysis import check_ready
from ..running import analyse_latest_checkpoint
from .contrasts import Contrast, Distances, contrast_all
from .networks import GENERALISES, Family, TrainedNetwork

FORMAT = 1
CONTROL = "concatenating MLP"


@dataclass(frozen=True, eq=False)
class FamilyComparison:
    title: str
    families: Sequence[Family]
    absent: Sequence[MissingRun]
    differences: Sequence[Difference]
    diagrams: Distances
    phases: Distances
    contrasts: Sequence[Contrast]
    swept_keys: Sequence[str] = ()

    @property
    def control(self) -> str:
        """A sentence on whether the tests find the one difference that is known to be there."""
        verdicts = [c.verdict for c in self.contrasts if (c.first.kind == CONTROL) != (c.second.kind == CONTROL)]
        found, missed = verdicts.count("differ"), verdicts.count("not shown to differ")
        if not found + missed:
            return f"No {CONTROL} could be tested, so nothing shows that the tests can find a difference."
        return f"As a control, the tests tell the {CONTROL} apart in {found} of {found + missed} pairs tested."

    @property
    def warnings(self) -> list[str]:
        return [
            *absence_warnings(self.absent),
            *(warning for family in self.families for warning in _warnings_of(family)),
            *(f"Unplanned difference in {difference}." for difference in self.differences),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document that docs/formats.md describes."""
        return {
            "format": FORMAT,
            "families": [family.to_dict() for family in self.families],
            "contrasts": [contrast.to_dict() for contrast in self.contrasts],
            "absent": [asdict(absence) for absence in self.absent],
            "differences": [asdict(difference) for difference in self.differences],
            "warnings": self.warnings,
        }


def compare_families(found: FoundRuns) -> FamilyComparison:
    networks, left_out = _read(found.runs)
    absent = [*found.absent, *left_out]
    if not networks:
        states = listed(map(str, absent), most=2)
        raise UserError(f"No network has finished training: {states or 'none is planned'}.")
    finished = [network.run for network in networks]
    unfinished = [_settings_without_seed(run) for run in found.runs if not run.is_sound]
    groups: dict[object, list[TrainedNetwork]] = {}
    for network in networks:
        groups.setdefault(experiment_of(network.run), []).append(network)
    families = [
        Family(label, group, unfinished.count(_settings_without_seed(group[0].run)))
        for label, group in zip(labels([group[0].run for group in groups.values()]), groups.values(), strict=True)
    ]
    compared = [network for family in families for network in family.networks]
    diagrams, phases = Distances.of_diagrams(compared), Distances.of_phases(compared)
    # These families are not matched in size, by design. A width or a depth that differs shows under its own key.
    differences = [each for each in unplanned_differences(finished, found.axes) if each.what != "size"]
    contrasts = contrast_all(families, diagrams, phases)
    return FamilyComparison(found.title, families, absent, differences, diagrams, phases, contrasts, swept_keys(found))


def _read(runs: Sequence[SavedRun]) -> tuple[list[TrainedNetwork], list[MissingRun]]:
    networks, absent = [], []
    first_of: dict[object, str] = {}
    with progress("Reading networks", len(runs)) as advance:
        for run in runs:
            identity = experiment_of(run), run.seed
            if not run.is_sound:
                absent.append(MissingRun(run.name, run.state))
            elif identity in first_of:  # counted twice, it would shrink every interval
                absent.append(MissingRun(run.name, f"left out: it repeats the config and seed of {first_of[identity]}"))
            else:
                if (figures := saved_analyses.load(run.folder, "manifold", run.step)) is None:
                    check_ready()  # this is no one run's fault
                try:
                    network = TrainedNetwork(run, figures or analyse_latest_checkpoint(run.folder, "manifold"))
                    _ = network.generalised, network.diagrams, network.phases  # a damaged analysis fails here
                    networks.append(network)
                    first_of[identity] = run.name
                except Exception as error:  # whatever is wrong with one run, the others are reported
                    absent.append(MissingRun.unreadable(run.name, error))
            advance(1, run.name)
    return networks, absent


def _settings_without_seed(run: SavedRun) -> dict[str, str]:
    return settings(run) | {"seed": ""}


def _warnings_of(family: Family) -> list[str]:
    warnings = []
    if failed := [f"{n.run.name} ({n.accuracy:.1%})" for n in family.trained if not n.generalised]:
        warnings.append(
            f"{family.label}: {len(failed)} of {len(family.trained)} did not reach {GENERALISES:.0%}, "
            f"and are in no shape or test: {listed(failed)}."
        )
    if family.trained[0].figures["accuracy"]["held_out"] is None:
        warnings.append(f"{family.label} holds out no pairs, so memorising passes for generalising.")
    lacks = {
        "no group in the first layer, and are in no bottleneck distance": [not n.diagrams for n in family.networks],
        "no phase pair in the first layer, and are in no MMD": [not len(n.phases) for n in family.networks],
    }
    return warnings + [
        f"{family.label}: {sum(lacking)} of {len(lacking)} have {what}."
        for what, lacking in lacks.items()
        if any(lacking)
    ]
