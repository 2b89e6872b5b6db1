import bz2
import gzip
import io
import json
import lzma

import pyarrow
import pyarrow.parquet
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from numscope.data.prepare import readers
from numscope.data.prepare.fields import BadRecord
from numscope.data.prepare.readers import RECORD_LIMIT, read_documents
from numscope.data.tokenizer import llama3_encoding
from numscope.errors import UserError
from support.records import as_arrow, as_csv, as_jsonl, as_parquet, read, refusal
from support.stores import sample_texts

TEXTS = sample_texts(30)
ROWS = [{"id": index, "text": text} for index, text in enumerate(TEXTS)]


CLEAN = {
    "a.jsonl": (as_jsonl(ROWS), TEXTS),
    "a.json": (json.dumps(ROWS, indent=1, ensure_ascii=False) + "\n", TEXTS),
    "a.csv": (as_csv(ROWS), TEXTS),
    "a.tsv": (as_csv(ROWS, "\t"), TEXTS),
    "a.txt": ("\n\n".join(TEXTS) + "\n", ["\n\n".join(TEXTS) + "\n"]),
    "a.md": ("  # 12 €\n", ["  # 12 €\n"]),
}
SAVINGS = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "UTF-32 without a mark": lambda text: text.encode("utf-32-le"),
    "blank lines": lambda text: f"\n \n{text}\n\n".encode(),
}
PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", CLEAN)
def test_a_file_reads_the_same_however_it_was_saved(name, saving):
    text, expected = CLEAN[name]
    assert read(name.upper(), SAVINGS[saving](text)) == expected


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_is_read_through_all_its_parts_or_refused_if_cut(suffix):
    pack, content = PACKERS[suffix], as_jsonl(ROWS).encode("utf-16")
    packed = pack(content[:999]) + pack(content[999:])
    assert read(f"a.jsonl.{suffix.upper()}", packed) == read("misnamed.jsonl", packed) == TEXTS
    assert read(f"a.parquet.{suffix}", pack(as_parquet(ROWS))) == TEXTS
    with pytest.raises(UserError, match="ended before"):
        read(f"a.jsonl.{suffix}", packed[:-20])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", as_jsonl(ROWS)),
        ("a.json", json.dumps(TEXTS)),
        ("a.json", json.dumps({"version": 1, "data": ROWS})),
        ("a.json", json.dumps({"data": ROWS}, indent=2)),
        ("a.json", json.dumps({"content": ROWS})),
        ("a.json", "".join(json.dumps(row, indent=2) for row in ROWS)),
        ("a.json", "\ufeff" + as_jsonl(ROWS[:9]) + "\n\ufeff" + as_jsonl(ROWS[9:])),
        ("a.jsonl", "\ufeff" + as_jsonl(ROWS[:9]) + "\n\ufeff" + as_jsonl(ROWS[9:])),
        ("a.csv", ";\n\n" + as_csv(ROWS, ";") + ";\n"),
        ("a.csv", as_csv(ROWS[:9]) + as_csv(ROWS[9:])),
        ("a.csv", as_csv([{" Text": text} for text in TEXTS])),
    ],
    ids=lambda value: value[:12],
)
def test_other_layouts_give_the_same_documents(name, content):
    assert read(name, content) == TEXTS


def test_an_array_longer_than_the_buffer_keeps_its_records_and_line_numbers():
    rows = [*ROWS * 100, {"text": 5}]
    *texts, bad = read("a.json", "[\n" + ",\n".join(map(json.dumps, rows)) + "]")
    assert texts == TEXTS * 100
    assert str(bad).startswith("a.json, line 3002:")


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", as_jsonl), ("a.csv", as_csv), ("a.parquet", as_parquet)])
def test_another_text_column_is_found_or_asked_for(name, write):
    assert read(name, write([{"id": "a", "Content": text} for text in TEXTS])) == TEXTS
    ambiguous = write([{"body": "a", "content": text} for text in TEXTS])
    assert read(name, ambiguous, column="content") == TEXTS
    assert "'body', 'content'" in refusal(name, ambiguous)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n{"text": "c"}', "line 3"),
        ("a.jsonl", '{"text": "a"}\n{"text": null}\n{"text": "c"}', "line 2"),
        ("a.jsonl", '{"text": "a"}\n{"id": 1}\n{"text": "c"}', "line 2"),
        ("a.jsonl", '{"text": "a"}\n{"text": "\\ud83d"}\n{"text": "c"}', "line 2"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "caf\xe9"}\n{"text": "c"}', "line 2"),
        ("a.csv", 'id,text\n"1\n",a\n2,b, unquoted\n3,c\n', "line 4"),
        ("a.parquet", as_parquet([{"text": "a"}, {"text": None}, {"text": "c"}]), "row 2"),
        ("a.parquet", as_parquet([{"text": b"a"}, {"text": b"caf\xe9"}, {"text": b"c"}]), "row 2"),
        ("a.csv", "id,year,text\n1,1,a\n2,b\n3,3,c\n", "line 3"),
        ("a.json", '[{"text": "a"},\n{"text": "b \\uDCA9"}, "c"]', "line 2"),
    ],
    ids=range(10),
)
def test_a_bad_record_is_placed_and_its_neighbours_are_read(name, content, message):
    before, bad, after = read(name, content)
    assert (before, after) == ("a", "c")
    assert str(bad).startswith(f"{name}, {message}:")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[\n{"text": "a"},\n', "line 3"),
        ("a.json", '[\n{"text": "a"},\n{"text" "b"}]', "line 3"),
        ("a.csv", 'id,text\n1,a\n2,"b\n3,c\n', "line 3"),
        ("a.parquet", as_parquet(ROWS)[:-9], "a.parquet"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.txt", "12".encode("utf-16")[:-1], "a.txt"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_on_is_refused(name, content, message):
    with pytest.raises(UserError, match=message):
        read(name, content)


def test_a_legacy_encoding_is_never_guessed():
    content = ("\n" + "one line\n" * 9000 + "café").encode("cp1252")
    assert refusal("a.txt", content).startswith("a.txt, line 9002:")
    assert read("a.txt", content, encoding="cp1252")[-1].endswith("café")


def test_a_record_over_the_limit_is_refused_before_its_end_is_read():
    huge = b"x" * 3 * RECORD_LIMIT
    starts = {"a.jsonl": b'{"text": "', "a.json": b'[{"text": "', "a.txt": b""}
    for name, start in starts.items():
        raw = io.BufferedReader(io.BytesIO(start + huge))
        with pytest.raises(UserError, match="limit of 16,777,216"):
            raise UserError(next(read_documents(raw, name)))
        assert raw.closed or raw.tell() < 2.1 * RECORD_LIMIT
    bad, after = read("a.jsonl", b'{"text": "' + huge + b'"}\n{"text": "c"}')
    assert (type(bad), after) == (BadRecord, "c")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*" \n\t.'1", "  ", "\n\n", "s", "the", "2024", "é", "\xa0"]), min_size=20))
def test_cutting_a_long_text_changes_no_token(parts):
    text = "A" + "".join(parts) + "Z"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(readers, "PASSAGE", 4)
        passages = read("a.txt", text)
    encode = llama3_encoding().encode_ordinary
    assert [token for passage in passages for token in encode(passage)] == encode(text)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,type,story\n0,article,Sales rose\n1,review,It fell\n", "'id', 'type', 'story'"),
        ("a.csv", "id;format;message\n0;text;Sales rose\n", "'id', 'format', 'message'"),
        ("a.jsonl", '["doc-1", "Sales rose"]\n["doc-2", "It fell"]\n', "line 1"),
        ("a.json", '["doc-1", "Sales rose"]\n["doc-2", "It fell"]\n', "line 2"),
        ("a.jsonl", json.dumps(ROWS), ".json"),
        ("a.jsonl", json.dumps(TEXTS), ".json"),
        ("a.jsonl", json.dumps(ROWS, indent=2), "end in .json"),
        ("a.csv", "My export\n" + as_csv(ROWS), "first line"),
        ("a.json", '{"document": "export v2", "data": [{"text": "Sales rose"}]}', "could be 'document', or 'text'"),
    ],
    ids=range(9),
)
def test_a_file_whose_text_could_be_elsewhere_is_refused(name, content, message):
    assert message in refusal(name, content)


def test_a_tsv_of_one_column_keeps_its_commas():
    assert read("a.tsv", "text\nIt cost 1,000 dollars\nDear Sir,\n") == ["It cost 1,000 dollars", "Dear Sir,"]


def test_a_quote_that_swallows_rows_of_a_tsv_is_pointed_out(caplog):
    read("a.tsv", 'id\ttext\n1\t"Well\n2\tit is 12"\n')
    assert "line 2: a quoted cell runs over lines" in caplog.text


def test_a_byte_order_mark_overrides_the_encoding_flag_and_the_flag_overrides_a_guess():
    text = "一九九九年 12"  # in UTF-16-LE its first byte is zero, as in UTF-16-BE
    assert read("a.txt", text.encode("utf-16-le"), encoding="utf-16-le") == [text]
    assert read("a.txt", text.encode("utf-8-sig"), encoding="cp1252") == [text]


@pytest.mark.parametrize("text", ["Цена 12", "价格 12"])
def test_unmarked_utf_16_that_starts_outside_latin_asks_for_the_encoding(text):
    assert "utf-16-le" in refusal("a.txt", text.encode("utf-16-le"))


def long_window(content):
    """A frame as `zstd --long=31` writes it from a pipe: of unknown length, so its window stays 2 GiB."""
    parameters = zstandard.ZstdCompressionParameters(window_log=31, write_checksum=True)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    packed = packer.compress(content) + packer.flush()
    assert zstandard.get_frame_parameters(packed).window_size == 2**31
    return packed


def test_zstd_with_a_long_window_is_read_and_still_refused_if_cut_or_changed():
    packed = long_window(as_jsonl(ROWS).encode())
    assert read("a.jsonl.zst", packed + packed) == TEXTS * 2
    for kept in (5, len(packed) // 2, len(packed) - 1, len(packed) + 9):
        with pytest.raises(UserError, match="ended before"):
            read("a.jsonl.zst", (packed + packed)[:kept])
    with pytest.raises(UserError, match="checksum"):
        read("a.jsonl.zst", packed[:-4] + bytes(4))


@pytest.mark.parametrize("writer", [pyarrow.ipc.new_stream, pyarrow.ipc.new_file])
def test_an_arrow_file_is_read_unless_its_end_is_missing(writer):
    content = as_arrow(ROWS * 10, writer)
    assert read("a.arrow", content) == read("a.feather.gz", gzip.compress(content)) == TEXTS * 10
    with pytest.raises(UserError, match=r"a\.arrow"):
        read("a.arrow", content[:-8])


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.txt", b"\xef\xbb\xbfcaf\xe9", "cp1252"),
        ("a.txt", "Sales rose.", "utf-16"),
        ("a.txt", "a\nb \udca9 c".encode("utf-16", "surrogatepass"), "utf-8"),
        ("a.txt", b"PK\3\4\0\0", "utf-8"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\n", "utf-8"),
        ("a.txt.gz", gzip.compress(b"Sales rose. " * 99)[:12] + bytes(range(99)), "utf-8"),
        ("a.parquet", "<html>Sign in</html>", "utf-8"),
        ("a.arrow", "", "utf-8"),
        ("a.csv", "", "utf-8"),
        ("a.jsonl", as_parquet(ROWS), "utf-8"),
        ("a.jsonl", '{"text": "a", "id": ' + "1" * 5000 + "}\n", "utf-8"),
        ("a.json", "[" * 99_999, "utf-8"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b', "utf-8"),
    ],
    ids=range(13),
)
def test_a_file_that_is_not_what_its_name_says_is_refused_by_name(name, content, encoding):
    assert name in refusal(name, content, encoding=encoding)
