"""The first step of `numscope prepare`: tokenizing on every core, into files from which a killed command resumes.

One thread reads ahead, and the others tokenize. Records are counted and written in the order of the reading, so
neither the bytes nor the counts depend on the number of workers. Now and then a cursor is saved to a journal.
"""

import hashlib
import json
import logging
import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from itertools import accumulate, chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...core import atomic
from ...core.terminal import progress
from ...errors import UserError
from ..tokenizer import Encoded, HuggingFaceTokenizer, Tokenizer
from .fields import BadRecord
from .inputs import CorpusFile, HubFile, Recipe, chain_checksum, file_sha256
from .readers import read_documents

CHUNK_CHARACTERS = 1 << 20
TOKENS_BETWEEN_SAVES = 1 << 23
CHARACTERS_BETWEEN_SAVES = 1 << 26
"""A filter may keep few tokens of much text, so the characters read lead to a save too."""
BAD_RECORDS_SHOWN = 10

TOKEN = np.dtype("<u4")
DOCUMENT = np.dtype([("hash", "<u4"), ("length", "<u4")])


_DIGIT = re.compile(r"\d")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileEnd:
    """The mark after a file's last record."""

    sha256: str | None
    """None under `max_tokens`, where the checksum is of the texts read."""


@dataclass
class Chunk:
    """Consecutive records, of one file or several. A blank record is ""."""

    records: list[str | BadRecord | FileEnd] = field(default_factory=list)
    bytes_read: int = 0
    """How far the reading has got in all the files, for the progress bar."""
    is_barrier: bool = False
    """If True, a download or an error comes next. Finish this chunk first, since it may be the last one needed."""

    @property
    def texts(self) -> list[str]:
        return [record for record in self.records if isinstance(record, str) and record]


def read_chunks(
    sources: list[CorpusFile], recipe: Recipe, characters: int, scratch: Path, start: tuple[int, int] = (0, 0)
) -> Generator[Chunk, None, None]:
    """Yield chunks of about so many characters, from `start`: a source's index, and the records to pass over in it."""
    first, done = start
    chunk, size, bytes_before = Chunk(), 0, sum(source.size for source in sources[:first])
    try:
        for source in sources[first:]:
            if isinstance(source, HubFile):
                yield replace(chunk, is_barrier=True)
                chunk, size = Chunk(), 0
            with source.fetched(scratch) as path, path.open("rb") as raw:
                for record in islice(read_documents(raw, source.name, recipe.text_column, recipe.encoding), done, None):
                    if isinstance(record, str):
                        chunk.records.append("" if record.isspace() else record)
                        size += len(record) + 1
                    elif recipe.skip_bad:
                        chunk.records.append(record)
                        size += len(str(record))
                    else:
                        raise UserError(f"{record}\n--skip-bad leaves out such records, and counts them.")
                    if size >= characters:
                        yield replace(chunk, bytes_read=bytes_before + raw.tell())
                        chunk, size = Chunk(), 0
                chunk.records.append(FileEnd(None if recipe.max_tokens else file_sha256(path)))
            done, bytes_before = 0, bytes_before + source.size
            chunk.bytes_read = bytes_before
    except Exception:
        yield replace(chunk, is_barrier=True)
        raise
    yield chunk


@dataclass
class Cursor:
    """A point to resume from: all sources before `source` are done, and `records` of that one."""

    source: int = 0
    records: int = 0
    stamp: str = ""
    """A checksum of the settings and of the sources' stamps up to this one. If it changes, the work is redone."""
    checksum: str = ""
    """A checksum of the finished sources' bytes. Under `max_tokens`, of the texts read: a file may stay unfinished."""
    empty: int = 0
    skipped: int = 0
    documents: int = 0
    tokens: int = 0
    """The tokens written, separators included."""
    read_documents: int = 0
    read_characters: int = 0
    kept_characters: int = 0
    """Those that passed `min_number_share`. A document that is cut at `max_tokens` counts whole."""

    @property
    def kept_tokens(self) -> int:
        """The tokens written, without separators. `max_tokens` limits these."""
        return self.tokens - self.documents


Tokenized = tuple[Chunk, list[str], Encoded]
"""A chunk, what is kept of each of its texts ("" for nothing), and the tokens of what is kept."""


class Staging:
    """Tokenizes the sources into `folder`: one file of tokens, and one of each document's hash and length."""

    def __init__(self, folder: Path, sources: list[CorpusFile], tokenizer: Tokenizer, recipe: Recipe) -> None:
        self.folder, self.sources, self.tokenizer, self.recipe = folder, sources, tokenizer, recipe
        self.tokens_file, self.documents_file = folder / "tokens", folder / "documents"
        settings = [tokenizer.sha256, recipe.text_column, recipe.encoding]
        # These are added only where they matter, so that older journals stay valid.
        if isinstance(tokenizer, HuggingFaceTokenizer):
            settings.append(f"separator: {tokenizer.vocabulary.separator_id}")
        if recipe.max_tokens or recipe.min_number_share:
            settings.append(f"limited: {bool(recipe.max_tokens)}, share: {recipe.min_number_share}")
        stamps = [source.stamp for source in sources] + ["end"]
        self._stamps = list(accumulate(stamps, chain_checksum, initial=json.dumps(settings)))[1:]
        self.cursors = [cursor for cursor in read_journal(folder) if self._is_valid(cursor)]

    def _is_valid(self, cursor: Cursor) -> bool:
        lengths = {
            self.tokens_file: cursor.tokens * TOKEN.itemsize,
            self.documents_file: cursor.documents * DOCUMENT.itemsize,
        }
        return (
            self._stamps[cursor.source : cursor.source + 1] == [cursor.stamp]
            and (self.recipe.skip_bad or not cursor.skipped)
            and not self.is_full(cursor)
            and all(file.exists() and file.stat().st_size >= length for file, length in lengths.items())
        )

    def is_full(self, cursor: Cursor) -> bool:
        """Return True if the cursor has reached `max_tokens`."""
        return self.recipe.max_tokens is not None and cursor.kept_tokens >= self.recipe.max_tokens

    def run(self, workers: int) -> Cursor:
        """Tokenize from the last valid cursor to the end of the text or to `max_tokens`. Return the final cursor."""
        saved = self.cursors[-1] if self.cursors else Cursor()
        if self.cursors:
            logger.info("Resuming after %s documents.", f"{saved.documents:,}")
        self._write_journal()  # before the files are cut, so that no later cursor outlives its tokens
        cursor, sizes = replace(saved), [source.size for source in self.sources]
        chunks = read_chunks(self.sources, self.recipe, CHUNK_CHARACTERS, self.folder, (saved.source, saved.records))
        total = sum(sizes)
        shown = self._bytes_done(saved, sum(sizes[: saved.source]), total)
        with (
            self.tokens_file.open("ab") as tokens_file,
            self.documents_file.open("ab") as documents_file,
            progress("Tokenizing", total, shown) as advance,
            closing(chunks),
            closing(_map_in_order(self._tokenize, chunks, workers)) as results,
        ):
            tokens_file.truncate(cursor.tokens * TOKEN.itemsize)
            documents_file.truncate(cursor.documents * DOCUMENT.itemsize)
            for chunk, kept, (tokens, lengths) in results:
                documents = self._count(cursor, chunk, iter(kept), iter(lengths.tolist()))
                if is_full := self.is_full(cursor):
                    end = int(documents["length"].sum()) - 1
                    tokens = np.append(tokens[:end], self.tokenizer.vocabulary.separator_id)
                tokens_file.write(tokens.astype(TOKEN, copy=False).data)
                documents_file.write(documents.tobytes())
                if is_full:
                    break
                if (
                    cursor.tokens - saved.tokens >= TOKENS_BETWEEN_SAVES
                    or cursor.read_characters - saved.read_characters >= CHARACTERS_BETWEEN_SAVES
                ):
                    for file in (tokens_file, documents_file):
                        file.flush()
                        os.fsync(file.fileno())
                    self.cursors.append(saved := replace(cursor, stamp=self._stamps[cursor.source]))
                    self._write_journal()
                step = max(self._bytes_done(cursor, chunk.bytes_read, total) - shown, 0)
                advance(step, f"{cursor.kept_tokens:,} tokens")
                shown += step
        return cursor

    def _bytes_done(self, cursor: Cursor, bytes_read: int, total: int) -> int:
        """Return the progress out of `total` bytes: through the text or towards `max_tokens`, whichever is further."""
        limit = self.recipe.max_tokens
        return max(bytes_read, total * cursor.kept_tokens // limit if limit else 0)

    def _write_journal(self) -> None:
        # The last cursor of each source is kept: mending a later file then costs none of the earlier work.
        self.cursors = list({cursor.source: cursor for cursor in self.cursors}.values())
        atomic.write_text(self.folder / "journal.json", json.dumps(list(map(asdict, self.cursors))))

    def _tokenize(self, chunk: Chunk) -> Tokenized:
        share = self.recipe.min_number_share
        kept = keep_number_rich(chunk.texts, self.tokenizer, share) if share else chunk.texts
        return chunk, kept, self.tokenizer.encode([text for text in kept if text])

    def _count(self, cursor: Cursor, chunk: Chunk, kept: Iterator[str], lengths: Iterator[int]) -> NDArray[np.void]:
        """Move the cursor over a chunk's records, and return the hash and length of each document to write.

        At `max_tokens` the document is cut short, and the later records are ignored.
        """
        limit, documents = self.recipe.max_tokens, []
        for record in chunk.records:
            if self.is_full(cursor):
                break
            cursor.records += 1
            if isinstance(record, FileEnd):
                cursor.source, cursor.records = cursor.source + 1, 0
                if record.sha256:
                    cursor.checksum = chain_checksum(cursor.checksum, record.sha256)
            elif isinstance(record, BadRecord):
                cursor.skipped += 1
                if cursor.skipped <= BAD_RECORDS_SHOWN:
                    logger.warning("Skipped %s", record)
            elif not record:
                cursor.empty += 1
            else:
                cursor.read_documents += 1
                cursor.read_characters += len(record)
                if limit:
                    cursor.checksum = _chain_text(cursor.checksum, record)
                if text := next(kept):
                    length = min(next(lengths), limit - cursor.kept_tokens + 1) if limit else next(lengths)
                    # Documents that differ only in dropped paragraphs are duplicates, so the kept text is hashed.
                    documents.append((int.from_bytes(hashlib.sha256(text.encode()).digest()[:4], "little"), length))
                    cursor.documents += 1
                    cursor.tokens += length
                    cursor.kept_characters += len(text)
        return np.array(documents, DOCUMENT)


def texts_checksum(sources: list[CorpusFile], recipe: Recipe, documents: int | None) -> str:
    """Return the checksum that a cursor has under `max_tokens` after so many documents of local files, or after all."""
    with closing(read_chunks(sources, recipe, CHUNK_CHARACTERS, scratch=Path())) as chunks:
        return reduce(_chain_text, islice((text for chunk in chunks for text in chunk.texts), documents), "")


def _chain_text(checksum: str, text: str) -> str:
    return chain_checksum(checksum, hashlib.sha256(text.encode()).hexdigest())


def read_journal(folder: Path) -> list[Cursor]:
    journal = folder / "journal.json"
    return [Cursor(**fields) for fields in json.loads(journal.read_text())] if journal.exists() else []


def _map_in_order(
    work: Callable[[Chunk], Tokenized], chunks: Iterable[Chunk], workers: int
) -> Generator[Tokenized, None, None]:
    """Work on chunks in parallel, and yield the results in order. Read only enough ahead to keep the workers busy."""
    pending: deque[Future[Tokenized]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for chunk in chunks:
            pending.append(pool.submit(work, chunk))
            while len(pending) > (0 if chunk.is_barrier else 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def keep_number_rich(texts: list[str], tokenizer: Tokenizer, share: float) -> list[str]:
    """Return each text with only those paragraphs of which at least `share` (above 0) is number tokens.

    A paragraph is a line. That fits text with one line break between paragraphs (FineWeb-Edu), and with two
    (Wikipedia). It is tokenized alone, without its line break. The kept ones are joined by one newline, so that the
    digits at their ends never merge into a new number. A text that keeps none becomes "".
    """
    # Most paragraphs have no digit, and need no tokenizing.
    candidates = [list(filter(_DIGIT.search, text.splitlines())) for text in texts]
    tokens, lengths = tokenizer.encode(list(chain.from_iterable(candidates)))
    separators = np.cumsum(lengths, dtype=np.int64) - 1
    numbers = np.diff(np.cumsum(tokenizer.vocabulary.is_digits[tokens])[separators], prepend=0)
    is_rich = iter((numbers / np.maximum(lengths - 1, 1) >= share).tolist())
    return ["\n".join(paragraph for paragraph in paragraphs if next(is_rich)) for paragraphs in candidates]
