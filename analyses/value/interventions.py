"""The causal tests of `value`, on held-out problems: patching and steering."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data.addition import is_held_out
from ...probes.table import Floats
from ...probes.value import PatchEffect, SteeringEffect, can_show_an_effect, patch_effect, steering_effect
from ...sources.subjects.prompt import Edit
from .problems import Problem, ProblemSet

DIRECTIONS = ("probe", "random", "state")
FEWEST_CANDIDATES = 300  # a tenth of them make a held-out pair with any one second operand


@dataclass(frozen=True)
class Patch:
    token: str
    layer: int
    effect: PatchEffect


@dataclass(frozen=True)
class Patching:
    digits: int
    pairs: int
    no_number: int
    """The pairs in which the clean or the changed answer is no number."""
    unchanged: int
    """The pairs whose two answers are equal. The effect is undefined for these and for `no_number`."""
    patches: list[Patch]


@dataclass(frozen=True)
class Steer:
    first_layer: int
    last_layer: int
    direction: str
    delta: float
    effect: SteeringEffect


@dataclass(frozen=True)
class Steering:
    digits: int
    target: str
    prompts: int
    no_number: int
    """The prompts whose clean answer is no number, which are not steered."""
    state_norms: list[float]
    """The mean ‖h‖ at each layer, which shows how large δ is."""
    steers: list[Steer]


def patch(problem_set: ProblemSet, digits: int, trials: int, layers: Sequence[int]) -> Patching:
    """Put the state that one token has with another first operand into the clean prompt."""
    pairs = _changed_pairs(problem_set, digits, trials)
    before, after = (problem_set.answers([pair[side] for pair in pairs]) for side in (0, 1))
    usable, unchanged = can_show_an_effect(before, after), int(np.sum(before == after))
    clean, changed = ([pairs[row][side] for row in np.flatnonzero(usable)] for side in (0, 1))
    patches = []
    if clean:
        sites = _sites(clean[0])
        with problem_set.subject.progress("Patching", len(clean) * (1 + len(sites) * len(layers))):
            states = problem_set.subject.states([problem.prompt for problem in changed], [list(sites)] * len(changed))
            for nth, (position, name) in enumerate(sites.items()):
                for layer in layers:
                    patched = problem_set.answers(clean, [Edit.patch(layer, position, states[:, nth, layer])])
                    patches.append(
                        Patch(name, layer, patch_effect(before[usable], after[usable], patched, problem_set.seed))
                    )
    return Patching(digits, len(pairs), len(pairs) - len(clean) - unchanged, unchanged, patches)


def steer(
    problem_set: ProblemSet,
    digits: int,
    trials: int,
    target: str,
    weights: Floats,
    windows: Sequence[range],
    delta: float,
) -> Steering:
    """Add ±δ times a unit vector to the prompt's last state, at each layer of a window."""
    subject, asked = problem_set.subject, problem_set.ask_all(*problem_set.pairs(digits, trials, True, "causal"))
    answers = problem_set.answers(asked)
    problems, clean = [asked[row] for row in np.flatnonzero(np.isfinite(answers))], answers[np.isfinite(answers)]
    if not problems:
        return Steering(digits, target, len(asked), len(asked), [], [])
    # A prompt keeps its random direction through a window, as the probes of neighbouring layers nearly do.
    noise = np.random.default_rng(problem_set.seed).normal(size=(len(problems), subject.width))

    def edit(direction: str, layer: int, by: float) -> Edit:
        if direction == "state":
            return Edit.stretch(layer, -1, by)
        vectors = weights[layer] if direction == "probe" else noise * (np.arange(subject.width) < subject.widths[layer])
        norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
        return Edit.steer(layer, -1, by * vectors / np.where(norms > 0, norms, 1))

    cases = [(window, direction, by) for window in windows for by in (delta, -delta) for direction in DIRECTIONS]
    steers = []
    with subject.progress("Steering", len(problems) * (1 + len(cases))):
        states = subject.states([problem.prompt for problem in problems])[:, 0]
        for window, direction, by in cases:
            steered = problem_set.answers(problems, [edit(direction, layer, by) for layer in window])
            steers.append(
                Steer(window[0], window[-1], direction, by, steering_effect(clean, steered, by, problem_set.seed))
            )
    norms = np.linalg.norm(states, axis=2).mean(axis=0).tolist()
    return Steering(digits, target, len(asked), len(asked) - len(problems), norms, steers)


def _changed_pairs(problem_set: ProblemSet, digits: int, trials: int) -> list[tuple[Problem, Problem]]:
    """Return pairs of held-out problems that differ in the first operand. All have their tokens in one layout."""
    a, b = problem_set.pairs(digits, max(4 * trials, FEWEST_CANDIDATES), True, "causal")
    problems, rng = problem_set.ask_all(a, b), np.random.default_rng(problem_set.seed)
    layouts = Counter(map(_layout, problems))
    usual = max(layouts, key=layouts.__getitem__, default=None)
    pairs = []
    for clean in (problem for problem in problems if _layout(problem) == usual):
        same_b = np.full_like(a, clean.b)
        others = rng.permutation(a[(a != clean.a) & is_held_out(a, same_b) & problem_set.fits(a, same_b)]).tolist()
        candidates = (problem_set.ask(other, clean.b) for other in others)
        if changed := next((problem for problem in candidates if _layout(problem) == usual), None):
            pairs.append((clean, changed))
        if len(pairs) == trials:
            break
    return pairs


def _layout(problem: Problem) -> tuple[int, ...]:
    return len(problem.prompt), problem.b_position, *problem.a_positions


def _sites(problem: Problem) -> dict[int, str]:
    """Return the positions to patch, with their names. Before the first operand, the two prompts are the same."""
    last = len(problem.prompt) - 1
    sites = {position: f"a{nth}" for nth, position in enumerate(problem.a_positions, start=1)}
    sites |= {problem.a_positions[-1] + 1: "after a", problem.b_position: "b", last: "last"}
    return {position: name for position, name in sorted(sites.items()) if problem.a_positions[0] <= position <= last}
