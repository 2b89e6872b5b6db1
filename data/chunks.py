"""Reading a corpus's files as one series of chunks, for the workers of `numscope prepare` to tokenize."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from ..errors import UserError
from .corpus_files import CorpusFile, file_sha256
from .records import BadRecord, read_documents


@dataclass(frozen=True)
class ReadOptions:
    """The flags that say how records are read, and which of their text is kept."""

    column: str | None
    encoding: str
    skip_bad: bool
    max_tokens: int | None
    min_number_share: float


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
    sources: list[CorpusFile], options: ReadOptions, characters: int, scratch: Path, start: tuple[int, int] = (0, 0)
) -> Generator[Chunk, None, None]:
    """Yield chunks of about so many characters, from `start`: a source's index, and the records to pass over in it."""
    first, done = start
    chunk, size, bytes_before = Chunk(), 0, sum(source.size for source in sources[:first])
    try:
        for source in sources[first:]:
            if source.is_remote:
                yield replace(chunk, is_barrier=True)
                chunk, size = Chunk(), 0
            with source.fetched(scratch) as path, path.open("rb") as raw:
                for record in islice(read_documents(raw, source.name, options.column, options.encoding), done, None):
                    if isinstance(record, str):
                        chunk.records.append("" if record.isspace() else record)
                        size += len(record) + 1
                    elif options.skip_bad:
                        chunk.records.append(record)
                        size += len(record.message)
                    else:
                        raise UserError(f"{record.message}\n--skip-bad leaves out such records, and counts them.")
                    if size >= characters:
                        yield replace(chunk, bytes_read=bytes_before + raw.tell())
                        chunk, size = Chunk(), 0
                chunk.records.append(FileEnd(None if options.max_tokens else file_sha256(path)))
            done, bytes_before = 0, bytes_before + source.size
            chunk.bytes_read = bytes_before
    except Exception:
        yield replace(chunk, is_barrier=True)
        raise
    yield chunk
