"""Streaming readers for the binary files of word2vec and fastText.

gensim loads both whole, which takes 7 GB for fastText's published models, and it refuses supervised fastText models.
"""

import io
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError

FASTTEXT_MAGIC = struct.pack("<i", 793712314)
FLOAT = np.dtype("<f4")
SUPERVISED = 3
WIDEST = LONGEST_TOKEN = 1 << 16
LONGEST_PHRASE = 256

_HEADER = re.compile(rb"([0-9]+) ([0-9]+)[ \r]*\n")
_REST_OF_PHRASE = re.compile(rb"[^\0-\x1f]{0,%d} " % (LONGEST_PHRASE - 1))


def reader_for(head: bytes) -> tuple[str, Callable[..., Iterator[tuple[str, NDArray[Any]]]]] | None:
    """Return the name and the reader of the binary format that begins so, if there is one."""
    if head.startswith(FASTTEXT_MAGIC):
        return "fastText vectors", fasttext
    return ("word2vec vectors", word2vec) if _is_word2vec(head) else None


def _is_word2vec(head: bytes) -> bool:
    """Return True for word2vec's binary. Its text has the same header, but floats soon hold a control byte."""
    header = _HEADER.match(head)
    return header is not None and re.search(rb"[\0-\x08\x0e-\x1a]", head) is not None and not _is_text(head, header)


def _is_text(head: bytes, header: re.Match[bytes]) -> bool:
    """Return True if the first line's values are text. Its token cannot tell, since it may hold any byte."""
    values = rb"([ \t]+[-+.0-9eE]+){%d}" % min(int(header[2]), 8)
    return re.match(rb"[^ \t\n]*" + values + rb"\s", head[header.end() :]) is not None


def word2vec(
    content: io.BufferedReader, wanted: Collection[str], tick: Callable[[], None], path: Path
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the wanted vectors. After the header come each token, a space, its floats, and perhaps a newline."""
    count, width = map(int, content.readline().split())
    _check_width(width, path)
    size, ahead = width * FLOAT.itemsize, b""
    for entry in range(count):
        tick()
        ahead += content.read(max(0, 2 * LONGEST_PHRASE + size - len(ahead)))
        if b" " not in ahead[:LONGEST_PHRASE]:
            ahead += content.read(LONGEST_TOKEN)
        start = _start_of_vector(ahead, size)
        if not start or len(ahead) < start + size:
            raise UserError(
                f"{path} is truncated or damaged: it breaks off in vector {entry + 1:,} of the {count:,} that its "
                "header promises. Download or save it again."
            )
        token = ahead[: start - 1].lstrip(b"\n").decode("latin-1")
        if token in wanted:
            yield token, np.frombuffer(ahead[start : start + size], FLOAT)
        ahead = ahead[start + size :]
    if (ahead + content.read(64)).strip():
        raise UserError(f"{path} is longer than its header's {count:,} vectors of {width} float32s. Save it as text.")


def _start_of_vector(ahead: bytes, size: int) -> int:
    """Return where the floats begin after a token, or 0 if no token ends.

    gensim writes a token such as `New York` as it is, so the first space need not end it. Floats that are read from
    the wrong byte on have random exponents. So where text and a space follow, the start with the sanest floats wins.
    """
    first = ahead.find(b" ") + 1
    if not first or not (phrase := _REST_OF_PHRASE.match(ahead, first)):
        return first

    def oddness(start: int) -> int:
        values = np.frombuffer(ahead[start : start + size].ljust(size, b"\xff"), FLOAT)
        with np.errstate(invalid="ignore"):
            is_sane = (values == 0) | ((abs(values) > 1e-12) & (abs(values) < 1e6))
        return int(np.sum(~is_sane))

    later = (at + 1 for at in range(first, phrase.end()) if ahead[at] == ord(" ") and _is_utf8(ahead[first:at]))
    return min((first, *later), key=oddness)


def _is_utf8(text: bytes) -> bool:
    return "\ufffd" not in text.decode(errors="replace")


def fasttext(
    content: io.BufferedReader, wanted: Collection[str], tick: Callable[[], None], path: Path
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the wanted vectors: each the mean of the word's row and its n-grams' rows, as in the .vec file.

    A number outside the vocabulary is not made up from n-grams: that would measure its spelling alone.
    """
    from gensim.models.fasttext import ft_ngram_hashes

    _, version, width, *_, model, buckets, shortest, longest, _, _ = _unpack(content, "<14id")
    entries, words, _, _, pruned = _unpack(content, "<3i2q")
    _check_width(width, path)
    if version == 11 and model == SUPERVISED:  # those had no n-grams, whatever they say
        longest = 0
    parts = {}
    for row in range(entries):
        tick()
        token = _until(content, b"\0")
        _unpack(content, "<qb")  # its count and its kind
        if token in wanted and row < words:
            hashes = ft_ngram_hashes(token, shortest, longest, buckets) if buckets > 0 and longest > 0 else []
            parts[token] = [row, *(words + bucket for bucket in hashes)]
    if pruned >= 0 or _unpack(content, "<?")[0]:
        raise UserError(f"{path} is a quantised fastText model. Use its .bin or .vec file.")
    if _unpack(content, "<2q") != (words + buckets, width):
        raise EOFError

    users = defaultdict(list)
    for token, rows in parts.items():
        for row in rows:
            users[row].append(token)
    sums, size, passed = {token: np.zeros(width) for token in parts}, width * FLOAT.itemsize, 0
    for row in sorted(users):
        _skip(content, (row - passed) * size)
        vector, passed = np.frombuffer(_exactly(content, size), FLOAT), row + 1
        for token in users[row]:
            sums[token] += vector
    for token, total in sums.items():
        yield token, (total / len(parts[token])).astype(FLOAT)


def _check_width(width: int, path: Path) -> None:
    if not 0 < width <= WIDEST:
        raise UserError(f"{path} is damaged: it says that a vector has {width:,} values. Download it again.")


def _until(content: io.BufferedReader, end: bytes) -> str:
    """Read through `end`, and return the text before it."""
    token = b""
    while not token.endswith(end):
        ahead = content.read(1)
        if not ahead or len(token) > LONGEST_TOKEN:
            raise EOFError
        token += ahead
    return token[:-1].decode("latin-1")  # only digits matter


def _exactly(content: io.BufferedReader, size: int) -> bytes:
    if len(data := content.read(size)) < size:
        raise EOFError
    return data


def _unpack(content: io.BufferedReader, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, _exactly(content, struct.calcsize(layout)))


def _skip(content: io.BufferedReader, size: int) -> None:
    if content.seekable():
        content.seek(size, io.SEEK_CUR)
        return
    while size:
        size -= len(_exactly(content, min(size, 1 << 20)))
