"""Similarity through `numscope.similarity`, `probe` and `report`: which pairs count, and what is shown."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import numscope
from numscope.__main__ import main
from numscope.analyses import similarity
from numscope.errors import UserError
from support.figures import assert_ready_for_a_paper, skip_rendering
from support.planted_runs import ODD_NAMES, planted, write_baseline, write_run
from support.pretrained import table, write_model


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_rendering(monkeypatch)


def run(name, seed, settings=None, **options):
    """The runs of one seed begin with the same noise, and keep it."""
    return write_run(Path(name), {"seed": seed, **(settings or {})}, **options).path


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["similarity"]


def test_a_probe_of_several_sources_gives_what_python_does_over_the_numbers_that_all_have(capsys):
    np.save("wide.npy", planted(3, seed=5, n=80, dim=30))
    sources = [run("a", 0), "wide.npy", run("b", 1, strength=0)]
    found = printed(capsys, "probe", *sources, "--periods", "10", "--out", "out")
    assert found == numscope.similarity(sources).to_dict()
    assert (found["names"], found["numbers"]) == (["a", "wide.npy", "b"], 60)
    assert found["cka_periodic"][0][1] > 0.5 > 0.1 > found["cka_periodic"][0][2]
    with Path("out/similarity.csv").open() as file:
        assert float(next(csv.DictReader(file))["cka_periodic"]) == found["cka_periodic"][0][1]
    assert Path("out/similarity.pdf").exists() and Path("out/similarity-training.pdf").exists()


def test_whatever_began_with_the_same_embeddings_is_marked_and_has_no_p():
    first = run("first", 0)
    branch = {"step": 50, "checksum": "c", "lineage": "l", "changes": {}, "kappa": None, "root_seed": 0}
    np.save("copy.npy", numscope.open_run(first).embeddings())
    from_copy = run("from-copy", 6, {"init.embeddings": "gone.npy"})
    shutil.copy("copy.npy", from_copy / "embeddings" / "step-0.npy")
    related = [
        run("same-seed", 0, {"model.arch": "gdn"}),
        run("branch", 2, {"init.run": "gone"}, info={"branch": branch}),
        run("heir", 3, {"init.embeddings": str(first.absolute())}),
        run("heirs-heir", 4, {"init.embeddings": str(Path("heir/embeddings/step-50.npy").absolute())}),
        from_copy,
        first / "embeddings" / "step-50.npy",
    ]
    baseline = write_baseline(Path("ppmi"), "ppmi", planted(3, seed=9)).path  # whose seed is 0 too
    found = numscope.similarity([first, *related, run("other", 1), baseline, planted(3, seed=8)])
    assert found.shared_seed[0].tolist() == [True] * 7 + [False] * 3
    assert np.array_equal(np.isnan(found.p), found.shared_seed)


def test_two_models_in_a_folder_whose_name_has_an_at_sign_are_not_taken_for_revisions_of_one():
    (home := Path("ada@college.edu").absolute()).mkdir()
    first, second = (write_model(home / f"model-{seed}", {"wte.weight": table(seed)}) for seed in (0, 1))
    assert numscope.similarity([first, second, first]).shared_seed[0].tolist() == [True, False, True]


def test_a_source_with_few_numbers_is_left_out_and_does_not_shorten_the_others():
    found = numscope.similarity({"a": planted(3, 0, 200), "few": planted(3, 1, 20), "b": planted(3, 2, 150)})
    assert (found.names, found.numbers) == (["a", "b"], 150)
    assert "few" in found.notes[0]


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ("run", {}, "in a list"),
        ([planted(1)], {}, "takes two"),
        ([planted(1), planted(1) * np.nan], {}, "array 1: .*NaN"),
        ([planted(1), np.ones((20_000, 2))], {}, "whole vocabulary"),
        ([planted(1), planted(2)], {"periods": [2]}, "no option 'periods'"),
    ],
)
def test_a_mistake_is_named(sources, options, message):
    with pytest.raises(UserError, match=message):
        numscope.similarity(sources, **options)


def test_the_tree_puts_alike_lines_side_by_side():
    def code(period, seed):
        random = np.random.default_rng(seed)
        return random.normal(size=(period, 12))[np.arange(84) % period] + random.normal(size=(84, 12))

    found = numscope.similarity(
        {f"{period} {seed}": code(period, 10 * period + seed) for seed in (0, 1) for period in (3, 7, 4)}
    )
    names = [found.names[index] for index in found.order]
    assert [name[0] for name in names[::2]] == [name[0] for name in names[1::2]]
    assert [label.get_text()[3:] for label in found.figure().axes[0].get_yticklabels()] == names


@pytest.mark.parametrize("count", [2, 8, pytest.param(similarity.MOST_CONDITIONS, marks=pytest.mark.slow)])
def test_the_matrix_is_ready_for_a_paper(count):
    names = [*ODD_NAMES, *(f"9-digit addition, Gated DeltaNet, Muon, rate {index}" for index in range(count))][:count]
    tables = {name: planted(index % 3, index, n=30) for index, name in enumerate(names)}
    assert_ready_for_a_paper(numscope.similarity(tables).figure())


def test_similarity_rises_with_the_tokens_and_survives_a_damaged_step():
    sources = [run("a", 0), run("b", 1)]
    Path("b/embeddings/step-50.npy").write_bytes(b"cut")
    found = numscope.similarity(sources)
    of_a, of_b = ([row for row in found.to_dict()["training"] if row["name"] == name] for name in "ab")
    assert [row["tokens"] for row in of_a] == [0, 204_800, 409_600] and [row["step"] for row in of_b] == [0, 100]
    assert abs(of_a[0]["cka_periodic"]) < 0.1 < of_a[1]["cka_periodic"]
    assert of_a[2]["cka_periodic"] == pytest.approx(found.cka_periodic[0, 1])
    assert_ready_for_a_paper(found.figures()["similarity-training"])


def test_a_report_compares_conditions_on_different_seeds_between_a_ceiling_and_a_floor(capsys):
    runs = {
        (arch, seed): run(f"runs/{arch}{seed}", seed, {"model.arch": arch}, strength=strength)
        for arch, strength in (("gdn", 3), ("lstm", 0), ("mamba2", 3))
        for seed in ((0, 1) if arch != "mamba2" else (0,))
    }
    run("runs/unfinished", 2, reached=50, state="stopped")
    write_baseline(Path("runs/frequency"), "frequency", planted(0, seed=7, dim=1))
    np.save("pretrained.npy", planted(3, seed=8))
    found = printed(capsys, "report", "runs", "--beside", "pretrained.npy")
    line = {name.split(",")[0]: index for index, name in enumerate(found["names"])}
    assert line.keys() == {"token frequency", "Gated DeltaNet", "LSTM", "Mamba-2", "pretrained.npy"}
    gdn, lstm, mamba = line["Gated DeltaNet"], line["LSTM"], line["Mamba-2"]

    def alike(first, second):
        return numscope.similarity([runs[first], runs[second]]).cka_periodic[0, 1]

    periodic = found["cka_periodic"]
    assert alike(("gdn", 0), ("mamba2", 0)) == pytest.approx(1)  # which must not count
    assert periodic[gdn][mamba] == pytest.approx(alike(("gdn", 1), ("mamba2", 0)))
    assert periodic[gdn][lstm] == pytest.approx((alike(("gdn", 0), ("lstm", 1)) + alike(("gdn", 1), ("lstm", 0))) / 2)
    assert found["ceiling"][gdn] == periodic[gdn][gdn] == pytest.approx(alike(("gdn", 0), ("gdn", 1)))
    assert found["ceiling"][mamba] is None and found["p"][gdn][mamba] < 0.05 < found["p"][gdn][lstm]
    assert found["floor"][gdn] == periodic[gdn][line["token frequency"]]
    assert {row["against"] for row in found["training"] if row["name"] == found["names"][gdn]} >= {found["names"][gdn]}
    assert Path("runs/report/similarity.pdf").exists()


def test_the_nearest_line_is_the_most_alike_even_if_it_shares_the_seed():
    np.save("noise.npy", planted(0, seed=5))
    found = numscope.similarity([run("a", 0), run("b", 0, {"model.arch": "gdn"}), "noise.npy"])
    sheet, places = found.sheet(), [found.order.index(line) for line in (0, 1)]
    assert sheet.lines[places[0]].cells[sheet.header.index("nearest")] == f"{places[1] + 1}†"


def test_a_report_on_one_seed_marks_the_pair_and_one_over_the_limit_says_so(monkeypatch):
    runs = [run(arch, 0, {"model.arch": arch}) for arch in ("gdn", "lstm")]
    found = numscope.report(runs).to_dict()["similarity"]
    assert found["shared_seed"][0][1] and found["p"][0][1] is None
    monkeypatch.setattr(similarity, "MOST_CONDITIONS", 1)
    assert main(["report", *map(str, runs), "--out", "out"]) == 0
    assert "at most 1 conditions, and this has 2" in Path("out/report.html").read_text(encoding="utf-8")
    assert not Path("out/similarity.csv").exists()
