import math
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch

from numscope.__main__ import main
from numscope.data.addition import AdditionTask
from numscope.data.batch import IGNORE, share_of
from numscope.data.config import AdditionConfig, DataConfig, ModularConfig
from numscope.data.tasks import open_task, read_ahead
from numscope.models.architectures import ARCHITECTURES
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.training.evaluation import MOST_COUNTED_TOKENS, Unigram, evaluate
from numscope.training.set_up import as_tensors
from support.training import NUMBERS, command, figures


def test_exact_match_is_what_greedy_decoding_scores():
    torch.manual_seed(0)
    task = AdditionTask(AdditionConfig(digits=1), rows=8, context=20, seed=0)
    model = LanguageModel(ModelConfig(width=32, heads=2, depth=1), len(task.vocabulary), 20)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    for step in range(150):
        optimizer.zero_grad()
        model.loss(*as_tensors(task.batch(step))).backward()
        optimizer.step()

    def decodes(a, b):
        text = [a, task.vocabulary.pieces.index("+"), b, task.vocabulary.pieces.index("=")]
        while text[-1] != task.vocabulary.separator_id and len(text) < 8:
            tokens = torch.tensor([text])
            text.append((model(tokens, tokens * 0)[0, -1] @ model.head_weight.T).argmax().item())
        return text[4:] == [a + b, task.vocabulary.separator_id]

    solved = [decodes(a, b) for a, _, b, _, _ in task.trained_on(15).tokens.reshape(-1, 5).tolist()]
    assert 0 < sum(solved) < len(solved)
    assert evaluate(model, task, rows=15, micro_batch=4)["train/exact_match"] == (sum(solved), len(solved))


@pytest.mark.parametrize(
    "data",
    [
        *({"perturbation": name} for name in ("none", "unigram", "swap-numbers+isolate-1", "context-3")),
        {"perturbation": "swap-numbers", "sampling": "balanced"},
        {"perturbation": "unigram", "sampling": "numbers"},
        {"task": "addition"},
        {"task": "addition", "addition": AdditionConfig(digits=4, carries=False, operation="subtraction")},
        {"task": "modular"},
        {"task": "modular", "modular": ModularConfig(n=5)},  # a full batch
    ],
    ids=lambda data: "-".join(value for value in data.values() if isinstance(value, str)),
)
def test_the_rows_that_the_ranks_build_make_up_the_global_batch(store, data):
    task = open_task(DataConfig(store=None if "task" in data else str(store), context=16, **data), rows=7, seed=3)

    def read(ranks, workers):
        readers = [partial(task.batch, share=share_of(7, rank, ranks)) for rank in range(ranks)]
        shares = [read_ahead(reader, range(5, 15), workers) for reader in readers]
        return np.concatenate([[list(vars(batch).values()) for batch in share] for share in shares], axis=2)

    expected = np.array([list(vars(task.batch(step)).values()) for step in range(5, 15)])
    assert expected.shape == (10, 3, 7, 16)
    assert all(np.array_equal(read(ranks, workers), expected) for ranks, workers in [(1, 4), (2, 1), (3, 8), (7, 0)])


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_under_isolate_1_changing_a_number_changes_no_loss_in_another_segment(store, arch):
    task = open_task(DataConfig(store=str(store), context=70, perturbation="isolate-1"), rows=2, seed=0)
    model = LanguageModel(ModelConfig(arch=arch, width=32, heads=2, state=16, init_std=0.1), 32, 70)
    tokens, labels, segments = as_tensors(task.batch(0))
    before = model.scores(tokens, labels, segments)[0]
    changed_something = False
    for time in (tokens[0] < 8).nonzero()[:, 0].tolist():
        other, other_labels = tokens.clone(), labels.clone()
        other[0, time] = (tokens[0, time] + 1) % 8
        if time and labels[0, time - 1] != IGNORE:
            other_labels[0, time - 1] = other[0, time]
        differs = model.scores(other, other_labels, segments)[0] != before
        own = ((segments == segments[0, time]) & torch.tensor([[True], [False]]))[labels != IGNORE]
        assert not differs[~own].any()
        changed_something |= bool(differs.any())
    assert changed_something


@pytest.mark.parametrize("data", [{}, {"sampling": "balanced", "perturbation": "unigram+isolate-1"}])
def test_the_unigram_loss_is_that_of_add_one_counts_of_the_labels_so_far(store, out, data, monkeypatch):
    monkeypatch.setattr("numscope.training.evaluation.CHUNK_TOKENS", 5 * 16)  # which does not divide a batch
    monkeypatch.setattr("numscope.data.text.POOL_TOKENS", 2**12)
    monkeypatch.setattr("numscope.analyses.embeddings.run_report.write_run_report", lambda *_: None)
    assert main(command(store, out, seed=3, **{f"data__{key}": value for key, value in data.items()})) == 0
    task = open_task(DataConfig(store=str(store), context=16, **data), rows=6, seed=3)
    held_out = [label for label in task.held_out(8)["held_out"].labels.flat if label != IGNORE]
    parts = {"": range(32), "_numbers": range(NUMBERS), "_other": range(NUMBERS, 32)}
    for step in (0, 6, 12):
        seen = Counter(label for at in range(step) for label in task.batch(at).labels.flat if label != IGNORE)
        for part, ids in parts.items():
            losses = [-math.log((seen[label] + 1) / (seen.total() + 32)) for label in held_out if label in ids]
            assert figures(out)[step][f"held_out/loss_unigram{part}"] == pytest.approx(np.mean(losses))


def test_a_long_run_counts_only_its_first_labels(store):
    unigram = Unigram(open_task(DataConfig(store=str(store), context=1024), rows=512, seed=0))
    unigram.losses(step=20_000)
    assert unigram.counts.sum() == MOST_COUNTED_TOKENS + 32


class RightOnEvenLabels:
    def scores(self, tokens, labels, segments):
        labels = labels[labels != IGNORE]
        return torch.zeros(len(labels)), (labels % 2 == 0) | (labels >= 1000)


@pytest.mark.parametrize("ranks", [1, 3, 50])
def test_exact_match_by_length_is_the_same_for_any_world_size(ranks):
    task = AdditionTask(AdditionConfig(digits=2), rows=8, context=20, seed=0)
    a, _, b, _, _ = task.held_out(40)["held_out"].tokens.reshape(-1, 5).T
    parts = [evaluate(RightOnEvenLabels(), task, rows=40, micro_batch=4, rank=r, ranks=ranks) for r in range(ranks)]
    assert all(list(part) == list(parts[0]) for part in parts)  # the ranks add them up by place
    for length, chosen in {1: np.maximum(a, b) < 10, 2: np.maximum(a, b) >= 10}.items():
        found = np.sum([part[f"held_out/exact_match/length{length}"] for part in parts], axis=0)
        assert found.tolist() == [((a + b)[chosen] % 2 == 0).sum(), chosen.sum()]


def test_modular_addition_is_scored_on_the_whole_of_both_splits():
    task = open_task(DataConfig(task="modular"), rows=1, seed=0)
    metrics = evaluate(RightOnEvenLabels(), task, rows=1, micro_batch=500)
    is_even = np.indices((59, 59)).sum(0) % 59 % 2 == 0
    for name, split in {"held_out": task.is_held_out, "train": ~task.is_held_out}.items():
        assert metrics[f"{name}/exact_match"] == (is_even[split].sum(), split.sum())
