"""Reading the numbers' vectors from a GloVe, word2vec or fastText file, as a stream.

gensim's `load_word2vec_format` holds every vector in memory, and fails on a byte-order mark, tabs, and the tokens with
spaces that GloVe's 840B file has. So this reader is ours. It stops once it has every number that is wanted. Of a token
that occurs twice the first counts, as in gensim.
"""

import io
import logging
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.decoding import decoded, decompressed
from ..data.vocabulary import FEWEST_NUMBERS, cut_to_tens
from ..errors import UserError
from ..terminal import progress
from . import binary_vectors
from .embeddings import Embeddings

BUFFER = 1 << 18
SAMPLE_LINES = 100
LONGEST_LINE = 1 << 20
TOKENS_BETWEEN_TICKS = 4096

Vectors = Iterator[tuple[str, NDArray[Any]]]

_HEADER = re.compile(r"\s*([0-9]+)[ \t]+([0-9]+)\s*")
# Not str.split, which also cuts at the no-break spaces that tokens hold.
_FIELD = re.compile(r"[^ \t\n]+")
_FIRST_FIELD = re.compile(r"[ \t]*([^ \t\n]*)")

logger = logging.getLogger(__name__)


def read_vectors(path: Path, limit: int) -> Embeddings:
    """Return the vectors of the numbers below `limit`, as far as they run unbroken from 0."""
    wanted = {str(number) for number in range(limit)}
    found: dict[str, NDArray[Any]] = {}
    repeated = []
    with _opened(path) as (content, tick):
        kind, vectors = _reader(content, wanted, tick, path)
        for token, vector in vectors:
            if token in found:
                repeated.append(token)
            found.setdefault(token, vector)
            if len(found) == len(wanted):
                break
    if repeated:
        logger.warning("%s has some numbers twice, such as %s. The first vector counts.", path, repeated[0])
    run = next(number for number in range(len(wanted) + 1) if str(number) not in found)
    if not found:
        raise UserError(
            f"{path} has no number tokens: no vector is named 0, 1, 2 or so. If its lines have no names, and line n "
            "is the number n, save the table with numpy.save."
        )
    if run < FEWEST_NUMBERS:
        raise UserError(f"{path} lacks the number {run}. The probes need each of 0 to {FEWEST_NUMBERS - 1} at least.")
    numbers = range(cut_to_tens(run, limit))
    tokens = f'bare, "0" to "{numbers[-1]}"' + (f" ({run} has no vector)" if run < limit else "")
    return Embeddings(np.stack([found[str(number)] for number in numbers]), kind, {"tokens": tokens})


@contextmanager
def _opened(path: Path) -> Iterator[tuple[io.BufferedReader, Callable[[], None]]]:
    """Open the file's content. Also provide a function to call for each token, which moves the progress bar."""
    with ExitStack() as stack:
        raw: io.BufferedReader = io.BufferedReader(stack.enter_context(io.FileIO(path)), BUFFER)
        advance = stack.enter_context(progress(f"Reading {path.name}", path.stat().st_size))
        tokens = shown = 0

        def tick() -> None:
            nonlocal tokens, shown
            tokens += 1
            if tokens % TOKENS_BETWEEN_TICKS == 0:
                advance(raw.tell() - shown)
                shown = raw.tell()

        try:
            yield (_unzipped(raw, path) if raw.peek(4).startswith(b"PK\3\4") else decompressed(raw)), tick
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, UnicodeError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(f"{path} is truncated or damaged. Download or save it again.") from None


def _unzipped(raw: io.BufferedReader, path: Path) -> io.BufferedReader:
    archive = zipfile.ZipFile(raw)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if any(name.endswith((".pkl", ".npy")) for name in members):
        raise _unknown(path)
    if len(members) != 1:
        raise UserError(f"{path} holds {len(members)} files: {', '.join(members[:6])}. Unpack it, and name one.")
    member: Any = archive.open(members[0])
    return io.BufferedReader(member, BUFFER)


def _reader(
    content: io.BufferedReader, wanted: Collection[str], tick: Callable[[], None], path: Path
) -> tuple[str, Vectors]:
    """Return the format's name and its vectors. The content decides, since `.bin` and `.txt` each mean two formats."""
    head = content.peek(4096)
    if head.startswith(binary_vectors.FASTTEXT_MAGIC):
        return "fastText vectors", binary_vectors.fasttext(content, wanted, tick, path)
    if binary_vectors.is_word2vec(head):
        return "word2vec vectors", binary_vectors.word2vec(content, wanted, tick, path)
    return "word vectors", _text(decoded(content, "utf-8"), wanted, tick, path)


def _text(text: io.TextIOWrapper, wanted: Collection[str], tick: Callable[[], None], path: Path) -> Vectors:
    """Yield the wanted vectors of a text file: a token and its values on each line, perhaps after a header."""
    lines: Iterator[tuple[int, str]] = enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), start=1)
    lines = ((number, line) for number, line in lines if not line.isspace())
    sample = list(islice(lines, SAMPLE_LINES))
    widths = Counter(
        len(fields) - 1 for _, line in sample if (fields := _FIELD.findall(line)) and _is_float(fields[-1])
    )
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    if not width or widths.total() < len(sample) / 2:
        raise _unknown(path)

    promised = 0
    header = _HEADER.fullmatch(sample[0][1])
    if header and (width > 1 or (header[2] == "1" and int(header[1]) >= len(sample) - 1)):
        promised, sample = int(header[1]), sample[1:]
        if int(header[2]) != width:
            raise UserError(f"{path} says that a vector has {header[2]} values, but most have {width}. Mend it.")

    count, met = 0, set()
    too_long: dict[str, tuple[int, int]] = {}
    for number, line in chain(sample, lines):
        count += 1
        tick()
        start = _FIRST_FIELD.match(line)
        if not start or (token := start[1]) not in wanted:
            continue
        values = _FIELD.findall(line, start.end())
        if len(values) > width:  # a token with spaces, such as "1 1/2", unless the number has no other line
            if all(map(_is_float, values)):
                too_long.setdefault(token, (number, len(values)))
            continue
        if len(values) < width and token not in met:
            raise _ragged(path, number, token, len(values), width)
        if bad := [value for value in values if not _is_float(value)]:
            raise UserError(f"{path}, line {number}: {bad[0][:20]!r} is not a number. Mend the line.")
        met.add(token)
        yield token, np.array(values, dtype=np.float64)
    if count < promised:
        raise UserError(f"{path} is truncated: it has {count:,} of its {promised:,} vectors. Download it again.")
    missing = next(str(number) for number in range(len(wanted) + 1) if str(number) not in met)
    if missing in too_long:
        raise _ragged(path, too_long[missing][0], missing, too_long[missing][1], width)


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _ragged(path: Path, line: int, token: str, values: int, width: int) -> UserError:
    return UserError(f"{path} is ragged: on line {line}, {token} has {values} values, not {width}. Mend the line.")


def _unknown(path: Path) -> UserError:
    why = "" if path.stat().st_size else ", which is empty"
    return UserError(
        f"Cannot probe {path}{why}. Give a run, a Hugging Face model, a safetensors or .npy file, or the "
        "vectors of GloVe, word2vec or fastText."
    )
