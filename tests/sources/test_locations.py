from pathlib import Path

import pytest

from numscope.errors import UserError
from numscope.sources.locations import locate


@pytest.fixture(autouse=True)
def _among_runs_and_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("runs/first/run.json", "lab/model/config.json", "vectors", "gpt2.report.html"):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).touch()


@pytest.mark.parametrize(
    ("name", "kind", "revision"),
    [
        ("runs/first", "run", None),
        ("lab/model", "model", None),
        ("vectors", "file", None),
        ("gpt2", "hub", "main"),
        ("Qwen/Qwen2.5-0.5B", "hub", "main"),
        ("EleutherAI/pythia-70m@step1000", "hub", "step1000"),
        ("hf://lab/model@refs/pr/1", "hub", "refs/pr/1"),
        ("https://huggingface.co/lab/model", "hub", "main"),
        ("example:counterexample", "example", None),
    ],
)
def test_a_name_is_placed_and_its_place_can_be_named_again(name, kind, revision):
    place = locate(name, "main")
    assert (place.kind, place.revision) == (kind, revision)
    assert locate(str(place)) == place


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("runs/frist", "Did you mean first?"),
        ("rnus/first", "Did you mean runs?"),
        ("vectros", "Did you mean vectors?"),
        ("lab/other", "write hf://lab/other"),
        ("elsewhere/table.npy", "There is no run"),
        ("./absent", "There is no run"),
        ("runs", "numscope report"),
        ("", "empty"),
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(name, hint):
    with pytest.raises(UserError) as caught:
        locate(name)
    assert hint in str(caught.value)
