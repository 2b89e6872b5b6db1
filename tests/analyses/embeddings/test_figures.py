import numpy as np
import pytest

from numscope.analyses.embeddings.figures import PlotData, structure_figure
from numscope.core.formatting import count, fixed, significant
from numscope.probes import probe_embeddings
from numscope.reports.curves import Curve, Panel, curves_figure
from numscope.reports.style import LineStyle, svg

pytestmark = pytest.mark.filterwarnings("error")


def spectrum_axes(rows, period):
    return structure_figure([PlotData.of(probe_embeddings(rows, periods=[period]))]).axes[0]


def test_the_spectrum_figure_peaks_at_the_planted_frequency():
    wave = np.cos(2 * np.pi * np.arange(100) / 5)[:, None] + np.random.default_rng(0).normal(size=(100, 4))
    frequencies, heights = spectrum_axes(wave, 5).lines[0].get_data()
    assert frequencies[np.argmax(heights)] == pytest.approx(1 / 5)
    assert np.median(heights) == pytest.approx(1)


def test_a_steep_trend_is_cut_off_with_its_height_said():
    rows = np.random.default_rng(0).normal(size=(200, 4)) + 50 * np.cos(np.arange(200) * np.pi / 100)[:, None]
    axes = spectrum_axes(rows, 2)
    assert axes.get_ylim()[1] < 10
    assert [text.get_text() for text in axes.texts] == [f"← up to {max(axes.lines[0].get_ydata()):.0f}"]


def test_degenerate_tables_are_drawn_without_a_warning():
    tables = (np.ones((40, 2)), np.eye(10)[np.arange(40) % 10], np.arange(20)[:, None])
    plots = [PlotData.of(probe_embeddings(table, periods=[10]), "数字") for table in tables]
    picture = svg(structure_figure([*plots, PlotData("lost")]))
    assert picture.count(">undefined<") == 3
    assert "数字" in picture


def test_a_curve_is_the_mean_at_the_steps_that_every_seed_logged():
    often = [{"step": step, "tokens": 10 * step, "loss": 1.0} for step in range(5)]
    seldom = [{"step": step, "tokens": 10 * step, "loss": 3.0 + step} for step in (0, 2, 4)]
    figure = curves_figure([Panel("loss", [Curve("both", LineStyle(), "loss", [often, seldom])])])
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[0, 2], [20, 3], [40, 4]]
    assert curves_figure([Panel("other", [Curve("both", LineStyle(), "other", [often])])]) is None


def test_figures_are_rounded_for_reading():
    assert [fixed(-0.04), fixed(None), fixed(7.1e9)] == ["0.0", "–", "7.1e9"]
    assert [significant(value) for value in (0.0123456, 35.888, 8569.2, 3e-7)] == ["0.0123", "35.9", "8569", "3.0e-7"]
    assert [count(value) for value in (0, 999, 999_999, 10**10)] == ["0", "999", "1M", "10B"]
