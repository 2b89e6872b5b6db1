import bz2
import gzip
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from numscope.errors import UserError
from numscope.sources.vectors import read_vectors
from support.pretrained import read, table

VECTORS = table(rows=33, width=5).astype(np.float64)
ONES = " 1.0" * 5


def line(token, vector):
    return " ".join([str(token), *map(str, vector)])


LINES = [f"the{ONES}", *(line(number, VECTORS[number]) for number in reversed(range(33))), f"40{ONES}"]
TEXT = "\n".join(LINES) + "\n"


def saved(folder, content):
    (folder / "vectors").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "vectors"


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip(),
        f"35 5\n{TEXT}".replace("\n", " \n"),
        f"\ufeff35 5\n{TEXT}\n".replace("\n", "\r\n"),
        TEXT.replace(" ", "\t").encode("utf-16"),
        f". . .{ONES}\n1 1/2{ONES}\n2 3{ONES}\n3\xa0000{ONES}\n07{ONES}\n٣{ONES}\n{ONES}\n{TEXT}",
        f"ragged 1 2\n{TEXT}also 1 2 3 4 5 6 7\n",
        f"36 5\ncaf\xe9\x01{ONES}\n{TEXT}".encode("latin-1"),
        gzip.compress(TEXT.encode()),
        bz2.compress(TEXT.encode()),
        f"0 1 2 3 4 5\n{TEXT}",
        f"\t0\t1\t2\t3\t4\n{TEXT}".replace(" ", "\t"),
    ],
    ids=[
        *("glove", "no end", "vec", "windows", "utf-16", "odd tokens", "ragged words", "latin-1", "gz", "bz2"),
        *("pandas' header", "pandas' header over an index"),
    ],
)
def test_text_is_read_however_it_was_saved(tmp_path, content):
    source = read(saved(tmp_path, content))
    assert_array_equal(source.embeddings, VECTORS[:30])
    assert source.facts == {"tokens": 'bare, "0" to "29" (33 has no vector)'}


def test_of_two_vectors_the_first_counts_with_a_warning(tmp_path, caplog):
    assert_array_equal(read(saved(tmp_path, f"{TEXT}7{ONES}\n")).embeddings, VECTORS[:30])
    assert "7 twice" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.replace(LINES[3], "30 1 2"), "line 4"),
        (TEXT.replace(LINES[3], f"30 1{ONES}"), "line 4"),
        (TEXT.replace(LINES[3], "30 1 2 0,3 4 5"), "line 4"),
        (TEXT.replace(LINES[-3], "1 1 2 nan 4 5"), "NaN"),
        (f"99 5\n{TEXT}", "truncated"),
        (f"35 6\n{TEXT}", "line 1"),
        (gzip.compress(TEXT.encode())[:-40], "Cannot read"),
        (b"2 5\n0 " + np.ones(7, np.float32).tobytes(), "Cannot read"),
        ("\n".join(LINES[1:-1])[:-14], "truncated"),
        ("\n".join(LINES[:-1])[:-30], "line 34"),
        (b"33 5\n" + b"".join(b"%d %s" % (n, row.tobytes()) for n, row in enumerate(VECTORS)), "vectors"),
        (pickle.dumps(VECTORS), "vectors"),
        (TEXT.replace("\n12 ", "\n## "), "lacks the number 12"),
        (f"the{ONES}\nof{ONES}\n", "lacks the number 0"),
        ("Call me Ishmael.\nSome years ago\n", "Cannot probe"),
        (np.random.default_rng(0).bytes(5000), "vectors"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(saved(tmp_path, content))


@pytest.mark.parametrize("name", ["w.bin", "w.bin.gz", "w.vec", "fasttext.bin", "fasttext.bin.gz"])
def test_what_gensim_saves_gives_gensims_vectors(tmp_path, name):
    from gensim.models.fasttext import FastText, save_facebook_model

    words = ["the", "naïve", *map(str, range(120))]
    model = FastText([words], vector_size=6, min_count=1, bucket=500, min_n=2, epochs=1, workers=1)
    if name.startswith("fasttext"):
        with (gzip.open if name.endswith(".gz") else open)(tmp_path / name, "wb") as file:
            save_facebook_model(model, file)
    else:
        model.wv.save_word2vec_format(str(tmp_path / name), binary="bin" in name)
    assert_allclose(read(tmp_path / name).embeddings, model.wv[words[2:]], atol=1e-7)


def test_the_binary_of_the_original_word2vec_has_a_newline_after_each_vector(tmp_path):
    vectors = VECTORS.astype(np.float32)
    records = [b"%d %s\n" % (number, vector.tobytes()) for number, vector in enumerate(vectors)]
    assert_array_equal(read(saved(tmp_path, b"33 5\n" + b"".join(records)), max_numbers=32).embeddings, vectors[:32])


@pytest.mark.parametrize("phrase", ["New York", "31 March", "7 Up", "New Age era", "São Paulo", "12 "])
@pytest.mark.parametrize("end", [b"", b"\n"])
def test_a_binary_token_with_spaces_is_refused_and_does_not_shift_the_vectors_after_it(tmp_path, phrase, end):
    vectors = table(rows=41, width=16)
    tokens = [*map(str, range(5)), phrase, *map(str, range(5, 40))]
    records = [f"{token} ".encode() + vector.tobytes() + end for token, vector in zip(tokens, vectors, strict=True)]
    with pytest.raises(UserError):
        read(saved(tmp_path, b"41 16\n" + b"".join(records)))


def test_a_long_file_is_never_held_in_memory(tmp_path):
    file = saved(
        tmp_path,
        "".join(f"w{number}{' 0.12345' * 300}\n" for number in range(8000)) + TEXT.replace("\n", f"{' 0' * 295}\n"),
    )
    tracemalloc.start()
    try:
        assert_array_equal(read_vectors(file, 1000).rows[:, :5], VECTORS[:30])
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 5
    finally:
        tracemalloc.stop()
