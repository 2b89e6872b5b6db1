import io
import re
import resource

import pyarrow
import pyarrow.parquet
import pytest

from numscope.data.hub import fetching
from numscope.data.prepare import Recipe, prepare, staging, summary
from numscope.data.prepare.inputs import Dataset
from numscope.data.store import Store
from numscope.errors import NumscopeError, UserError
from numscope.sweeps.sweep import SweepSpec
from support.hub import REPO, WINDOW, serving
from support.records import as_arrow, as_parquet
from support.stores import sample_texts, small_tokenizer, write_jsonl

TEXTS = sample_texts(200)
DATASET = f"hf://datasets/{REPO}"


def shard(texts):
    pyarrow.parquet.write_table(pyarrow.table({"text": texts, "url": ["-"] * len(texts)}), file := io.BytesIO())
    return file.getvalue()


# FineWeb-Edu's layout, listed out of order.
FILES = {
    "README.md": b"# A card",
    "data/CC-MAIN/train-0.parquet": shard(["other text"]),
    "sample/100BT/000_00000.parquet": shard(["more text"]),
    **{f"sample/10BT/{n:03}_00000.parquet": shard(TEXTS[50 * n : 50 * n + 50]) for n in (2, 0, 3, 1)},
}
SUBSETS = {"default": "data/*/*", "sample-10BT": "sample/10BT/*", "sample-100BT": "sample/100BT/*"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path / "cache") as hub:
        hub.commit(FILES)
        hub.card["configs"] = [
            {"config_name": name, "data_files": [{"split": "train", "path": path}]} for name, path in SUBSETS.items()
        ]
        yield hub


@pytest.fixture
def make(tmp_path):
    tokenizer = str(small_tokenizer(tmp_path / "tokenizer.json"))

    def make(given=f"{DATASET}/sample/10BT", out="store", workers=1, **options):
        return prepare(Recipe([given], **{"tokenizer": tokenizer, **options}), tmp_path / out, workers)

    return make


@pytest.fixture
def expected(make, tmp_path):
    return make(str(write_jsonl(tmp_path / "local.jsonl", TEXTS)), "local").fingerprint


@pytest.mark.parametrize(
    ("address", "subset"),
    [(f"{DATASET}/sample/10BT/", None), (f"{DATASET}@main/**/10BT/*.parquet", None), (DATASET, "sample-10BT")],
)
def test_a_dataset_gives_the_store_of_its_text(hub, make, expected, address, subset):
    store = make(address, subset=subset)
    assert store.fingerprint == expected
    assert store.manifest["source"]["commit"] in hub.commits
    assert any("cursor=4" in request for request in hub.requests)


def test_a_dataset_without_subsets_gives_all_its_text_but_not_its_card(hub, make):
    hub.card.clear()
    assert summary(make(DATASET))["documents"] == 202


@pytest.mark.parametrize("fault", [429, 503, "drop", "cut"])
def test_a_fault_in_every_kind_of_request_changes_nothing(hub, make, expected, fault):
    kinds = ["/revision/", "/tree/", "cursor=2", "HEAD .*001_"]
    if fault != 503:  # the hub's library gives up on a download that is answered so
        kinds += ["GET .*001_", "GET .*003_"]
    hub.faults = [(kind, fault) for kind in kinds] * 2
    assert make().fingerprint == expected
    assert [kind for kind, _ in hub.faults if fault != "cut" or "HEAD" not in kind] == []
    assert fault != 429 or hub.waits == [WINDOW + 1] * 11  # the library repeats a file's first HEAD at once


@pytest.mark.parametrize("fault", [429, 503, "drop", "cut"])
def test_a_fault_in_xet_storage_changes_nothing(hub, make, expected, fault):
    hub.xet, hub.faults = True, [("/reconstructions/", fault), ("/chunks/", fault)] * 2
    assert make().fingerprint == expected
    assert not hub.faults


def test_an_outage_of_xet_storage_is_explained(hub, make):
    hub.xet, hub.faults = True, [("/chunks/", 503)] * 100
    with pytest.raises(NumscopeError, match=r"503.*Repeat the command to resume"):
        make()


def test_a_download_from_xet_storage_that_cannot_be_written_names_the_folder(hub, tmp_path):
    hub.xet, limits = True, resource.getrlimit(resource.RLIMIT_FSIZE)
    hub.commit({"large.txt": bytes(2**23)})
    (file,) = Dataset.parse(f"{DATASET}/large.txt", None).files()
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OSError, match=f"File too large: '{tmp_path}"), file.fetched(tmp_path):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("message", "raised"),
    [
        ("a bug", RuntimeError),
        ("Data processing error: CAS service error : IO Error: No space left on device (os error 28)", OSError),
    ],
)
def test_a_bug_or_a_full_disk_under_an_older_hf_xet_is_not_blamed_on_the_hub(message, raised):
    with pytest.raises(raised), fetching("a file"):
        raise RuntimeError(message)


def test_an_outage_is_resumed_at_the_first_commit_without_fetching_again(hub, make, expected, monkeypatch):
    monkeypatch.setattr(staging, "CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(staging, "TOKENS_BETWEEN_SAVES", 1000)
    hub.faults = [("003_", 503)] * 100
    with pytest.raises(NumscopeError, match="Repeat the command to resume"):
        make()
    hub.faults, hub.requests = [], []
    hub.commit(dict.fromkeys(FILES, shard(["new text"])))
    assert make().fingerprint == expected
    assert not any("000_00000" in request or "001_00000" in request for request in hub.requests)


@pytest.mark.parametrize(("more", "needed"), [(0, {"000"}), (1, {"000", "001"})])
def test_no_file_after_max_tokens_is_asked_for(hub, make, tmp_path, more, needed):
    first = make(f"{DATASET}/sample/10BT/000_00000.parquet", "first", min_number_share=0.1)
    flags = {"max_tokens": summary(first)["tokens"] + more, "min_number_share": 0.1}
    hub.requests.clear()
    store = make(workers=4, **flags)
    assert set(re.findall(r"(\d+)_00000", " ".join(hub.requests))) == needed
    assert store.manifest["read"]["files"] == len(needed)
    assert store.fingerprint == make(str(write_jsonl(tmp_path / "local.jsonl", TEXTS)), "local", **flags).fingerprint
    assert not list(store.path.rglob("*.parquet"))


def test_a_pinned_commit_is_read_and_a_finished_store_needs_no_network(hub, make, expected):
    address = f"{DATASET}@{next(iter(hub.commits))}/sample/10BT"
    hub.commit(dict.fromkeys(FILES, shard(["new text"])))
    assert make(address).fingerprint == expected
    hub.requests.clear()
    assert make(address).fingerprint == expected
    assert not hub.requests


def test_a_store_is_known_by_its_commit_and_by_other_spellings_without_the_network(hub, make, expected):
    make()
    (commit,) = hub.commits
    hub.requests.clear()
    for address in (f"{DATASET}@{commit}", f"{DATASET}@{commit[:7]}", f"{DATASET}@main", f"hf://{REPO}"):
        assert make(f"{address}/sample/10BT/").fingerprint == expected
    assert not hub.requests


def test_a_store_of_a_pinned_commit_serves_every_address_of_the_same_files(hub, make, expected):
    make(f"{DATASET}@{next(iter(hub.commits))}/sample/10BT")
    hub.branches["v2"] = hub.commit(FILES | {"README.md": b"# A better card"})
    for address in (f"{DATASET}/sample/10BT", f"{DATASET}@v2/sample/10BT", f"{DATASET}/sample/10BT/*.parquet"):
        assert make(address).fingerprint == expected
    assert make(DATASET, subset="sample-10BT").fingerprint == expected

    hub.commit(FILES | {"sample/10BT/003_00000.parquet": shard(["new text"])})
    for address, subset in ((f"{DATASET}/sample/10BT", None), (f"{DATASET}@v2", "sample-100BT")):
        with pytest.raises(UserError, match="prepared from other files"):
            make(address, subset=subset)


def test_without_the_network_a_pinned_commit_stands_for_main_and_nothing_else_is_assumed(hub, make, expected):
    hub.branches["v2"] = commit = next(iter(hub.commits))
    make(f"{DATASET}@{commit}/sample/10BT")
    make(f"{DATASET}@v2/sample/10BT", "of-a-branch")
    hub.faults = [("", "drop")] * 9
    assert make().fingerprint == expected
    for address, out in (("@v3/sample/10BT", "store"), ("/sample/100BT", "store"), ("/sample/10BT", "of-a-branch")):
        with pytest.raises(NumscopeError, match="Could not fetch"):
            make(DATASET + address, out)
    assert not hub.waits


def test_a_store_of_downloaded_files_is_the_store_of_the_dataset(hub, make, expected, tmp_path):
    for name, content in FILES.items():
        (tmp_path / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "copy" / name).write_bytes(content)
    make(str(tmp_path / "copy/sample/10BT"))
    assert make().fingerprint == expected
    with pytest.raises(UserError, match="prepared from other files"):
        make(f"{DATASET}/sample/100BT")


def test_a_tokenizer_is_known_by_its_content_and_not_by_its_path(hub, make, expected, tmp_path):
    make()
    assert make(tokenizer=str(tmp_path)).fingerprint == expected
    (file := tmp_path / "tokenizer.json").write_text(file.read_text().replace('"added_tokens"', ' "added_tokens"'))
    with pytest.raises(UserError, match="another tokenizer"):
        make()


def test_a_damaged_download_is_caught_and_fetched_again(hub, make, expected):
    hub.faults = [("GET .*002_", "garble")]
    with pytest.raises(NumscopeError, match="arrived damaged"):
        make()
    assert make().fingerprint == expected


@pytest.mark.parametrize(
    ("address", "subset", "message"),
    [
        ("hf://datasets/lab/absent", None, "has no lab/absent"),
        ("hf://corpus", None, "OWNER/NAME"),
        (f"{DATASET}@v9", None, "no lab/corpus@v9"),
        (f"{DATASET}/sample/1BT", None, "no text files in sample/1BT"),
        (f"{DATASET}/samples/10BT", None, "no lab/corpus/samples"),
        (DATASET, None, "Choose with --subset"),
        (DATASET, "sample-10bt", "Did you mean sample-10BT"),
    ],
)
def test_a_wrong_address_is_named_at_once(hub, make, tmp_path, address, subset, message):
    with pytest.raises(UserError, match=message):
        make(address, subset=subset)
    assert not hub.waits
    assert not (tmp_path / "store").exists()


def test_a_tokenizer_comes_by_name(hub, make, expected, tmp_path):
    hub.commit({**FILES, "tokenizer.json": (tmp_path / "tokenizer.json").read_bytes()})
    assert make(tokenizer=REPO).fingerprint == expected


def test_a_tokenizer_on_the_hub_declares_its_end_of_text_token(hub, make, expected, tmp_path):
    settings = b'{"eos_token": "[EOS]"}'
    hub.commit(
        {**FILES, "tokenizer.json": (tmp_path / "tokenizer.json").read_bytes(), "tokenizer_config.json": settings}
    )
    store = make(tokenizer=REPO)
    assert store.vocabulary.pieces[store.train.tokens[-1]] == "[EOS]"


def test_chats_on_the_hub_give_the_store_of_their_text(hub, make, expected):
    chats = [{"messages": [{"role": "user", "content": text}]} for text in TEXTS]
    hub.commit({"a/0.parquet": as_parquet(chats[:90]), "a/1.arrow": as_arrow(chats[90:]), "a/state.json": b"{}"})
    assert make(f"{DATASET}/a").fingerprint == expected


def test_the_table_on_text_keeps_the_number_rich_paragraphs_of_english_wikipedia(hub, monkeypatch, tmp_path):
    monkeypatch.setattr("support.hub.REPO", "wikimedia/wikipedia")
    monkeypatch.chdir(tmp_path)
    articles = [f"A paragraph of plain prose.\nIn {n} it had {n + 1} members." for n in range(500)]
    hub.commit({"20231101.en/train-0.parquet": shard(articles), "20231101.de/train-0.parquet": shard(["1 Haus"])})
    hub.card["configs"] = [
        {"config_name": name, "data_files": [{"split": "train", "path": f"{name}/train-*"}]}
        for name in ("20231101.de", "20231101.en")
    ]
    (preparation,) = SweepSpec.read("sweeps/laptop-text-table", tmp_path / "out").preparations
    preparation.run()
    store = Store.open("stores/wikipedia-numbers")
    words = {store.vocabulary.pieces[token].strip() for token in store.train.tokens}
    assert summary(store)["documents"] == 500 and "members" in words and words.isdisjoint({"prose", "Haus"})
