"""Opening a file's bytes as a stream of text: decompression, and then decoding."""

import bz2
import codecs
import gzip
import io
import json
import lzma
from typing import Any

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")

_BUFFER = 1 << 18


def decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    """Return a stream of the file's content, which is `raw` itself unless that is compressed."""
    # pyarrow and smart_open choose a codec by the file's name, and files of word vectors may have any name.
    head = raw.peek(10)
    stream: Any
    if head.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=raw)
    elif head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"\x2a\x4d\x18":  # a frame, or a skippable one
        # Arrow's reader fails on a truncated file, where the zstandard package's just ends.
        import pyarrow

        stream = pyarrow.CompressedInputStream(raw, "zstd")
    elif head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        stream = bz2.BZ2File(raw)
    elif head.startswith(b"\xfd7zXZ\0"):
        stream = lzma.LZMAFile(raw)  # noqa: SIM115
    else:
        return raw
    return io.BufferedReader(stream, _BUFFER)


def decoded(content: io.BufferedReader, encoding: str) -> io.TextIOWrapper:
    """Return a stream of text whose lines end in LF. A byte that does not fit the encoding becomes a lone surrogate.

    A byte-order mark overrides `encoding`. Under "utf-8", UTF-16 and UTF-32 are also recognised without one.
    """
    detected = json.detect_encoding(content.peek(4)[:4])
    if encoding == "utf-8" or detected in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = detected
    wide = codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))
    return io.TextIOWrapper(content, encoding, errors="surrogatepass" if wide else "surrogateescape")
