import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from numscope.errors import UserError
from support.pretrained import BARE, read, table, tokenizer_of

TABLE = table(rows=123, width=4).astype(np.float64)
FRAME = pd.DataFrame(TABLE)
NAMED = FRAME.add_prefix("d")
SHUFFLED = NAMED.assign(number=range(len(TABLE))).sample(frac=1, random_state=0).reset_index(drop=True)
PLAIN = FRAME.to_csv(index=False, header=False)


def savetxt(array, **style):
    np.savetxt(text := io.StringIO(), array, **style)
    return text.getvalue()


def saved(text):
    Path("table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return "table.csv"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("frame", [FRAME, NAMED], ids=["numbered", "named"])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize(
    "style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"sep": " "}, {"quoting": 1}], ids=str
)
def test_every_way_in_which_pandas_saves_a_table_gives_that_table(frame, header, index, style):
    found = read(saved(frame[:120].to_csv(header=header, index=index, **style))).embeddings
    assert_array_equal(found, TABLE[:120])


FORMS = {
    "numpy": savetxt(TABLE),
    "numpy's header": savetxt(TABLE, delimiter=",", header="0,1,2,3"),
    "numpy with an index": savetxt(np.column_stack([range(len(TABLE)), TABLE])),
    "windows": ("\ufeff" + FRAME.to_csv(index=False)).replace("\n", "\r\n"),
    "utf-16": FRAME.to_csv(sep="|").encode("utf-16"),
    "title and empty rows": "Embeddings of 2024,,,\n,,,\n" + FRAME.to_csv(index=False) + ",,,\n\n",
    "header of floats": FRAME.set_axis(np.arange(4.0), axis=1).to_csv(index=False),
    "chosen columns": FRAME.set_axis([2, 3, 7, 9], axis=1).to_csv(index=False),
    "remarks": FRAME.assign(model="gpt2").to_csv(),
    "blank lines": PLAIN.replace("\n", "\r\r\n"),
    "compressed": gzip.compress(FRAME.to_csv().encode()),
    "labels last, with tabs": SHUFFLED.to_csv(sep="\t"),
    "saved twice": FRAME.reset_index().to_csv(),
    "labels last": SHUFFLED.to_csv(index=False),
    "labels beside an index": SHUFFLED[["number", *NAMED]].to_csv(sep="\t"),
    "labels as floats": SHUFFLED[["number", *NAMED]].astype(float).to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_usual_forms_give_the_table_too(form):
    assert_array_equal(read(saved(FORMS[form])).embeddings, TABLE)


def test_rows_that_are_named_by_tokens_are_word_vectors():
    words = pd.DataFrame(np.ones((4, 4)), index=["the", '"', "1,000", "007"])
    source = read(saved(pd.concat([words, FRAME[::-1]]).to_csv()))
    assert_array_equal(source.embeddings, TABLE[:120])
    assert source.facts == {
        "tokens": 'bare, "0" to "119" (123 has no vector)',
        "layout": "a header, then rows from line 2, with 4 values and the labels in column 1",
    }


@pytest.mark.parametrize("header", [True, False])
def test_a_table_of_whole_numbers_keeps_its_first_row_and_column(header):
    one_hot = np.eye(10, dtype=int)[np.arange(40) % 10]
    assert_array_equal(read(saved(pd.DataFrame(one_hot).to_csv(index=False, header=header))).embeddings, one_hot)


def test_an_index_of_token_ids_is_read_with_the_tokenizer():
    vocabulary = table().astype(np.float64)
    tokenizer_of().save("tokenizer.json")
    found = read(saved(pd.DataFrame(vocabulary).to_csv()), tokenizer="tokenizer.json")
    assert_array_equal(found.embeddings, vocabulary[BARE])


@pytest.mark.parametrize("classes", [2, 7])
def test_a_column_of_classes_is_pointed_out(caplog, classes):
    read(saved(NAMED.assign(residue=np.arange(len(TABLE)) % classes).to_csv()))
    assert "Column 6 of table.csv has only whole numbers" in caplog.text


FAULTS = {
    "counted from 1": FRAME.set_axis(range(1, len(TABLE) + 1)).to_csv(),
    "an empty row": FRAME.drop(7).reindex(FRAME.index).to_csv(index=False, header=False),
    "an empty cell": FRAME.mask(TABLE[7, 1] == FRAME).to_csv(),
    "an empty cell in the first row": FRAME.mask(TABLE[0, 1] == FRAME).to_csv(index=False, header=False),
    "a spreadsheet's error in the first cell": f"#N/A,0.5,0.5,0.5\n{PLAIN}",
    "a short first row": f"0.5,0.5\n{PLAIN}",
    "cut in a row": PLAIN[:-30],
    "cut in a value": savetxt(TABLE / 1000, delimiter=",")[:-5],
    "a header or a row": FRAME[[0, 1]].to_csv(index=False),
    "two columns of labels": SHUFFLED.set_axis(range(len(TABLE), 0, -1)).to_csv(),
    "a missing number": FRAME.drop(12).to_csv(),
    "a number twice": FRAME.rename(index={50: 51}).to_csv(),
    "typographic minus": PLAIN.replace("-", "−"),
    "typographic minus in all the first row": "−0.5,−0.5,−0.5,−0.5\n" + savetxt(abs(TABLE), delimiter=","),
    "arrays": pd.DataFrame({"embedding": list(np.tile(TABLE, 4))}).to_csv(),
    "lists": pd.DataFrame({"embedding": TABLE.tolist()}).to_csv(),
    "lines of JSON": "".join(f"{row}\n" for row in TABLE.tolist()),
    "appended early": FRAME[:30].to_csv(index=False) + FRAME[30:].to_csv(index=False),
    "appended late": FRAME[:110].to_csv(index=False) + FRAME[110:].to_csv(index=False),
    "appended with names": NAMED[:30].to_csv(index=False) + NAMED[30:].to_csv(index=False),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_table_that_could_be_misread_is_refused(fault):
    with pytest.raises(UserError, match=r"table\.csv"):
        read(saved(FAULTS[fault]))
