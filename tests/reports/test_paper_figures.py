"""Figures of probes and comparisons. Those of each analysis are checked in its own tests."""

import pytest

import numscope
from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.report import comparison_result
from numscope.analyses.embeddings import Options
from numscope.analyses.embeddings.measuring import probe_sources
from numscope.analyses.embeddings.report import embeddings_result
from numscope.experiment.discovery import find_runs
from numscope.models.config import FAMILIES, family
from numscope.reports.style import ARCHITECTURE_COLOURS, line_styles, to_bytes
from numscope.sources.loading import open_sources
from numscope.sources.options import SourceOptions
from support.figures import assert_pictures_ready_for_a_paper, assert_ready_for_a_paper
from support.planted_runs import planted, write_run, write_sweep

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Three architectures at two learning rates, with two seeds each."""
    folder, runs = tmp_path_factory.mktemp("sweep"), {}
    for arch, strength in {"lstm": 0.1, "gdn": 0.7, "transformer": 1.5}.items():
        for rate in (0.001, 0.01):
            for seed in (0, 1):
                name, values = f"{arch}_lr{rate}_seed{seed}", {"model.arch": arch, "optim.lr": rate, "seed": seed}
                write_run(folder / "runs" / name, values | {"data.task": "addition"}, strength=strength)
                runs[name] = values
    write_sweep(folder, ["model.arch", "optim.lr", "seed"], runs)
    return folder


@pytest.fixture(scope="module")
def comparison_figures(sweep):
    files = comparison_result(compare_runs(find_runs([sweep]))).page().files
    return {name: file for name, file in files.items() if not isinstance(file, str)}


@pytest.mark.parametrize("name", ["table", "structure", "course", "accuracy", "loss"])
def test_a_comparisons_figure_is_ready_for_a_paper(comparison_figures, name):
    assert_ready_for_a_paper(comparison_figures[name])


@pytest.mark.parametrize(("runs", "every_step", "pictures"), [(1, True, 6), (5, False, 3)])
def test_a_probes_figures_are_ready_for_a_paper(sweep, tmp_path, runs, every_step, pictures):
    sources = open_sources([str(run) for run in sorted(sweep.glob("runs/*seed0"))[-runs:]], SourceOptions())
    probed = probe_sources(sources, Options(every_step=every_step, shuffles=39))
    page = embeddings_result(probed).page()
    assert_pictures_ready_for_a_paper(page.sections, pictures)
    if runs > 1:
        assert_ready_for_a_paper(embeddings_result(probed).files()["table"])


def test_a_legend_has_no_config_key_and_an_architecture_keeps_its_colour(comparison_figures):
    (legend,) = comparison_figures["course"].legends
    lines = {text.get_text(): line for text, line in zip(legend.get_texts(), legend.legend_handles, strict=True)}
    slow, fast = (lines[f"Gated DeltaNet, learning rate {rate}"] for rate in (0.001, 0.01))
    assert slow.get_color() == fast.get_color() == ARCHITECTURE_COLOURS["Gated DeltaNet"]
    assert slow.get_linestyle() != fast.get_linestyle()
    assert comparison_figures["structure"].axes[0].lines[0].get_color() == ARCHITECTURE_COLOURS["LSTM"]


def test_every_architecture_has_a_colour_of_its_own_and_no_two_lines_look_alike():
    names = [*FAMILIES.values(), *(family("pair-attention", rate) for rate in (0.0, 1.0))]
    assert len({ARCHITECTURE_COLOURS[name] for name in names}) == len(names)
    for lines in (["LSTM"] * 12, ["LSTM", "Mamba-2"] * 8, ["mine", "yours", "theirs", "ours", "his", ""]):
        assert len(set(line_styles(lines))) == len(lines)


def test_a_pdf_embeds_truetype_fonts_even_when_the_user_saves_it(tmp_path):
    figure = numscope.probe(planted(3, n=40), periods=[5]).figure()
    figure.savefig(tmp_path / "mine.pdf")
    for pdf in (to_bytes(figure, "pdf"), (tmp_path / "mine.pdf").read_bytes()):
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
