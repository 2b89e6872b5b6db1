"""Turning text into a token store: the work of `numscope prepare`.

inputs.py has the recipe and lists its files, readers.py streams their records, and fields.py finds each record's text.
staging.py tokenizes it into files from which a killed command resumes, and splitting.py turns those into the splits.
"""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from ...core import atomic, host
from ...core.atomic import FileLock
from ...core.flags import flag_of
from ...core.input_files import COMPRESSED_SUFFIXES
from ...core.version import __version__
from ...errors import UserError, check_limit, check_range
from ..store import FILES, MANIFEST, TOKENIZER, UNFINISHED, Store, write_blocks
from ..tokenizer import LLAMA3, HuggingFaceTokenizer, load_tokenizer
from ..vocabulary import OWN, REGROUPINGS, SINGLE
from .inputs import CorpusFile, Dataset, HubFile, Recipe, chain_checksum, file_sha256, local_files
from .readers import format_of
from .splitting import Regrouper, check_vocab_size, choose_held_out, shrink_vocabulary
from .staging import TOKEN, Cursor, Staging, read_journal, texts_checksum

FEW_TOKENS = 2048
MOST_WORKERS = 1024
BYTES_PER_TOKEN = 4.5

logger = logging.getLogger(__name__)


def prepare(recipe: Recipe, out: str | Path, workers: int | None = None, check_disk: bool = True) -> Store:
    """Make the store, finish it if an earlier call was cut short, or return it if it is already made."""
    out = Path(out)
    check_range("--workers", workers, 1)
    check_limit("--workers", workers, MOST_WORKERS)
    if not (out / MANIFEST).exists() or (out / UNFINISHED).exists():
        with claimed(out) as work:
            if not (out / MANIFEST).exists():
                return _make(recipe, out, work, workers or host.cores(), check_disk)
    return _open_finished(recipe, out)


def summary(store: Store) -> dict[str, Any]:
    """Return the counts that `numscope prepare --json` prints. Tokens are counted without separators."""
    train, held_out, unknown_id = store.train, store.held_out, store.manifest["unknown_id"]
    totals = {key: count + held_out.totals[key] for key, count in train.totals.items()}
    unknown = 0 if unknown_id is None else int(train.counts[unknown_id] + held_out.counts[unknown_id])
    return {
        **totals,
        "vocab": len(store.vocabulary),
        "numbers": len(store.vocabulary.number_ids),
        "unknown_share": unknown / max(totals["tokens"], 1),
        **{key: store.manifest["source"][key] for key in ("skipped_records", "empty_records")},
        **{key: _recipe_of(store)[key] for key in ("max_tokens", "min_number_share", "digits")},
        "read": store.manifest.get("read"),
        "train": train.totals,
        "held_out": held_out.totals,
        "store": str(store.path),
        "fingerprint": store.fingerprint,
    }


def _recipe_of(store: Store) -> dict[str, Any]:
    """Return the store's recipe, with the defaults of the flags that are newer than the store."""
    return asdict(Recipe([])) | store.manifest["recipe"]


def _make(recipe: Recipe, out: Path, work: Path, workers: int, check_disk: bool) -> Store:
    plan_file = work / "plan.json"
    plan = json.loads(plan_file.read_text()) if plan_file.exists() else {}
    same_inputs = plan.get("inputs") == recipe.inputs
    # A branch on the hub may have moved since the work began.
    commit, sources = _list_files(recipe, plan["commit"] if same_inputs else None)
    tokenizer = load_tokenizer(recipe.tokenizer)
    if recipe.vocab is not None:
        check_vocab_size(tokenizer.vocabulary, recipe.vocab)
    staging = Staging(work, sources, tokenizer, recipe)
    if read_journal(work) and not staging.cursors:
        if not same_inputs:
            raise UserError(
                f"{out} is an unfinished store of {' '.join(plan['inputs'][:3])}. "
                "Repeat that command, remove the folder, or choose another --out."
            )
        logger.warning("The work saved in %s does not fit these files and flags: starting again.", out)
    if check_disk:
        _check_room(out, sources, recipe.vocab, recipe.max_tokens)
    atomic.write_json(plan_file, {"inputs": recipe.inputs, "commit": commit})
    end = staging.run(workers)
    if end.read_documents and not end.documents:
        raise UserError(
            f"--min-number-share {recipe.min_number_share:g} keeps nothing: no paragraph in "
            f"{' '.join(recipe.inputs[:3])} has that share of number tokens. Lower it, or give other text."
        )
    if not end.documents:
        raise UserError(
            f"There is no text in {' '.join(recipe.inputs[:3])}: {end.empty:,} records are empty "
            f"and {end.skipped:,} are bad."
        )
    store = _finish(recipe, out, staging, end, commit)
    if recipe.max_tokens and not staging.is_full(end):
        logger.warning("The text ran out at %s tokens, short of --max-tokens.", f"{end.kept_tokens:,}")
    _warn(store)
    return store


def _check_room(out: Path, sources: list[CorpusFile], vocab: int | None, max_tokens: int | None) -> None:
    """Raise if the disk cannot hold the staged tokens and the store, both estimated from the files' sizes."""

    def expansion(name: str) -> float:
        return 3 if name.lower().endswith(COMPRESSED_SUFFIXES) else 1.7 if format_of(name) == "parquet" else 1

    tokens = sum(source.size * expansion(source.name) for source in sources) / BYTES_PER_TOKEN
    tokens = min(tokens, max_tokens or tokens)
    stored = 2 if vocab and vocab <= 1 << 16 else 4
    download = max((source.size for source in sources if isinstance(source, HubFile)), default=0)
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
        finally:
            if (out / MANIFEST).exists():
                shutil.rmtree(work, ignore_errors=True)
            elif not read_journal(work):
                for name in (*FILES, TOKENIZER):
                    (out / name).unlink(missing_ok=True)
                shutil.rmtree(work, ignore_errors=True)
                if not existed:
                    with suppress(OSError):
                        out.rmdir()
    with suppress(OSError):  # NFS keeps a folder for as long as a file in it is open
        work.rmdir()


def _list_files(recipe: Recipe, commit: str | None) -> tuple[str | None, list[CorpusFile]]:
    """Return the commit of a dataset on the hub, which is `commit` if that is given, and the files to read."""
    if not recipe.from_hub:
        return None, local_files(recipe.inputs)
    files = Dataset.parse(recipe.inputs[0], recipe.subset).files(commit)
    repo, commit, size = files[0].repo, files[0].commit, sum(file.size for file in files)
    logger.info("%s at commit %s: %d files, %s GB.", repo, commit, len(files), f"{size / 1e9:,.2f}")
    return commit, list(files)


def _finish(recipe: Recipe, out: Path, staging: Staging, end: Cursor, commit: str | None) -> Store:
    splitter = choose_held_out(staging.tokens_file, staging.documents_file, recipe.held_out)
    vocabulary, blocks, unknown_id = staging.tokenizer.vocabulary, splitter.blocks("Writing"), None
    if recipe.vocab is not None and recipe.vocab < len(vocabulary):
        counts = np.zeros(len(vocabulary), np.int64)
        for train, _ in splitter.blocks("Counting"):
            counts += np.bincount(train, minlength=len(vocabulary))
        vocabulary, new_ids = shrink_vocabulary(vocabulary, counts, recipe.vocab)
        blocks, unknown_id = ((new_ids[train], new_ids[held]) for train, held in blocks), recipe.vocab - 1
    if grouping := REGROUPINGS.get(recipe.digits or OWN):
        regrouper = Regrouper(vocabulary, grouping)
        vocabulary = regrouper.vocabulary
        blocks = ((regrouper.regroup(train), regrouper.regroup(held)) for train, held in blocks)
    about = {
        "numscope": __version__,
        "recipe": asdict(recipe),
        "tokenizer": {"name": recipe.tokenizer, "sha256": staging.tokenizer.sha256},
        "source": {
            "files": len(staging.sources),
            "bytes": sum(source.size for source in staging.sources),
            "checksum": end.checksum,
            "stamp": _stamp(staging.sources),
            "commit": commit,
            "skipped_records": end.skipped,
            "empty_records": end.empty,
        },
        "read": _what_was_read(staging, end) if recipe.max_tokens or recipe.min_number_share else None,
        "held_out_by": "position" if splitter.last_bucket is None else "document",
        "unknown_id": unknown_id,
    }
    if isinstance(staging.tokenizer, HuggingFaceTokenizer):
        atomic.write_bytes(out / TOKENIZER, staging.tokenizer.content)
    return write_blocks(out, vocabulary, blocks, about)


def _what_was_read(staging: Staging, end: Cursor) -> dict[str, Any]:
    """Return how much text was read, and how much of it passed the filter."""
    stopped = staging.is_full(end)
    return {
        "files": end.source + 1 if stopped else end.source,
        "documents": end.read_documents,
        "characters": end.read_characters,
        "kept_characters": end.kept_characters,
        "stopped_at_max_tokens": stopped,
    }


def _warn(store: Store) -> None:
    if skipped := store.manifest["source"]["skipped_records"]:
        logger.warning("Bad records skipped: %s.", f"{skipped:,}")
    if (held := len(store.held_out.tokens)) < FEW_TOKENS:
        logger.warning(
            "Only %s tokens are held out: too few for a steady loss, and perhaps for one row of a batch. "
            "Add text, or raise --held-out.",
            f"{held:,}",
        )
    if (numbers := len(store.vocabulary.number_ids)) < 100 and store.digits != SINGLE:
        logger.warning("This tokenizer has single tokens for only %d numbers: too few to probe well.", numbers)


def _open_finished(recipe: Recipe, out: Path) -> Store:
    store = Store.open(out)
    refusal = "A store is never overwritten: choose another --out, or remove it."
    if "recipe" not in store.manifest:
        raise UserError(f"{out} already holds a generated store. {refusal}")
    made, asked = _recipe_of(store), asdict(recipe)
    if {made["digits"], asked["digits"]} == {None, OWN}:
        del asked["digits"]  # both give the same tokens
    if recipe.tokenizer != LLAMA3 and Path(recipe.tokenizer).exists():  # then its content counts, not its path
        tokenizer = load_tokenizer(asked.pop("tokenizer"))
        if tokenizer.sha256 != store.manifest["tokenizer"]["sha256"]:
            raise UserError(f"{out} was prepared with another tokenizer than {recipe.tokenizer} now holds. {refusal}")
        used, declared = (each.pieces[each.separator_id] for each in (store.vocabulary, tokenizer.vocabulary))
        if used != declared:
            raise UserError(f"{out} ends its documents with {used!r}, and the tokenizer with {declared!r}. {refusal}")
    for key in sorted(asked.keys() - {"inputs", "subset"}):
        if made[key] != asked[key] and (key != "skip_bad" or store.manifest["source"]["skipped_records"]):
            how = f"with {flag_of(key)} {made[key]}".removesuffix(" True") if made[key] else f"without {flag_of(key)}"
            raise UserError(f"{out} was prepared {how}. {refusal}")
    if recipe.from_hub and not _same_dataset(recipe, store):
        subset = f" with --subset {made['subset']}" if made["subset"] else ""
        raise UserError(
            f"{out} was prepared from other files: those of {' '.join(made['inputs'][:3])}{subset}. {refusal}"
        )
    if not recipe.from_hub and not _same_text(recipe, store):
        raise UserError(f"{out} was prepared from other text, or the text has changed since. {refusal}")
    store.guard.confirm()
    logger.info("%s is already prepared.", out)
    return store


def _same_dataset(recipe: Recipe, store: Store) -> bool:
    """Return True if the dataset on the hub holds the files that the store was made from."""
    asked, made, source = Dataset.parse(recipe.inputs[0], recipe.subset), _recipe_of(store), store.manifest["source"]
    if source["commit"]:
        return asked.is_same_as(Dataset.parse(made["inputs"][0], made["subset"]), source["commit"])
    # The store was made from files on the disk, which may have been downloaded from there.
    return reduce(chain_checksum, (str(file.sha256) for file in asked.files(max_retries=0)), "") == source["checksum"]


def _same_text(recipe: Recipe, store: Store) -> bool:
    """Return True if the inputs are the store's text: by the files' names and times, or else by their content."""
    made, same_inputs = store.manifest["source"], store.manifest["recipe"]["inputs"] == recipe.inputs
    try:
        sources = local_files(recipe.inputs)
    except UserError as error:
        if not same_inputs:
            raise
        logger.warning("%s could not be compared with its text: %s", store.path, error)
        return True
    if _stamp(sources) == made["stamp"]:
        return True
    if recipe.max_tokens:
        read = store.manifest["read"]
        documents = read["documents"] if read["stopped_at_max_tokens"] else None
        return texts_checksum(sources, recipe, documents) == made["checksum"]
    if sum(source.size for source in sources) != made["bytes"]:
        return False
    return reduce(chain_checksum, (file_sha256(Path(source.name)) for source in sources), "") == made["checksum"]


def _stamp(sources: list[CorpusFile]) -> str:
    return reduce(chain_checksum, (source.stamp for source in sources), "")
