"""Opening a user's file, which may be compressed, and naming it if a library cannot read it.

with reading(path), path.open("rb") as raw:
    text = decoded(decompressed(raw)).read()
"""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from xopen import xopen

from ..errors import NumscopeError, UserError, in_a_line

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")


@contextmanager
def reading(name: str | Path) -> Iterator[None]:
    """Turn a library's failure to decompress, decode or parse a file into a UserError with the file's name."""
    try:
        yield
    except (NumscopeError, MemoryError):
        raise
    except Exception as error:  # each codec and each parser has classes of its own
        if isinstance(error, OSError) and error.errno:  # the system's failure, not the file's
            raise OSError(error.errno, error.strerror, error.filename or str(name)) from None
        raise UserError(f"Cannot read {name} ({in_a_line(error)}). Fetch or save it again.") from error


def decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    """Return a stream of the file's content, which is `raw` itself unless that is compressed."""
    return cast(io.BufferedReader, xopen(raw, "rb", threads=0))  # no subprocess, so `raw.tell()` shows the progress


def decoded(content: io.BufferedReader, encoding: str = "utf-8") -> io.TextIOWrapper:
    """Return a stream of text whose lines end in LF. A byte that does not fit the encoding becomes a lone surrogate.

    A byte-order mark overrides `encoding`. Under "utf-8", UTF-16 and UTF-32 are also recognised without one.
    """
    detected = json.detect_encoding(content.peek(4)[:4])
    if encoding == "utf-8" or detected in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = detected
    wide = codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))
    return io.TextIOWrapper(content, encoding, errors="surrogatepass" if wide else "surrogateescape")
