"""The first step of `numscope prepare`: tokenizing on every core, into files from which a killed command resumes.

One thread reads, the others tokenize, and their results are written in the order of the reading, so the
bytes never depend on the number of workers. Now and then a cursor is saved to a journal.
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
from .corpus_files import CorpusFile, chain_checksum, file_sha256
from .records import BadRecord, read_documents
from .tokenizer import Encoded, Tokenizer

CHUNK_CHARACTERS = 1 << 20
TOKENS_BETWEEN_SAVES = 1 << 23
BAD_RECORDS_SHOWN = 10

TOKEN = np.dtype("<u4")
DOCUMENT = np.dtype([("hash", "<u4"), ("length", "<u4")])

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadOptions:
    """The flags that say how records are read."""

    column: str | None
    encoding: str
    skip_bad: bool


@dataclass(frozen=True)
class Cursor:
    """A point to resume from: all sources before `source` are done, and `records` of that one."""

    source: int = 0
    records: int = 0
    stamp: str = ""
    """A checksum of the settings and of the sources' stamps up to this one. If it changes, the work is redone."""
    checksum: str = ""
    """A checksum of the content of the finished sources."""
    empty: int = 0
    skipped: int = 0
    documents: int = 0
    tokens: int = 0
    """The tokens written, separators included."""


Chunk = tuple[list[str], bytes, Cursor]
"""Texts, four bytes of hash for each, and the cursor after them."""


class Staging:
    """Tokenizes the sources into `folder`: one file of tokens, and one of each document's hash and length."""

    def __init__(self, folder: Path, sources: list[CorpusFile], tokenizer: Tokenizer, options: ReadOptions) -> None:
        self.folder, self.sources, self.tokenizer, self.options = folder, sources, tokenizer, options
        self.tokens_file, self.documents_file = folder / "tokens", folder / "documents"
        settings = json.dumps([tokenizer.sha256, options.column, options.encoding])
        stamps = [source.stamp for source in sources] + ["end"]
        self._stamps = list(accumulate(stamps, chain_checksum, initial=settings))[1:]
        self.cursors = [cursor for cursor in read_journal(folder) if self._is_valid(cursor)]

    def _is_valid(self, cursor: Cursor) -> bool:
        lengths = {
            self.tokens_file: cursor.tokens * TOKEN.itemsize,
            self.documents_file: cursor.documents * DOCUMENT.itemsize,
        }
        return (
            self._stamps[cursor.source : cursor.source + 1] == [cursor.stamp]
            and (self.options.skip_bad or not cursor.skipped)
            and all(file.exists() and file.stat().st_size >= length for file, length in lengths.items())
        )

    def run(self, workers: int) -> Cursor:
        """Tokenize everything after the last valid cursor, and return the final cursor."""
        cursor = self.cursors[-1] if self.cursors else Cursor()
        if self.cursors:
            logger.info("Resuming after %s documents.", f"{cursor.documents:,}")
        self._write_journal()  # before the files are cut, so that no later cursor outlives its tokens
        sizes = [source.size for source in self.sources]
        with (
            self.tokens_file.open("ab") as tokens_file,
            self.documents_file.open("ab") as documents_file,
            progress("Tokenizing", sum(sizes), sum(sizes[: cursor.source])) as advance,
            closing(self._chunks(cursor, lambda size: advance(size, f"{cursor.tokens:,} tokens"))) as chunks,
            closing(_encode_in_order(self.tokenizer, chunks, workers)) as results,
        ):
            tokens_file.truncate(cursor.tokens * TOKEN.itemsize)
            documents_file.truncate(cursor.documents * DOCUMENT.itemsize)
            saved = cursor.tokens
            for (tokens, lengths), hashes, after in results:
                tokens_file.write(tokens.astype(TOKEN, copy=False).data)
                documents_file.write(np.rec.fromarrays([np.frombuffer(hashes, "<u4"), lengths], DOCUMENT).tobytes())
                cursor = replace(after, documents=cursor.documents + len(lengths), tokens=cursor.tokens + len(tokens))
                if cursor.tokens - saved >= TOKENS_BETWEEN_SAVES:
                    for file in (tokens_file, documents_file):
                        file.flush()
                        os.fsync(file.fileno())
                    self.cursors.append(cursor)
                    self._write_journal()
                    saved = cursor.tokens
        return cursor

    def _write_journal(self) -> None:
        # The last cursor of each source is kept: mending a later file then costs none of the earlier work.
        self.cursors = list({cursor.source: cursor for cursor in self.cursors}.values())
        atomic.write_text(self.folder / "journal.json", json.dumps(list(map(asdict, self.cursors))))

    def _chunks(self, start: Cursor, advance: Callable[[int], None]) -> Generator[Chunk, None, None]:
        texts: list[str] = []
        hashes, size = bytearray(), 0
        checksum, empty, skipped = start.checksum, start.empty, start.skipped
        for index, source in islice(enumerate(self.sources), start.source, None):
            done, shown = start.records if index == start.source else 0, 0
            with source.fetched(self.folder) as path, path.open("rb") as raw:
                found = read_documents(raw, source.name, self.options.column, self.options.encoding)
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
                    if size >= CHUNK_CHARACTERS:
                        yield (
                            texts,
                            bytes(hashes),
                            Cursor(index, records, self._stamps[index], checksum, empty, skipped),
                        )
                        texts, hashes, size = [], bytearray(), 0
                        advance(step := max(raw.tell() - shown, 0))
                        shown += step
                checksum = chain_checksum(checksum, file_sha256(path))
            advance(source.size - shown)
        yield texts, bytes(hashes), Cursor(len(self.sources), 0, self._stamps[-1], checksum, empty, skipped)

    def _skip(self, record: BadRecord, count: int) -> None:
        if not self.options.skip_bad:
            raise UserError(f"{record.message}\n--skip-bad leaves out such records, and counts them.")
        if count <= BAD_RECORDS_SHOWN:
            logger.warning("Skipped %s", record.message)


def read_journal(folder: Path) -> list[Cursor]:
    journal = folder / "journal.json"
    return [Cursor(**fields) for fields in json.loads(journal.read_text())] if journal.exists() else []


def _encode_in_order(
    tokenizer: Tokenizer, chunks: Iterator[Chunk], workers: int
) -> Generator[tuple[Encoded, bytes, Cursor], None, None]:
    """Encode chunks in parallel, and yield them in order. Read only far enough ahead to keep the workers busy."""
    pending: deque[tuple[Future[Encoded], bytes, Cursor]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        while True:
            for texts, hashes, cursor in islice(chunks, 2 * workers + 1 - len(pending)):
                pending.append((pool.submit(tokenizer.encode, texts), hashes, cursor))
            if not pending:
                return
            encoded, hashes, cursor = pending.popleft()
            yield encoded.result(), hashes, cursor
    finally:
        pool.shutdown(cancel_futures=True)
