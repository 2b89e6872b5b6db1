"""The summary picture, its table in the terminal, and the same comparison in Python."""

import json
import shutil

import numpy as np
import pytest

import numscope
from numscope.__main__ import main
from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.figures import summary_picture
from numscope.analyses.comparison.planted import hints_of
from numscope.analyses.comparison.tables import kappa_sheet
from numscope.data.controls import Perturbation
from numscope.data.planted import CHANNELS, CUES, WORDS, plant
from numscope.errors import UserError
from numscope.experiment.discovery import find_runs
from numscope.experiment.run import Run
from numscope.reports.sheets import print_sheet
from numscope.reports.style import svg
from numscope.reports.summary import STRIPES, stripes
from support.figures import assert_ready_for_a_paper, skip_rendering
from support.planted_runs import planted as planted_table
from support.planted_runs import write_baseline, write_run, write_sweep

WORD = {"planted": {"channels": ["word"], "frequencies": "peaked"}}
CONTROLS = [
    "context-64",
    "context-8",
    "context-4",
    "context-2",
    "isolate-8",
    "isolate-2",
    "isolate-1",
    "swap-numbers",
    "unigram",
]
ARCHITECTURES = {"transformer": "Transformer", "gdn": "Gated DeltaNet", "mamba2": "Mamba-2", "lstm": "LSTM"}
OPTIMIZERS = {"muon": "Muon", "adamw": "AdamW"}
THREE_DIGITS = {"data.task": "addition", "data.addition.digits": 3, "data.addition.sampling": "bounded-sum"}
DEEP = {"model.arch": "lstm", "optim.name": "adamw", "model.depth": 12, "optim.lr": 0.001}
UNTIED = {"model.tie_embeddings": False}
STUDY = {
    **{f"9-digit addition, {name}": {"data.task": "addition", "optim.name": key} for key, name in OPTIMIZERS.items()},
    **{f"3-digit addition, {name}": THREE_DIGITS | {"optim.name": key} for key, name in OPTIMIZERS.items()},
    **{control: {"data.perturbation": control} for control in CONTROLS},
    **{
        f"{model}, {name}" + ", depth 2" * (arch + key == "lstmadamw"): {"model.arch": arch, "optim.name": key}
        for arch, model in ARCHITECTURES.items()
        for key, name in OPTIMIZERS.items()
    },
    "LSTM, AdamW, depth 12": DEEP,
}
BASELINES = {"ppmi": "PPMI", "word2vec": "word2vec", "frequency": "token frequency"}


def write_study(folder, lines, seeds=1, info=None):
    """Return the comparison of a sweep of these lines. `info` is that of its runs on text."""
    runs = {f"{i}_seed{seed}": each | {"seed": seed} for i, each in enumerate(lines) for seed in range(seeds)}
    for name, values in runs.items():
        write_run(folder / "runs" / name, values, info=None if "data.task" in values else info, strength=0.7)
    write_sweep(folder, ["line", "seed"], runs)
    return compare_runs(find_runs([folder]))


def texts_by_row(figure):
    """Return the picture's texts from left to right, by the first of each row."""
    rows = {}
    for text in sorted(figure.axes[0].texts, key=lambda text: text.get_position()[0]):
        rows.setdefault(round(text.get_position()[1], 3), []).append(text.get_text())
    return {first.removesuffix(" (undecided)"): rest for first, *rest in map(rows.get, sorted(rows))}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for method in BASELINES:
        write_baseline(folder / "runs" / method, method, planted_table(0.7))
    return write_study(folder, STUDY.values(), seeds=2)


def test_the_papers_study_stands_in_groups_under_short_names(study):
    found = {group.title: {each.title for each in own} for group, own in study.groups.items()}
    assert list(found) == ["Architectures", "Controls", "Baselines", "Addition"]
    assert found["Controls"] == set(CONTROLS) and found["Baselines"] == set(BASELINES.values())
    assert set.union(*found.values()) == {*STUDY, *BASELINES.values()} and len(study.conditions) == 25


@pytest.mark.parametrize(
    "named",
    [
        {"tied head": {}, "untied head": UNTIED},
        {"depth 2": {}, "depth 4": {"model.depth": 4}, "depth 4, untied head": {"model.depth": 4} | UNTIED},
        {"gradient clip 1": {}, "no gradient clip": {"optim.clip": None}},
        {
            "1 head, sequential sampling": {"model.heads": 1},
            "4 heads, balanced sampling": {"data.sampling": "balanced"},
        },
        # A size that would pass for the effect of an architecture is named, although the names differ without it.
        {"Transformer": {}, "Mamba-2": {"model.arch": "mamba2"}, "LSTM, depth 12": DEEP | {"optim.name": "muon"}},
    ],
)
def test_a_lines_name_reads_as_in_a_paper(tmp_path, named):
    assert [condition.title for condition in write_study(tmp_path, named.values()).conditions] == list(named)


def test_a_row_has_the_logged_kappas_with_their_spread_and_then_the_papers(study):
    runs = next(each.runs for each in study.conditions if each.title == "swap-numbers")
    kappas = [[run.rows[-1][f"probe/kappa/mod{period}"] for run in runs] for period in (2, 5, 10)]
    ours = [text for own in kappas for text in (str(round(np.mean(own))), f"±{round(np.std(own, ddof=1))}")]
    rows = texts_by_row(summary_picture(study))
    assert rows["swap-numbers"] == [*ours, "71", "23", "29"]
    assert rows["3-digit addition, Muon"][-1] == "-14 to 6" and len(rows["LSTM, Muon"]) == len(ours)
    assert rows["Controls"] == ["Transformer, Muon, on text"]


@pytest.mark.slow
def test_twenty_five_rows_fit_a_papers_page_and_a_small_file(study):
    figure = summary_picture(study)
    assert_ready_for_a_paper(figure)
    assert figure.get_figheight() < 7 and len(svg(figure).encode()) < 150_000


def test_the_terminal_has_one_line_for_each_condition_and_says_each_note_once(study, capsys):
    print_sheet(sheet := kappa_sheet(study))
    table, _, notes = capsys.readouterr().out.partition("\n\n")
    lines = table.rpartition("─\n")[2].splitlines()
    assert max(map(len, [*lines, *notes.splitlines()])) <= 100
    assert [line.strip().split("  ")[0] for line in lines if line.startswith(" ")] == [
        each.title for own in study.groups.values() for each in own
    ]
    assert len(lines) == 25 + 4 and len(set(sheet.notes)) == len(sheet.notes)


def test_text_and_addition_in_one_sweep_are_not_expected_to_match(tmp_path):
    lines = {"text": {}, "gdn": {"model.arch": "gdn"}, "sums": {"data.task": "addition"}}
    write_sweep(tmp_path, ["line"], lines)
    for name, width in {"text": 32, "gdn": 48, "sums": 64}.items():
        write_run(tmp_path / "runs" / name, lines[name] | {"model.width": width, "train.batch": 8 + (name == "sums")})
    assert [(each.what, each.runs) for each in compare_runs(find_runs([tmp_path])).differences] == [
        ("model.width", {"32": ["text"], "48": ["gdn"]})
    ]


def test_the_only_model_on_the_original_text_stands_among_its_controls(tmp_path):
    comparison = write_study(tmp_path, [{}, {"data.perturbation": "unigram"}])
    ((group, conditions),) = comparison.groups.items()
    assert (group.title, [each.title for each in conditions]) == ("Controls", ["original", "unigram"])


@pytest.mark.parametrize("n", [40, 333, 1000])
def test_a_spike_is_drawn_at_its_frequency_and_at_its_height(n):
    spectrum = np.ones(n // 2)
    spectrum[round(n / 5) - 1] = 7
    drawn = stripes(spectrum, n)
    frequencies = np.arange(1, STRIPES + 1) / (2 * STRIPES)
    assert set(drawn) == {1, 7} and frequencies[drawn == 7].mean() == pytest.approx(1 / 5, abs=0.003)


def test_a_ramp_has_no_stripe_and_an_exact_period_only_its_own():
    n = np.arange(1000)
    ramp, parity = (stripes(np.abs(np.fft.rfft(table))[1:], 1000) for table in (n, n % 2))
    assert ramp.max() < 1.01 and np.flatnonzero(parity > 1).tolist() == [STRIPES - 1]


def test_a_strip_does_not_depend_on_the_scale_of_the_embeddings(tmp_path):
    for name, table in {"a": planted_table(1), "b": 1024 * planted_table(1), "c": planted_table(0)}.items():
        write_baseline(tmp_path / name, name, table)
    small, large, noise, _ = (each.get_array() for each in numscope.report(tmp_path).figures()["table"].axes[0].images)
    assert (small == large).all() and small.min() < noise.min()


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, CHANNELS),
        # The controls of the table that was measured in docs/results/text.md.
        ({"data.perturbation": "swap-numbers"}, ("number",)),
        ({"data.perturbation": "isolate-1"}, ("word", "far")),
        ({"data.perturbation": "context-8"}, ("word", "number")),
        ({"data.perturbation": "unigram"}, ()),
        ({"data.perturbation": "swap-numbers+isolate-1"}, ()),
        ({"data.context": 7}, ("word", "number")),
        ({"data.context": 7, "data.perturbation": "context-64"}, ("word", "number")),
        ({"data.context": 8}, CHANNELS),
        ({"data.perturbation": "a-plugins"}, None),
        ({"data.sampling": "balanced"}, None),
        ({"init.embeddings": "given.npy"}, None),
    ],
)
def test_the_known_answer_follows_from_the_channels_and_the_control(tmp_path, settings, kept):
    hints = hints_of(Run.read(write_run(tmp_path / "run", settings, info={"planted": {"channels": CHANNELS}}).path))
    assert (hints and hints.kept) == kept


@pytest.mark.parametrize("control", ["isolate-1", "isolate-2", "context-2", "context-8", "context-9"])
def test_a_hint_is_kept_if_the_real_control_leaves_it_in_a_segment_with_its_number(tmp_path, control):
    store = plant(tmp_path / "store", numbers=40, documents=400)
    rows = np.array(store.train.tokens[: 129 * 50], dtype=np.int64).reshape(50, 129)
    segments = Perturbation.parse(control).cut(rows, rows < 40).segments
    is_number, kinds = rows[:, :-1] < 40, np.digitize(rows[:, :-1], 40 + np.cumsum([0, len(WORDS), len(CUES)]))
    seen = [
        channel
        for channel, kind, distance in (("word", 1, 1), ("number", 0, 1), ("far", 2, 8))
        if (
            (kinds[:, :-distance] == kind)
            & is_number[:, distance:]
            & (segments[:, :-distance] == segments[:, distance:])
        ).any()
    ]
    run = write_run(tmp_path / "run", {"data.perturbation": control}, info={"planted": store.manifest["planted"]})
    assert list(hints_of(Run.read(run.path)).kept) == seen


def test_synthetic_text_is_called_so_and_has_its_known_answer_and_not_the_papers(tmp_path, capsys, monkeypatch):
    skip_rendering(monkeypatch)
    lines = [{}, {"data.perturbation": "unigram"}, {"data.task": "addition"}]
    rows = texts_by_row(summary_picture(write_study(tmp_path, lines, info=WORD)))
    assert (rows["original"][3:], rows["unigram"][3:]) == (["hint kept"], ["hint removed"])
    assert rows["Controls"][0].endswith("on synthetic text") and rows["Addition"][-1].startswith("The paper's")
    assert main(["report", str(tmp_path)]) == 0
    for text in (" ".join(capsys.readouterr().out.split()), (tmp_path / "report/report.html").read_text("utf-8")):
        assert text.count("The text is synthetic") == 1 and "the word beside it" in text
        assert "hint removed" in text and "85.4" not in text and "FineWeb" not in text


def test_python_gets_what_the_command_gives_and_writes_nothing(tmp_path, capsys, monkeypatch):
    skip_rendering(monkeypatch)
    write_study(tmp_path, [{}, {"model.arch": "gdn"}], seeds=2)
    shutil.rmtree(tmp_path / "runs/1_seed1")
    result, sweep = numscope.report(str(tmp_path)), numscope.open_sweep(tmp_path)
    assert not (tmp_path / "report").exists() and "Missing: 1_seed1" in capsys.readouterr().err
    kappas = [sweep.runs[f"0_seed{seed}"].rows[-1]["probe/kappa/mod10"] for seed in range(2)]
    frame = result.to_frame()
    assert list(frame.seeds) == [2, 1] and frame.loc["Transformer", "probe/kappa/mod10"] == np.mean(kappas)
    assert numscope.report(sweep).to_dict() == numscope.report([tmp_path]).to_dict() == result.to_dict()

    assert main(["report", str(tmp_path), "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    files = document.pop("files")
    assert result.to_dict() == document
    assert [str(tmp_path / f"report/{name}.pdf") for name in result.figures()] == [f for f in files if "pdf" in f[-3:]]
    with pytest.raises(UserError, match="nothing to report"):
        numscope.report([])
