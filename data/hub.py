"""Downloading datasets and tokenizers from the Hugging Face hub, with retries."""

import logging
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, TypeVar
from urllib.parse import unquote

from huggingface_hub import HfApi, constants, errors, hf_hub_download
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import disable_progress_bars

from .. import atomic
from ..errors import NumscopeError, UserError, did_you_mean
from .corpus_files import DATASET_RECORDS, HUB, CorpusFile, file_sha256
from .records import FORMATS, format_of

WAITS = (1, 2, 4, 8, 16)
"""Seconds between attempts."""

_ADDRESS = re.compile(rf"{HUB}(?:datasets/)?(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_NOT_DATA = re.compile(rf"(.*/)?(\..*|readme.*|licen[cs]e.*|{DATASET_RECORDS.pattern})", re.IGNORECASE)
# hf_xet raises RuntimeError for everything, and names its storage ("CAS") if a request failed. Older versions
# name it for a full disk too: "CAS service error : IO Error".
_XET_REQUEST_FAILED = re.compile(r"CAS (client|service) error(?! : IO Error)", re.IGNORECASE)

T = TypeVar("T")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HubFile:
    is_remote: ClassVar[bool] = True

    repo: str
    commit: str
    path: str
    size: int
    sha256: str | None
    """None for a small file: the hub lists checksums only for large ones."""

    @property
    def name(self) -> str:
        return f"{self.repo}/{self.path}"

    @property
    def stamp(self) -> str:
        return f"{self.name} {self.commit}"

    @contextmanager
    def fetched(self, scratch: Path) -> Iterator[Path]:
        """Download the file, and remove it after use: a dataset never has to fit on the disk."""
        folder = scratch / "download"
        for fragment in folder.rglob("*.incomplete"):  # of a killed process
            fragment.unlink()
        logger.info("Downloading %s (%s MB).", self.name, f"{self.size / 1e6:,.1f}")
        disable_progress_bars()
        where: dict[str, Any] = {"repo_type": "dataset", "revision": self.commit, "local_dir": folder}
        file = Path(with_retries(self.name, lambda: hf_hub_download(self.repo, self.path, **where), folder))
        if self.sha256 and file_sha256(file) != self.sha256:
            shutil.rmtree(folder)
            raise NumscopeError(f"{self.name} arrived damaged. Repeat the command to resume.")
        yield file
        shutil.rmtree(folder)


def dataset_files(address: str, subset: str | None, commit: str | None = None) -> tuple[str, list[CorpusFile]]:
    """Return the commit that an address resolves to (or `commit`, if given), and its text files by name."""
    if not (parts := _ADDRESS.fullmatch(address.rstrip("/"))):
        raise UserError(f"{address} is no dataset's address. Write {HUB}datasets/OWNER/NAME[@REVISION][/PATH].")
    repo, api = parts["repo"], HfApi()
    if parts["path"] and subset:
        raise UserError(f"Give either the path {parts['path']} or --subset, not both.")
    revision = commit or unquote(parts["revision"] or "main")
    info = with_retries(f"{repo}@{revision}", lambda: api.dataset_info(repo, revision=revision, timeout=60))
    commit = str(info.sha)
    configurations = (info.card_data and info.card_data.get("configs")) or []
    patterns = [parts["path"]] if parts["path"] else _subset_patterns(repo, configurations, subset)
    files = {file.path: file for pattern in patterns for file in _matching(api, repo, commit, pattern)}
    if not files:
        raise UserError(f"{repo} has no text files in {', '.join(patterns)}: none ends in {', '.join(FORMATS)}.")
    size = sum(file.size for file in files.values())
    logger.info("%s at commit %s: %d files, %s GB.", repo, commit, len(files), f"{size / 1e9:,.2f}")
    return commit, [
        HubFile(repo, commit, path, file.size, file.lfs.sha256 if file.lfs else None)
        for path, file in sorted(files.items())
    ]


def download_tokenizer(name: str) -> Path:
    repo, _, revision = name.partition("@")
    what = f"{name}/tokenizer.json"
    return Path(with_retries(what, lambda: hf_hub_download(repo, "tokenizer.json", revision=revision or None)))


def _subset_patterns(repo: str, configurations: list[dict[str, Any]], subset: str | None) -> list[str]:
    """Return the patterns of a subset's training files, from the dataset's card."""
    by_name = {entry.get("config_name", "default"): entry for entry in configurations}
    if subset is None:
        if len(by_name) > 1:  # the default one may be a hundred times what the user has in mind
            raise UserError(f"{repo} has several subsets. Choose with --subset: {_first_few(by_name)}.")
        subset = next(iter(by_name), None)
    elif subset not in by_name:
        raise UserError(f"{repo} has no subset {subset}; it has {_first_few(by_name)}.{did_you_mean(subset, by_name)}")
    entry = by_name.get(subset, {})
    listed = _as_list(entry.get("data_files", "**"))
    splits = {item["split"]: _as_list(item["path"]) for item in listed if isinstance(item, dict)}
    if len(splits) > 1 and "train" not in splits:
        raise UserError(
            f"{repo} has no train split, but {_first_few(splits)}. Add the path of the files to its address."
        )
    patterns = splits.get("train") or next(iter(splits.values()), listed)
    return [str(PurePosixPath(entry.get("data_dir", ""), pattern)) for pattern in patterns]


def _matching(api: HfApi, repo: str, commit: str, pattern: str) -> list[RepoFile]:
    """Return the text files that match a path or pattern, or lie below a folder that does."""
    folder = re.split(r"[*?]", pattern)[0].rpartition("/")[0] or None

    def listing() -> list[Any]:
        return list(api.list_repo_tree(repo, folder, recursive=True, revision=commit, repo_type="dataset"))

    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    wanted = "".join(wildcards.get(part, re.escape(part)) for part in re.split(r"(\*\*/?|\*|\?)", pattern))
    return [
        entry
        for entry in with_retries(f"{repo}/{folder or ''}", listing)
        if isinstance(entry, RepoFile)
        and re.fullmatch(f"{wanted}(/.*)?", entry.path)
        and format_of(entry.path)
        and (entry.path == pattern or not _NOT_DATA.fullmatch(entry.path))
    ]


def with_retries(what: str, request: Callable[[], T], folder: Path | None = None) -> T:
    """Repeat a request until it succeeds, is refused for good, or has failed too often.

    `folder` is where it writes, if not in the hub's cache.

    huggingface_hub's `http_backoff` retries one URL, and cannot wrap a call. The library itself does not retry
    `dataset_info`, a download that is answered with 5xx, or an error that hf_xet raises.
    """
    waits = list(WAITS)
    while True:
        try:
            return request()
        except Exception as error:
            if refused := permanent_error(what, error):
                raise refused from None
            if not is_request_error(error):
                with atomic.writing(folder or Path(constants.HF_HUB_CACHE)):
                    raise
            response = getattr(error, "response", None)
            status, cause = getattr(response, "status_code", None), describe_error(error)
            final = constants.HF_HUB_OFFLINE or (status and status < 500 and status not in (408, 429))
            if final or not waits:
                raise NumscopeError(f"Could not fetch {what} ({cause}). {_remedy(status)}") from None
            asked = response.headers.get("Retry-After", "") if response is not None else ""
            wait = max(waits.pop(0), int(asked) if asked.isdigit() else 0)
            logger.warning("Fetching %s failed (%s). Trying again in %g s.", what, cause, wait)
            time.sleep(wait)


def permanent_error(what: str, error: BaseException) -> UserError | None:
    """Return a UserError if the hub refused the request for a reason that a retry would not change."""
    if isinstance(error, errors.GatedRepoError):
        return UserError(f"{what} is gated. Accept its terms on the hub, and run `hf auth login`.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return UserError(f"The hub has no {what}. Check the name; if it is private, run `hf auth login`.")
    if isinstance(error, errors.RevisionNotFoundError | errors.RemoteEntryNotFoundError):
        return UserError(f"The hub has the repository, but no {what}. Check the revision and the path.")
    return None


def is_request_error(error: BaseException) -> bool:
    """Return True if a request failed, and False for a bug or a full disk."""
    if isinstance(error, RuntimeError) and _XET_REQUEST_FAILED.search(str(error)):
        return True
    # The HTTP library's classes differ between versions of huggingface_hub.
    return type(error).__module__.startswith(("httpx", "huggingface_hub"))


def describe_error(error: BaseException) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"HTTP {status}" if status else str(error).partition("\n")[0].rstrip(".") or type(error).__name__


def _remedy(status: int | None) -> str:
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set: unset it, and repeat the command."
    if status in (401, 403):
        return "Check your access with `hf auth whoami`, and repeat the command to resume."
    return "Repeat the command to resume."


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _first_few(names: dict[str, Any]) -> str:
    return ", ".join([*list(names)[:8], *["..."] * (len(names) > 8)]) or "none"
