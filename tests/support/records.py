"""Records written in each format of a corpus, and read back without a disk."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet

from numscope.data.prepare.readers import read_documents
from numscope.errors import UserError


def read(name, content, **options):
    content = content.encode() if isinstance(content, str) else content
    return list(read_documents(io.BufferedReader(io.BytesIO(content)), name, **options))


def refusal(name, content, **options):
    """The message with which `prepare` would stop: about the file, or about its first bad record."""
    try:
        return next(str(found) for found in read(name, content, **options) if not isinstance(found, str))
    except UserError as error:
        return str(error)


def as_jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_csv(rows, delimiter=","):
    writer = csv.DictWriter(file := io.StringIO(), rows[0], delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def as_parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=7)
    return file.getvalue()


def as_arrow(rows, writer=pyarrow.ipc.new_stream):
    table = pyarrow.Table.from_pylist(rows)
    with writer(file := io.BytesIO(), table.schema) as opened:
        opened.write_table(table, max_chunksize=280)
    return file.getvalue()
