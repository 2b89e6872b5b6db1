"""The figure of κ against tokens and parameters, from planted runs."""

import statistics

import pytest

from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.figures import scaling_figure
from numscope.analyses.comparison.report import comparison_result
from numscope.experiment.config import flatten
from numscope.experiment.discovery import find_runs
from numscope.sweeps.sweep import SweepSpec
from support.figures import assert_ready_for_a_paper
from support.planted_runs import planted, write_baseline, write_run

ADDITION = {"data.task": "addition", "data.addition.digits": 3, "data.addition.sampling": "bounded-sum"}
SECTIONS = ("model.", "data.", "optim.", "train.batch", "log.held_out_rows")


def write_sized(folder, name, tokens, parameters, settings=None, **options):
    info = {"tokens": tokens, "parameters": {"total": parameters, "non_embedding": parameters // 2}}
    sized = {"model.width": parameters // 10**5 * 8, "train.batch": tokens // 10**6}
    return write_run(folder / name, sized | (settings or {}), info=info, **options)


def compared(folder):
    return compare_runs(find_runs([folder]))


def marks(axes, hollow=False):
    """The points of each line that has markers."""
    lines = [line for line in axes.lines if line.get_marker() != "None"]
    return [line.get_xydata().tolist() for line in lines if (line.get_markerfacecolor() == "none") == hollow]


def test_a_ladder_is_drawn_in_order_beside_the_published_point(tmp_path):
    kappas = {}
    for name, tokens, parameters, strength in (("a-large", 10**9, 5 * 10**7, 3.0), ("b-small", 10**7, 10**6, 0.0)):
        runs = [
            write_sized(tmp_path, f"{name}{seed}", tokens, parameters, {"seed": seed}, strength=strength)
            for seed in (0, 1)
        ]
        kappas[name] = pytest.approx(statistics.fmean(run.rows[-1]["probe/kappa/mod10"] for run in runs))
    write_sized(tmp_path, "stopped", 10**8, 10**7, reached=50, state="stopped")
    write_baseline(tmp_path / "ppmi", "ppmi", planted(0))

    figure = scaling_figure(compared(tmp_path))
    by_tokens, by_parameters = (axes for axes in figure.axes if axes.get_title("left") == "κ mod 10, %")
    assert marks(by_tokens) == [[[10**7, kappas["b-small"]], [10**9, kappas["a-large"]]]]
    assert marks(by_parameters) == [[[10**6, kappas["b-small"]], [5 * 10**7, kappas["a-large"]]]]
    assert marks(by_tokens, hollow=True) == [[[10**10, 85.4]]]
    assert marks(by_parameters, hollow=True) == [[[3 * 10**8, 85.4]]]


def test_a_ladder_has_the_published_point_if_any_of_its_rungs_is_the_papers(tmp_path):
    for depth in (1, 12):
        lstm = {"model.arch": "lstm", "optim.name": "adamw", "model.depth": depth}
        write_sized(tmp_path, f"depth{depth}", 10**7, depth * 10**6, lstm, strength=0)
    assert marks(scaling_figure(compared(tmp_path)).axes[2], hollow=True) == [[[10**10, 2.0]]]


@pytest.mark.slow
def test_the_report_has_the_figure_ready_for_a_paper(tmp_path):
    for name, tokens in (("short", 10**7), ("long", 3 * 10**7)):
        write_sized(tmp_path, name, tokens, 10**6, strength=0)
    page = comparison_result(compared(tmp_path)).page()
    assert page.files["scaling"] in [section.picture for section in page.sections]
    assert_ready_for_a_paper(page.files["scaling"])


def test_matched_architectures_and_different_tasks_are_no_ladder(tmp_path):
    write_sized(tmp_path, "transformer", 10**7, 1_000_000, strength=0)
    write_sized(tmp_path, "lstm", 10**7, 1_005_000, {"model.arch": "lstm"}, strength=0)
    write_sized(tmp_path, "addition", 10**8, 2_000_000, ADDITION, strength=0)
    assert scaling_figure(compared(tmp_path)) is None


def test_a_longer_and_a_wider_run_are_not_joined_and_a_published_range_shows_both_ends(tmp_path):
    for name, tokens, parameters in (("usual", 10**7, 10**6), ("wide", 10**7, 4 * 10**6), ("long", 3 * 10**7, 10**6)):
        write_sized(tmp_path, name, tokens, parameters, ADDITION, strength=0)
    figure = scaling_figure(compared(tmp_path))
    assert [len(line) for line in marks(figure.axes[0])] == [1, 1, 1]
    assert marks(figure.axes[0], hollow=True) == [[[3 * 10**9, -14], [3 * 10**9, 6]]]
    assert [text.get_text() for text in figure.legends[0].get_texts()][:3] == ["usual", "wide", "long"]


@pytest.mark.parametrize(
    "other", [{"optim.lr": 0.0001}, {"optim.weight_decay": 0.0}, {"data.sampling": "balanced"}, {"data.context": 8}]
)
def test_a_line_joins_the_sizes_of_one_recipe_only(tmp_path, other):
    for name, tokens, settings in (("short", 10**7, {}), ("long", 2 * 10**7, {}), ("other", 4 * 10**7, other)):
        write_sized(tmp_path, name, tokens, 10**6, settings, strength=0)
    figure = scaling_figure(compared(tmp_path))
    assert [[x for x, _ in line] for line in marks(figure.axes[0])] == [[10**7, 2 * 10**7], [4 * 10**7]]
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["short to long", "other"]


def test_the_bundled_sizes_that_follow_the_rule_are_one_recipe(tmp_path):
    for size, run in enumerate(SweepSpec.read("sweeps/scaling", tmp_path).runs, start=6):
        own = {key: value for key, value in flatten(run.config.to_dict()).items() if key.startswith(SECTIONS)}
        write_sized(tmp_path, f"size{size}", 10 ** (size + 1), 10**size, own, strength=0)
    assert [len(line) for line in marks(scaling_figure(compared(tmp_path)).axes[0])] == [1, 3]
