"""The long step of preparing: text becomes tokens on every core, in files that survive a kill.

One thread reads, the others tokenize, and their results are written in the order of the reading, so the
bytes never depend on the number of workers. Now and then a mark in a journal says how far the work has got.
"""

import hashlib
import json
import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, islice
from pathlib import Path

import numpy as np

from .. import atomic
from ..errors import UserError
from ..terminal import progress
from .corpus_files import CorpusFile, chained, file_sha256
from .records import BadRecord, read_documents
from .tokenizer import Encoded, Tokenizer

BATCH_CHARACTERS = 1 << 20
TOKENS_BETWEEN_MARKS = 1 << 23
BAD_RECORDS_SHOWN = 10

TOKEN = np.dtype("<u4")
DOCUMENT = np.dtype([("hash", "<u4"), ("length", "<u4")])

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """How records are read."""

    column: str | None
    encoding: str
    skip_bad: bool


@dataclass(frozen=True)
class Mark:
    """A point in the work: all sources before `source` are done, and `records` of that one."""

    source: int = 0
    records: int = 0
    stamp: str = ""
    """Of the settings, and the sources up to this one. While it holds, so does the work."""
    checksum: str = ""
    """Of the content of the sources that are done."""
    empty: int = 0
    skipped: int = 0
    documents: int = 0
    tokens: int = 0
    """With separators."""


Batch = tuple[list[str], bytes, Mark]
"""Texts, four bytes of hash for each, and the point after them."""


class Staging:
    def __init__(self, folder: Path, sources: list[CorpusFile], tokenizer: Tokenizer, reading: Reading) -> None:
        self.folder, self.sources, self.tokenizer, self.reading = folder, sources, tokenizer, reading
        self.tokens_file, self.documents_file = folder / "tokens", folder / "documents"
        settings = json.dumps([tokenizer.sha256, reading.column, reading.encoding])
        stamps = [source.stamp for source in sources] + ["end"]
        self._stamps = list(accumulate(stamps, chained, initial=settings))[1:]
        self.marks = [mark for mark in read_journal(folder) if self._holds(mark)]

    def _holds(self, mark: Mark) -> bool:
        lengths = {
            self.tokens_file: mark.tokens * TOKEN.itemsize,
            self.documents_file: mark.documents * DOCUMENT.itemsize,
        }
        return (
            self._stamps[mark.source : mark.source + 1] == [mark.stamp]
            and (self.reading.skip_bad or not mark.skipped)
            and all(file.exists() and file.stat().st_size >= length for file, length in lengths.items())
        )

    def run(self, workers: int) -> Mark:
        """Tokenize whatever the last good mark does not cover, and return the final mark."""
        mark = self.marks[-1] if self.marks else Mark()
        if self.marks:
            logger.info("Resuming after %s documents.", f"{mark.documents:,}")
        self._write_journal()  # before the files are cut, so that no later mark outlives its tokens
        sizes = [source.size for source in self.sources]
        with (
            self.tokens_file.open("ab") as tokens_file,
            self.documents_file.open("ab") as documents_file,
            progress("Tokenizing", sum(sizes), sum(sizes[: mark.source])) as advance,
            closing(self._batches(mark, lambda size: advance(size, f"{mark.tokens:,} tokens"))) as batches,
            closing(_in_order(self.tokenizer, batches, workers)) as results,
        ):
            tokens_file.truncate(mark.tokens * TOKEN.itemsize)
            documents_file.truncate(mark.documents * DOCUMENT.itemsize)
            marked = mark.tokens
            for (tokens, lengths), hashes, after in results:
                tokens_file.write(tokens.astype(TOKEN, copy=False).data)
                documents_file.write(np.rec.fromarrays([np.frombuffer(hashes, "<u4"), lengths], DOCUMENT).tobytes())
                mark = replace(after, documents=mark.documents + len(lengths), tokens=mark.tokens + len(tokens))
                if mark.tokens - marked >= TOKENS_BETWEEN_MARKS:
                    for file in (tokens_file, documents_file):
                        file.flush()
                        os.fsync(file.fileno())
                    self.marks.append(mark)
                    self._write_journal()
                    marked = mark.tokens
        return mark

    def _write_journal(self) -> None:
        # The last mark of each source is kept: mending a later file then costs none of the earlier work.
        self.marks = list({mark.source: mark for mark in self.marks}.values())
        atomic.write_text(self.folder / "journal.json", json.dumps(list(map(asdict, self.marks))))

    def _batches(self, start: Mark, advance: Callable[[int], None]) -> Generator[Batch, None, None]:
        texts: list[str] = []
        hashes, size = bytearray(), 0
        checksum, empty, skipped = start.checksum, start.empty, start.skipped
        for index, source in islice(enumerate(self.sources), start.source, None):
            done, shown = start.records if index == start.source else 0, 0
            with source.fetched(self.folder) as path, path.open("rb") as raw:
                found = read_documents(raw, source.name, self.reading.column, self.reading.encoding)
                for records, text in enumerate(islice(found, done, None), done + 1):
                    if isinstance(text, BadRecord):
                        skipped += 1
                        self._skip(text, skipped)
                    elif not text or text.isspace():
                        empty += 1
                    else:
                        texts.append(text)
                        hashes += hashlib.sha256(text.encode()).digest()[:4]
                        size += len(text)
                    if size >= BATCH_CHARACTERS:
                        yield (
                            texts,
                            bytes(hashes),
                            Mark(index, records, self._stamps[index], checksum, empty, skipped),
                        )
                        texts, hashes, size = [], bytearray(), 0
                        advance(step := max(raw.tell() - shown, 0))
                        shown += step
                checksum = chained(checksum, file_sha256(path))
            advance(source.size - shown)
        yield texts, bytes(hashes), Mark(len(self.sources), 0, self._stamps[-1], checksum, empty, skipped)

    def _skip(self, record: BadRecord, count: int) -> None:
        if not self.reading.skip_bad:
            raise UserError(f"{record.message}\n--skip-bad leaves out such records, and counts them.")
        if count <= BAD_RECORDS_SHOWN:
            logger.warning("Skipped %s", record.message)


def read_journal(folder: Path) -> list[Mark]:
    journal = folder / "journal.json"
    return [Mark(**fields) for fields in json.loads(journal.read_text())] if journal.exists() else []


def _in_order(
    tokenizer: Tokenizer, batches: Iterator[Batch], workers: int
) -> Generator[tuple[Encoded, bytes, Mark], None, None]:
    """Encode batches side by side, reading only so far ahead as keeps every worker busy."""
    pending: deque[tuple[Future[Encoded], bytes, Mark]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        while True:
            for texts, hashes, mark in islice(batches, 2 * workers + 1 - len(pending)):
                pending.append((pool.submit(tokenizer.encode, texts), hashes, mark))
            if not pending:
                return
            encoded, hashes, mark = pending.popleft()
            yield encoded.result(), hashes, mark
    finally:
        pool.shutdown(cancel_futures=True)
