"""When a run's κ emerged, how long it lasted in a branch, when answers came right, and how far learning had got."""

from ..probes.results import GEOMETRIC_KAPPA, Verdict, metric_key
from .run import Run, State

LAST_PART = 0.25  # of the steps
LOSS_SHARE, LOSS_NATS, KAPPA_POINTS = 0.05, 0.01, 5
EXACT_MATCH, ACCURACIES = "held_out/exact_match", (50, 90, 99)  # in percent
CONTEXT_SHARE = 0.05  # of the loss that frequencies alone give; docs/reports.md has the evidence

EMERGENCE = f"Emerges: the first probed step from which κ stays at {GEOMETRIC_KAPPA} or more"
UNDECIDED = (
    "κ can jump late, so a run that is still learning is undecided, not negative: in its last quarter the held-out "
    f"loss fell by {LOSS_SHARE:.0%} and {LOSS_NATS} nats, or κ rose by {KAPPA_POINTS}."
)
NO_CONTEXT = "learned no context"
NO_CONTEXT_NOTE = (
    f"Learned no context: the held-out loss ends less than {CONTEXT_SHARE:.0%} below what the labels' frequencies give "
    "alone. Training failed, so a low κ says nothing about what this model can learn."
)


def emergence(run: Run) -> int | None:
    """Return the first probed step from which κ stays at GEOMETRIC_KAPPA or more, or None if there is none."""
    if run.is_baseline or run.state.is_faulty or run.by_construction:
        return None
    step = None
    for at, kappa in _curve(run, metric_key("kappa", run.period)).items():
        step = None if kappa < GEOMETRIC_KAPPA else at if step is None else step
    return step


def steps_to_fall(run: Run, level: float) -> int | None:
    """Return the steps from a branch's start to its first probe with a κ below `level`, or None if there is none."""
    start, kappas = run.branch.step if run.branch else 0, _curve(run, metric_key("kappa", run.period))
    return next((step - start for step, kappa in kappas.items() if step > start and kappa < level), None)


def survival(run: Run) -> dict[str, float | None]:
    """Return how long a branch kept its parent's κ, by the keys in a report's files. Other runs have none.

    The steps are None if κ never fell so far, or had not emerged when the branch began.
    """
    if not run.branch or run.state.is_faulty or run.by_construction or (kappa := run.branch.kappa) is None:
        return {}
    levels = {"branch/steps_to_half": kappa / 2, "branch/steps_to_lose": GEOMETRIC_KAPPA}
    steps = {key: steps_to_fall(run, level) if kappa >= GEOMETRIC_KAPPA else None for key, level in levels.items()}
    return {"branch/step": run.branch.step, "branch/kappa": kappa, **steps}


def tokens_to_reach(run: Run, percent: float) -> int | None:
    """Return the tokens trained on at the first probe with this held-out exact match, or None if there is none."""
    reached = (
        []
        if run.state.is_faulty
        else [step for step, share in _curve(run, EXACT_MATCH).items() if share >= percent / 100]
    )
    return next((row["tokens"] for row in run.rows if row["step"] in reached), None)


def tokens_to_accuracies(run: Run) -> dict[str, int | None]:
    """Return `tokens_to_reach` for each of ACCURACIES, by its key in a report's files. Text has none."""
    percents = ACCURACIES if EXACT_MATCH in run.logged else ()
    return {f"tokens_to_exact/{percent}": tokens_to_reach(run, percent) for percent in percents}


def is_still_learning(run: Run) -> bool:
    """Return True if the held-out loss fell, or κ rose, noticeably in the last quarter of the run.

    The change is measured from the last probe before that quarter, so sparse probes err towards True.
    """
    if run.is_baseline or run.state.is_faulty or run.step is None:
        return False

    def change(key: str) -> tuple[float, float]:
        curve = _curve(run, key)
        earlier = [value for step, value in curve.items() if step <= (1 - LAST_PART) * max(curve)]
        earlier = earlier or list(curve.values())[:1]  # a branch on other data has no loss from before it began
        return (earlier[-1], curve[max(curve)]) if earlier else (0, 0)

    (loss_before, loss), (kappa_before, kappa) = change("held_out/loss"), change(metric_key("kappa", run.period))
    return loss_before - loss > max(LOSS_SHARE * loss_before, LOSS_NATS) or kappa - kappa_before > KAPPA_POINTS


def learned_no_context(run: Run) -> bool:
    """Return True if a finished run on text predicts hardly better than the frequencies of its labels do.

    The `unigram` control leaves nothing to learn about the numbers, so there only the other tokens count.
    """
    part = "_other" if "unigram" in run.config.get("data.perturbation", "").split("+") else ""
    loss, alone = (run.logged.get(f"held_out/{name}{part}") for name in ("loss", "loss_unigram"))
    if run.state is not State.FINISHED or loss is None or alone is None:
        return False
    return loss > (1 - CONTEXT_SHARE) * alone


def is_undecided(run: Run, verdict_at_base: Verdict | None) -> bool:
    """Return True if the run is not geometric at its base, and might yet become so."""
    can_move = bool(run.periods) and not (run.by_construction or learned_no_context(run))
    return verdict_at_base in ("spectral", "neither") and can_move and is_still_learning(run)


def _curve(run: Run, key: str) -> dict[int, float]:
    """Return a metric's values by step, up to the run's latest probe, without a parent's scores on other data."""
    first = 0
    if run.branch and key.startswith("held_out/") and any(each.startswith("data.") for each in run.branch.changes):
        first = run.branch.step + 1
    rows = (row for row in run.rows if first <= row["step"] <= (run.step or 0))
    return {row["step"]: row[key] for row in rows if row.get(key) is not None}
