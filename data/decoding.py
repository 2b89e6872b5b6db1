"""Opening a file's bytes as a stream of text: decompression, and then decoding."""

import bz2
import codecs
import gzip
import importlib
import io
import json
import lzma
import sys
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
        stream = _zstd_file(raw)
    elif head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        stream = bz2.BZ2File(raw)
    elif head.startswith(b"\xfd7zXZ\0"):
        stream = lzma.LZMAFile(raw)  # noqa: SIM115
    else:
        return raw
    return io.BufferedReader(stream, _BUFFER)


def _zstd_file(raw: io.BufferedReader) -> Any:
    """Open a zstd stream with any window, also that of `zstd --long=31`. Like bz2, it raises OSError on bad data."""
    # Arrow's reader cannot widen its window, and the zstandard package's ends silently where a file is cut.
    zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

    class ZstdFile(zstd.ZstdFile):  # type: ignore[name-defined]
        def read(self, size: int = -1) -> bytes:
            try:
                return super().read(size)
            except zstd.ZstdError as error:
                raise OSError(str(error)) from None

        readinto = io.BufferedIOBase.readinto  # which calls `read`

    window = zstd.DecompressionParameter.window_log_max
    return ZstdFile(raw, options={window: window.bounds()[1]})


def decoded(content: io.BufferedReader, encoding: str) -> io.TextIOWrapper:
    """Return a stream of text whose lines end in LF. A byte that does not fit the encoding becomes a lone surrogate.

    A byte-order mark overrides `encoding`. Under "utf-8", UTF-16 and UTF-32 are also recognised without one.
    """
    detected = json.detect_encoding(content.peek(4)[:4])
    if encoding == "utf-8" or detected in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = detected
    wide = codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))
    return io.TextIOWrapper(content, encoding, errors="surrogatepass" if wide else "surrogateescape")
