"""The folder in which a store is prepared: its lock, its free space, and the clean-up after a failure."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...core import atomic
from ...core.atomic import FileLock
from ...core.input_files import COMPRESSED_SUFFIXES
from ...errors import NO_ROOM, NumscopeError, UserError, explain_os_error
from ..store import FILES, MANIFEST, UNFINISHED
from .inputs import CorpusFile
from .readers import format_of
from .staging import TOKEN, read_journal

BYTES_A_TOKEN = 4.5


def check_room(out: Path, sources: list[CorpusFile], vocab: int | None, max_tokens: int | None) -> None:
    """Raise if the disk cannot hold the staged tokens and the store, both estimated from the files' sizes."""

    def expansion(name: str) -> float:
        return 3 if name.lower().endswith(COMPRESSED_SUFFIXES) else 1.7 if format_of(name) == "parquet" else 1

    tokens = sum(source.size * expansion(source.name) for source in sources) / BYTES_A_TOKEN
    tokens = min(tokens, max_tokens or tokens)
    stored = 2 if vocab and vocab <= 1 << 16 else 4
    download = max((source.size for source in sources if source.is_remote), default=0)
    needed = tokens * (TOKEN.itemsize + stored) + download
    free = shutil.disk_usage(out).free + sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    if needed > free:
        raise UserError(
            f"Preparing needs about {needed / 1e9:,.2f} GB, and {out} has {free / 1e9:,.2f} GB free. "
            "Make room, choose another --out, read less with --max-tokens, "
            "or overrule this estimate with --no-disk-check."
        )


@contextmanager
def claimed(out: Path) -> Iterator[Path]:
    """Lock `out`, and yield a folder for temporary files. After a failure it is kept only if work can resume."""
    work, existed = out / UNFINISHED, out.exists()
    ours = work.exists() or (out / MANIFEST).exists()
    if existed and not ours and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not a store. It is never overwritten: choose another --out.")
    refusal = f"Another process is preparing {out}. Wait for it, or choose another --out."
    with FileLock(work / "lock").held(lambda _: refusal):
        try:
            with atomic.writing(out):
                yield work
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            raise NumscopeError(explain_os_error(error)) from None
        finally:
            if (out / MANIFEST).exists():
                shutil.rmtree(work, ignore_errors=True)
            elif not read_journal(work):
                for name in FILES:
                    (out / name).unlink(missing_ok=True)
                shutil.rmtree(work, ignore_errors=True)
                if not existed:
                    with suppress(OSError):
                        out.rmdir()
    with suppress(OSError):  # NFS keeps a folder for as long as a file in it is open
        work.rmdir()
