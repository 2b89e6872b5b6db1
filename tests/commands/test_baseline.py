"""`numscope baseline` writes a run like any other."""

import json

import pytest

from numscope.__main__ import main
from numscope.data.planted import plant
from numscope.experiment.run import Run, State
from numscope.training import baseline_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    store = plant(tmp_path_factory.mktemp("store"), channels=["word"], numbers=100, documents=3000)
    return ["baseline", "laptop/planted", "--data.store", str(store.path), "--method", "ppmi"]


@pytest.fixture(scope="module")
def run(command, tmp_path_factory):
    folder = Run(tmp_path_factory.mktemp("run"))
    assert main([*command, "--data.perturbation", "isolate-1", "--out", str(folder.path)]) == 0
    return folder


def contents(folder):
    return {file: file.read_bytes() for file in folder.path.rglob("[!.]*") if file.is_file()}


def test_probe_reads_a_baseline_and_repeats_its_figures(run, capsys):
    assert main(["probe", str(run.path), "--json"]) == 0
    (row,) = run.rows
    assert json.loads(capsys.readouterr().out)["periods"]["10"]["kappa"] == row["probe/kappa/mod10"] > 90
    assert (run.info["kind"], run.info["tokens"]) == ("baseline", row["tokens"])
    assert list(run.nested_config) == ["seed", "data", "baseline"]
    assert run.recorded_state is State.FINISHED
    assert "PPMI" in run.report.read_text()


def test_a_baseline_is_not_refused_over_keys_that_it_does_not_use(command, tmp_path):
    (file := tmp_path / "mine.yaml").write_text("train: {tokens: 1e6, devices: 128}\ninit: {step: 5}")
    assert main([*command[:2], str(file), *command[2:], "--method", "frequency", "--out", str(tmp_path / "run")]) == 0


def test_a_baselines_config_reruns_it(run, tmp_path, capsys):
    assert main(["baseline", str(run.config_file), "--out", str(tmp_path), "--json"]) == 0
    assert [json.loads(capsys.readouterr().out)] == run.rows
    assert Run(tmp_path).embedding_files[1].read_bytes() == run.embedding_files[1].read_bytes()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 0, "finished already"),
        (["--method", "word2vec"], 2, "baseline.method is ppmi there and word2vec here"),
        (["--data.perturbation", "none"], 2, "holds another run"),
    ],
)
def test_a_finished_run_is_never_written_again(run, capsys, flags, status, message):
    before = contents(run)
    assert main(["baseline", str(run.config_file), *flags, "--out", str(run.path)]) == status
    assert message in capsys.readouterr().err
    assert contents(run) == before


def test_an_interrupted_baseline_says_so_and_the_same_command_finishes_it(command, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    folder, command = Run(tmp_path), [*command, "--method", "frequency", "--out", str(tmp_path)]
    with monkeypatch.context() as patch:
        patch.setattr(baseline_run, "probe_embeddings", interrupt)
        assert main(command) == 130
    assert folder.recorded_state == "stopped"
    assert main(command) == 0
    assert (folder.recorded_state, len(folder.rows)) == ("finished", 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline.windw", "3"], "Did you mean baseline.window"),
        (["--train.tokens", "1e6"], "Did you mean baseline.tokens"),
        (["--baseline.window", "0"], "baseline.window cannot be"),
        (["--baseline.tokens", "many"], "integer"),
        (["--method", "glove"], "word2vec"),
        (["--data.perturbation", "context-1"], "context-2"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(command, tmp_path, capsys, flags, message):
    assert main([*command, *flags, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1", "Choose a baseline with --method"),
        ("baseline: {method: pmi}", "'frequency', 'ppmi'"),
        ("baseline: {method: ppmi, widht: 3}", "Did you mean baseline.width"),
        ("baseline: {method: ppmi}\ndata: {task: addition}", "store of text"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, capsys, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    assert main(["baseline", str(tmp_path / "mine.yaml"), "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
