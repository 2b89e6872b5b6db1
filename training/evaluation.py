"""Losses and exact match on held-out data."""

import numpy as np

from ..data.addition import AdditionTask
from ..data.batch import IGNORE, Batch, share_of
from ..data.tasks import Task
from ..data.text import TextTask
from ..models.language_model import LanguageModel
from .ranks import Ranks
from .set_up import as_tensors

SumAndCount = tuple[float, float]  # a sum, and the count to divide it by once the ranks have added theirs up

MOST_COUNTED_TOKENS = 2**24  # adding one to each of Llama-3's tokens then takes under 1% of the probability
CHUNK_TOKENS = 2**18


class Unigram:
    """The model that knows only how often each token has been a training label: p(v) = (count(v) + 1) / Σ (count + 1).

    It reads the rows again, so it depends on the step alone, and not on the ranks or on where the run was resumed.
    """

    def __init__(self, task: TextTask) -> None:
        self.task, self.rows, self.counts = task, 0, np.ones(len(task.vocabulary), np.int64)

    def losses(self, step: int) -> np.ndarray:
        """Return each token's loss in nats after `step` steps. The steps must be asked for in rising order."""
        task = self.task
        rows = min(step * task.rows, MOST_COUNTED_TOKENS // task.context)
        while chunk := min(rows - self.rows, max(1, CHUNK_TOKENS // task.context)):
            labels = task.read(self.rows, chunk, task.perturbation).labels
            self.counts += np.bincount(labels[labels != IGNORE], minlength=len(self.counts))
            self.rows += chunk
        return np.log(self.counts.sum() / self.counts)


def held_out_metrics(
    model: LanguageModel, task: Task, ranks: Ranks, *, rows: int, micro_batch: int, unigram: np.ndarray | None
) -> dict[str, float]:
    """Return the held-out metrics over all ranks. One with nothing to average is left out."""
    parts = evaluate(
        model, task, rows=rows, micro_batch=micro_batch, unigram=unigram, rank=ranks.rank, ranks=ranks.count
    )
    sums = ranks.total(np.array([*parts.values()], dtype=np.float64).reshape(-1, 2))
    return {name: total / count for name, (total, count) in zip(parts, sums.tolist(), strict=True) if count}


def evaluate(
    model: LanguageModel,
    task: Task,
    *,
    rows: int,
    micro_batch: int,
    unigram: np.ndarray | None = None,
    rank: int = 0,
    ranks: int = 1,
) -> dict[str, SumAndCount]:
    """Return this rank's sum and count for each held-out metric. Losses are in nats per label.

    `unigram` has each token's loss under the training labels' frequencies, which is then scored beside the model.
    """

    def own(batch: Batch, rank: int = rank) -> Batch:
        return batch[share_of(len(batch), rank, ranks)]

    metrics: dict[str, SumAndCount] = {}
    for name, global_batch in task.held_out(rows).items():
        batch = own(global_batch)
        losses, correct = _scores(model, batch, micro_batch)
        labels = batch.labels[batch.labels != IGNORE]
        is_number = task.vocabulary.is_digits[labels]
        metrics |= _split_losses(f"{name}/loss", losses, is_number)
        if unigram is not None and name == "held_out":
            metrics |= _split_losses("held_out/loss_unigram", unigram[labels], is_number)
        if isinstance(task, TextTask):
            continue
        solved = _solved(batch, correct)
        metrics[f"{name}/exact_match"] = _share(solved)
        if isinstance(task, AdditionTask):
            first = sum(len(np.unique(_problems(own(global_batch, earlier)))) for earlier in range(rank))
            for kind, is_of_kind in task.kinds(rows).items():
                metrics[f"{name}/exact_match/{kind}"] = _share(solved[is_of_kind[first : first + len(solved)]])
    if not isinstance(task, TextTask):
        batch = own(task.trained_on(rows))
        metrics["train/exact_match"] = _share(_solved(batch, _scores(model, batch, micro_batch)[1]))
    return metrics


def _split_losses(key: str, losses: np.ndarray, is_number: np.ndarray) -> dict[str, SumAndCount]:
    """Return the loss on all labels, on the number tokens, and on the others."""
    parts = {key: losses, f"{key}_numbers": losses[is_number], f"{key}_other": losses[~is_number]}
    return {name: (part.sum(), len(part)) for name, part in parts.items()}


def _scores(model: LanguageModel, batch: Batch, micro_batch: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's loss, and whether it is the model's likeliest token."""
    losses, correct = [np.zeros(0)], [np.zeros(0, dtype=bool)]
    for part in batch.split(micro_batch):
        loss, right = model.scores(*as_tensors(part))
        losses.append(loss.cpu().numpy())
        correct.append(right.cpu().numpy())
    return np.concatenate(losses), np.concatenate(correct)


def _solved(batch: Batch, correct: np.ndarray) -> np.ndarray:
    """Return for each problem, in reading order, whether greedy decoding would answer it correctly.

    It would if and only if each token of the answer, and the separator, is the likeliest after the true ones
    before it. So one forward pass is enough.
    """
    problems = _problems(batch)
    return ~np.isin(np.unique(problems), problems[~correct])


def _problems(batch: Batch) -> np.ndarray:
    """Return for each label the id of its problem. The ids rise in reading order."""
    row, time = np.nonzero(batch.labels != IGNORE)
    return row * batch.segments.shape[1] + batch.segments[row, time]


def _share(solved: np.ndarray) -> SumAndCount:
    return int(solved.sum()), len(solved)
