from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download
from numpy.testing import assert_array_equal

from numscope.errors import UserError
from numscope.probes import probe_embeddings
from numscope.sources.hub import HubModel, branches_and_tags
from numscope.sources.locations import locate
from support.hub import REPO, WINDOW, serving
from support.pretrained import BARE, SPACED, read, table, write_model

WANTED = table(width=64)
SHARDS = {"h.0.weight": table(1)}, {"a.weight": table(2, width=2000), "wte.weight": WANTED}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(monkeypatch, tmp_path / "cache") as hub:
        files = {file.name: file.read_bytes() for file in write_model(Path("model"), *SHARDS).iterdir()}
        hub.commit(files | {"modeling.py": b"raise SystemExit"})
        yield hub


def test_only_the_needed_bytes_are_fetched_and_only_once(hub):
    source = read(REPO)
    assert_array_equal(source.embeddings, WANTED[BARE])
    assert (source.path, source.location, source.facts["commit"]) == (None, REPO, *hub.commits)
    assert hub.bytes_sent < WANTED.nbytes + 10_000
    assert not any("00001-of" in request for request in hub.requests)
    hub.requests.clear()
    assert_array_equal(read(REPO).embeddings, WANTED[BARE])
    assert len(hub.requests) == 1


def test_rows_come_from_the_host_that_the_hub_points_to_which_never_sees_the_token(hub, monkeypatch):
    hub.storage = hub.url.replace("127.0.0.1", "localhost")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    assert_array_equal(read(REPO).embeddings, WANTED[BARE])
    assert hub.bytes_sent < WANTED.nbytes + 10_000
    assert hub.visits == {("127.0.0.1", "Bearer hf_made_up"), ("localhost", None)}
    assert sum(request.endswith(".safetensors") for request in hub.requests) == 1  # the rate limit counts only these


def test_a_fault_in_xet_storage_does_not_end_the_download_of_a_model(hub):
    hub.xet, hub.faults = True, [("/chunks/", 503)]
    model = HubModel.open(locate(REPO))
    assert all(model.fetch(file.name).read_bytes() == file.read_bytes() for file in Path("model").glob("*.safetensors"))
    assert not hub.faults


def test_a_server_without_ranges_costs_the_one_shard(hub):
    hub.serves_ranges = False
    assert_array_equal(read(REPO).embeddings, WANTED[BARE])
    assert not any("00001-of" in request for request in hub.requests)


@pytest.mark.parametrize("fault", [503, "drop", "cut"])
def test_a_failed_range_is_asked_for_again(hub, fault):
    hub.faults = [("GET .*00002-of", fault)] * 3
    assert_array_equal(read(REPO).embeddings, WANTED[BARE])
    assert not hub.faults


def test_a_rate_limit_is_waited_out_unless_the_cache_has_the_model(hub):
    hub.faults = [(kind, 429) for kind in ("/refs", "/revision/", "GET .*tokenizer.json", "GET .*00002-of")]
    assert branches_and_tags(REPO) == ["main"]
    assert_array_equal(read(REPO).embeddings, WANTED[BARE])
    assert hub.waits == [WINDOW + 1] * 4
    hub.faults = [("/revision/", 429)]
    assert_array_equal(read(REPO).embeddings, WANTED[BARE])
    assert len(hub.waits) == 4


def test_a_new_commit_is_not_answered_from_the_cache_and_an_old_one_can_be_named(hub):
    (old,) = hub.commits
    read(REPO)
    doubled = write_model(Path("new"), SHARDS[0], SHARDS[1] | {"wte.weight": 2 * WANTED})
    hub.commit({file.name: file.read_bytes() for file in doubled.iterdir()})
    assert_array_equal(read(REPO).embeddings, 2 * WANTED[BARE])
    assert_array_equal(read(f"{REPO}@{old}").embeddings, WANTED[BARE])
    assert_array_equal(read(REPO, revision=old).embeddings, WANTED[BARE])


def test_without_a_network_one_request_is_tried_and_then_the_cache(hub):
    hub.faults = [("", "drop")] * 9
    with pytest.raises(UserError, match="not in the cache, and the hub did not give it"):
        read(REPO)
    assert len(hub.faults) == 8
    hub.faults = []
    read(REPO)
    hub.faults = [("", "drop")] * 9
    assert_array_equal(read(REPO).embeddings, WANTED[BARE])
    with pytest.raises(UserError, match="cache lacks"):
        read(REPO, tokens="space")


def test_offline_a_model_that_another_tool_downloaded_is_read(hub, monkeypatch):
    for name in next(iter(hub.commits.values())):
        hf_hub_download(REPO, name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert_array_equal(read(REPO, tokens="space").embeddings, WANTED[SPACED])
    assert not hub.requests


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lab/other", "no path here. The hub has no model lab/other"),
        (f"{REPO}@v9", "Check the revision"),
        (REPO, "gated"),
    ],
)
def test_a_refusal_is_named(hub, name, cause):
    hub.gated = True
    with pytest.raises(UserError, match=cause):
        read(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tokens", "n", "phi", "spikes"),
    [
        ("auto", 520, [52.363, 155.462, 317.468], [4.528, 4.421, 3.990]),
        ("space", 360, [35.426, 110.777, 207.876], None),
    ],
)
def test_gpt2_gives_the_reference_figures(tokens, n, phi, spikes):
    result = probe_embeddings(read("openai-community/gpt2", tokens=tokens).embeddings, periods=(2, 5, 10))
    periods = result.periods.values()
    assert (result.n, [period.phi for period in periods]) == (n, pytest.approx(phi, abs=6e-4))
    if spikes:
        assert [period.spike for period in periods] == pytest.approx(spikes, abs=6e-4)
        assert [period.kappa for period in periods] == pytest.approx([99, 97, 100], abs=2)
