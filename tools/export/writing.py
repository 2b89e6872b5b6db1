"""Writing a checkpoint's model to new files: the work of `numscope export`."""

import json
import logging
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...core import atomic
from ...errors import NumscopeError, UserError
from ...experiment.checkpoint import Arrays, Checkpoint, save_arrays
from ...experiment.config import base_of, flatten
from ...experiment.config_files import load_config
from ...experiment.run import has_number_code
from ...sources.checkpoints import open_checkpoint, task_of
from ...sources.locations import locate
from ...sources.weights import BASE, CODED, NUMBER_IDS
from .llama import MODEL_CODE, check_is_llama, llama_config, llama_weights
from .tokenizer import convert_tokenizer

SUFFIX = ".safetensors"

Writers = Mapping[str, Callable[[Path], object]]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    format: str
    checkpoint: str
    step: int
    files: list[str]
    caveats: list[str]


def export(
    source: str, out: Path, format: str | None = None, step: int | None = None, store: Path | None = None
) -> ExportResult:
    """Export a run or checkpoint. By default the format is safetensors if `out` ends so, and else transformers."""
    is_a_file = out.suffix.lower() == SUFFIX
    format = format or ("safetensors" if is_a_file else "transformers")
    if format == "transformers" and is_a_file:
        raise UserError(f"transformers loads a folder, and {out} names a file. Choose another --out.")
    if format == "safetensors" and store is not None:
        raise UserError("--store is for the tokenizer of --format transformers, and plain weights have none.")
    if out.is_symlink() and not out.exists():
        raise UserError(f"{out} is a broken link. Choose another --out.")
    if out.exists() and (is_a_file or not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists, and is never overwritten. Choose another --out.")
    if locate(source).kind not in ("run", "file"):
        raise UserError(f"{source} is no run or checkpoint of numscope's, and only those are exported.")

    checkpoint = open_checkpoint(Path(source).expanduser(), step)
    caveats: list[str] = []
    if format == "safetensors":
        writers = _safetensors_writers(checkpoint, out.name if is_a_file else f"model{SUFFIX}")
    else:
        writers, caveats = _transformers_writers(checkpoint, store)
    files = _write(out.parent if is_a_file else out, writers)
    for caveat in caveats:
        logger.warning("%s", caveat)
    return ExportResult(format, str(checkpoint.path), checkpoint.step, list(map(str, files)), caveats)


def _safetensors_writers(checkpoint: Checkpoint, name: str) -> Writers:
    """Return a writer of the model's state_dict, with its config and number ids as metadata."""
    notes = _metadata(checkpoint) | {"numscope_config": checkpoint.config}
    metadata = {key: json.dumps(value) for key, value in notes.items()}
    return {name: partial(_write_weights, checkpoint.arrays("model/"), metadata)}


def _transformers_writers(checkpoint: Checkpoint, store: Path | None) -> tuple[Writers, list[str]]:
    config = load_config([], checkpoint.config)
    check_is_llama(config)
    weights = checkpoint.arrays("model/")
    tokens = len(weights["embedding.weight"])
    writers: dict[str, Callable[[Path], object]] = {
        f"model{SUFFIX}": partial(_write_weights, llama_weights(weights), {})
    }
    task = separator_id = None
    try:
        task = task_of(config, checkpoint, tokens, store)
        converted = convert_tokenizer(task)
    except NumscopeError as error:
        if store is not None and task is None:
            raise
        caveats = [f"No tokenizer was written. {error}"]
    else:
        # In training, text that spells a special token is text.
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "split_special_tokens": True, **converted.special}
        settings |= {"model_input_names": ["input_ids", "attention_mask"], "clean_up_tokenization_spaces": False}
        writers["tokenizer.json"] = lambda path: path.write_text(converted.tokenizer.to_str(), encoding="utf-8")
        writers["tokenizer_config.json"] = partial(_write_json, settings)
        caveats = [converted.caveat] if converted.caveat else []
    if task is not None and config.data.task != "modular":
        separator_id = task.vocabulary.separator_id
    if config.model.learns_positions:
        writers[MODEL_CODE.name] = partial(shutil.copyfile, MODEL_CODE)
        caveats.append(f"Load it with trust_remote_code=True, which runs {MODEL_CODE.name}: no stock class fits it.")
    writers["config.json"] = partial(_write_json, llama_config(config, tokens, separator_id) | _metadata(checkpoint))
    return writers, caveats


def _metadata(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the step, base and number ids. From a tokenizer alone, the 10 of base 12 would be probed as ten."""
    found = {"numscope_step": checkpoint.step, BASE: base_of(checkpoint.config), NUMBER_IDS: checkpoint.number_ids}
    return found | ({CODED: True} if has_number_code(flatten(checkpoint.config)) else {})


def _write(folder: Path, writers: Writers) -> list[Path]:
    """Write all the files or none, so that a failed command can be repeated."""
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    try:
        for name, write in writers.items():
            with atomic.replacing(folder / name) as partial_file:
                write(partial_file)
            written.append(folder / name)
    except BaseException:
        for file in written:
            file.unlink()
        raise
    return written


def _write_weights(weights: Arrays, metadata: dict[str, str], path: Path) -> None:
    save_arrays(path, weights, {"format": "pt", **metadata})


def _write_json(document: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
