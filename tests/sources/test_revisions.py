"""`--revisions`: a model's branches on the hub, and a Trainer's checkpoint folders."""

import csv
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

import numscope
from numscope.__main__ import main
from numscope.analyses.embeddings import Options, measuring
from numscope.analyses.embeddings.report import same_axes_sections
from numscope.errors import NumscopeError, UserError
from numscope.probes import probe_embeddings
from numscope.sources.loading import open_sources
from numscope.sources.locations import locate
from numscope.sources.options import SourceOptions
from numscope.sources.revisions import revisions_of
from support.figures import assert_ready_for_a_paper, skip_rendering
from support.hub import REPO, serving
from support.planted_runs import write_run
from support.pretrained import BARE, table, tokenizer_of, write_model

QUICK = {"periods": 5, "shuffles": 39}


def planted(seed, strength, width=8):
    """Noise, with n mod 5 in the numbers' rows."""
    rows = table(seed, width=width)
    rows[BARE] += strength * np.eye(width, dtype=np.float32)[np.arange(len(BARE)) % 5]
    return rows


TABLES = {0: planted(0, 0), 20: planted(1, 0), 1000: planted(2, 9)}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    with serving(monkeypatch, tmp_path / "cache") as hub:
        for step in (1000, 0, 20):
            hub.branches[f"step{step}"] = hub.commit(pickled_in_two_shards(TABLES[step]))
        yield hub


def pickled_in_two_shards(embedding):
    torch.save({"wte.weight": torch.from_numpy(embedding)}, shard := io.BytesIO())
    index = {"weight_map": {"h.0.weight": "blocks.bin", "wte.weight": "table.bin"}}
    texts = {"pytorch_model.bin.index.json": json.dumps(index), "tokenizer.json": tokenizer_of().to_str()}
    return {name: text.encode() for name, text in texts.items()} | {"table.bin": shard.getvalue(), "blocks.bin": b"-"}


def write_trainer_folder(tokens_a_step=0):
    """The tokenizer lies only beside the checkpoints."""
    Path("out").mkdir()
    tokenizer_of().save("out/tokenizer.json")
    for step, rows in TABLES.items():
        folder = write_model(Path(f"out/checkpoint-{step + 5}"), {"wte.weight": rows})
        (folder / "tokenizer.json").unlink()
        (folder / "trainer_state.json").write_text(json.dumps({"num_input_tokens_seen": (step + 5) * tokens_a_step}))


def places(*words, model=REPO):
    found = revisions_of(locate(model), SourceOptions(revisions=words))
    return [(each.name, each.step, each.tokens) for each in found]


def test_a_period_is_found_from_the_revision_that_has_it_and_each_commit_is_recorded(hub, capsys, monkeypatch):
    skip_rendering(monkeypatch)
    assert main(["probe", REPO, "--revisions=all", "--periods=5", "--shuffles=39", "--json", "--out=found"]) == 0
    document = json.loads(capsys.readouterr().out)
    for state, (step, rows) in zip(document["steps"], TABLES.items(), strict=True):
        name = f"step{step}"
        assert (state["revision"], state["step"], state["commit"]) == (name, step, hub.branches[name])
        assert state["periods"] == probe_embeddings(rows[BARE], periods=[5], shuffles=39).to_dict()["periods"]
    assert [state["periods"]["5"]["verdict"] for state in document["steps"]] == ["neither", "neither", "both"]
    assert document["periods"] == document["steps"][-1]["periods"]
    commits = [hub.branches[f"step{step}"] for step in TABLES]
    assert [row["commit"] for row in csv.DictReader(Path("found/periods.csv").read_text().splitlines())] == commits
    assert all(commit in Path("found/report.html").read_text(encoding="utf-8") for commit in commits)
    assert Path("found/training.pdf").exists()


def test_only_the_tables_shard_is_downloaded_and_none_is_kept(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    numscope.probe(REPO, revisions="step0,step20", **QUICK)
    shards = [
        request.rpartition("/")[2] for request in hub.requests if request.startswith("GET") and ".bin" in request[-4:]
    ]
    assert shards == ["table.bin"] * 2
    assert not list(tmp_path.rglob("*.bin"))


def test_a_command_that_failed_downloads_and_probes_only_what_is_left(hub, monkeypatch):
    hub.faults = [(f"GET .*{hub.branches['step20']}/table.bin", 503)]
    with pytest.raises(NumscopeError, match="resume"):
        numscope.probe(REPO, revisions="all", **QUICK)
    hub.requests.clear()
    probed = []
    monkeypatch.setattr(
        measuring, "probe_embeddings", lambda rows, **more: probed.append(rows) or probe_embeddings(rows, **more)
    )
    resumed = numscope.probe(REPO, revisions="all", **QUICK).to_dict()
    assert {request.split("/")[-2] for request in hub.requests if "table.bin" in request} == {hub.branches["step20"]}
    np.testing.assert_array_equal(probed, [TABLES[20][BARE], TABLES[1000][BARE]])
    assert numscope.probe(REPO, revisions="all", **QUICK).to_dict() == resumed
    assert len(probed) == 2


def test_the_cache_answers_for_no_other_commit_rows_or_settings(hub):
    def spike(**options):
        return numscope.probe(REPO, revisions="step0", **QUICK | options).to_frame()["spike"].item()

    found = [spike(), spike(max_numbers=30), spike(periods=4)]
    hub.branches["step0"] = hub.branches["step1000"]
    assert len({*found, spike()}) == 4


def test_a_built_in_code_is_still_known_as_one_when_its_rows_come_from_the_cache(hub):
    hub.branches["step0"] = hub.commit(pickled_in_two_shards(TABLES[1000]) | {"config.json": b'{"numscope_coded": 1}'})
    for _ in range(2):
        assert numscope.probe(REPO, revisions="step0", **QUICK).to_dict()["by_construction"] is True


def test_a_cached_probe_equals_a_fresh_one():
    rows, settings = TABLES[1000][BARE], {"periods": [2, 5], "shuffles": 39, "blocks": True}
    first, again = (measuring.cached_probe(rows, settings) for _ in range(2))
    assert again is not first
    assert again == probe_embeddings(rows, **settings)


def test_a_trainers_checkpoints_are_drawn_against_their_steps_if_it_counted_no_tokens():
    write_trainer_folder()
    result = numscope.probe("out", revisions="all", **QUICK)
    frame, figure = result.to_frame(), result.figure()
    assert list(frame.index) == [(5, 5), (25, 5), (1005, 5)]
    assert list(frame["revision"]) == ["checkpoint-5", "checkpoint-25", "checkpoint-1005"]
    assert list(frame["verdict"]) == ["neither", "neither", "both"]
    for axes, measure in zip(figure.axes, ("kappa", "spike"), strict=False):
        np.testing.assert_allclose(axes.lines[0].get_xydata().T, [[5, 25, 1005], frame[measure]])
    assert figure.axes[-1].get_xlabel() == "step"
    assert_ready_for_a_paper(figure)


def on_the_same_axes(*names, **options):
    sources = open_sources(names, SourceOptions(revisions=("all",), **options))
    probed = measuring.probe_sources(sources, Options(periods=(5,), shuffles=39))
    (section,) = same_axes_sections(probed)
    return probed, section.text, section.picture.axes[0]


def test_a_model_and_a_run_share_the_axis_of_tokens_and_their_numbers():
    write_trainer_folder(tokens_a_step=10**6)
    run = write_run(Path("run"))
    probed, text, axes = on_the_same_axes("out", "run", "example:counterexample", max_numbers=35)
    *curves, chance = axes.lines
    assert [list(line.get_xdata()) for line in curves] == [[5e6, 25e6, 1005e6], [0, 50 * 4096, 100 * 4096]]
    assert list(chance.get_ydata()) == [0, 0]
    assert {state.result.n for one in probed for state in one.steps} == {35}
    halfway = probe_embeddings(np.load(run.embedding_files[50])[:35], periods=[5], shuffles=39)
    assert axes.lines[1].get_ydata()[1] == pytest.approx(halfway.periods[5].kappa)
    assert text.endswith("on this axis: example:counterexample.")


def test_they_share_the_axis_of_steps_if_one_counted_no_tokens():
    write_trainer_folder()
    write_run(Path("run"))
    _, text, axes = on_the_same_axes("out", "run")
    assert [list(line.get_xdata()) for line in axes.lines[:-1]] == [[5, 25, 1005], [0, 50, 100]]
    assert axes.get_xlabel() == "step"
    assert "κ depends on N" in text


def test_names_without_a_step_keep_their_order_and_equal_tables_are_named(caplog):
    result = numscope.probe(REPO, revisions=["step1000", "step20", "main"], **QUICK)
    assert list(result.to_frame().index) == [("step1000", 5), ("step20", 5), ("main", 5)]
    assert "the same number embeddings in step20, main" in caplog.text


def test_a_name_gives_its_step_and_its_tokens():
    assert places("tokens-1B,tokens-9.6B,tokens-200M") == [
        ("tokens-200M", None, 200_000_000),
        ("tokens-1B", None, 1_000_000_000),
        ("tokens-9.6B", None, 9_600_000_000),
    ]
    assert places("stage1-step2000-tokens9B", "step_20k") == [
        ("stage1-step2000-tokens9B", 2000, 9_000_000_000),
        ("step_20k", 20_000, None),
    ]
    ((_, _, tokens),) = places("step143000", model="EleutherAI/pythia-1.4b-deduped")
    assert tokens == 299_892_736_000


def test_stages_that_each_count_their_steps_are_not_mixed(hub):
    hub.branches = dict.fromkeys(["stage1-step900", "stage1-step80", "stage2-step100"], hub.branches["step0"])
    with pytest.raises(UserError, match=r"several series.* --revisions 'stage1-step\*'"):
        places("all")
    assert [step for _, step, _ in places("stage1-*")] == [80, 900]
    assert [step for _, step, _ in places("stage1-*,stage2-*")] == [80, 900, 100]


def test_a_revision_of_another_shape_is_refused(hub):
    hub.branches["step20"] = hub.commit(pickled_in_two_shards(planted(0, 0, width=6)))
    with pytest.raises(UserError, match=r"@step20 has the numbers .* in 6 dimensions, and step1000 has .* in 8"):
        numscope.probe(REPO, revisions="step20,step1000", **QUICK)


def test_a_hub_that_lists_no_branches_says_to_name_them(hub):
    hub.faults = [("/refs", 403)]
    with pytest.raises(UserError, match=r"did not list .*HTTP 403.* Name them"):
        places("all")


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (REPO, {"revisions": "step7"}, "no model lab/corpus@step7. Check the revision"),
        (REPO, {"revisions": "tokens*"}, "finds no revision"),
        (REPO, {"revisions": "step0,"}, "empty name"),
        (REPO, {"revisions": "all", "revision": "step0"}, "Give one of them"),
        (REPO, {"revisions": "all", "analysis": "manifold"}, "--revisions"),
        (f"{REPO}@step0", {"revisions": "all"}, "without an @"),
        ("out", {}, "add --revisions all"),
        ("out", {"revisions": "checkpoint-100"}, "Did you mean checkpoint-1005"),
        ("out/checkpoint-5", {"revisions": "all"}, "a folder of checkpoint-N folders"),
    ],
)
def test_a_bad_request_is_named(source, options, cause):
    write_trainer_folder()
    with pytest.raises(UserError, match=cause):
        numscope.probe(source, **options)
