"""Downloading datasets and tokenizers from the Hugging Face hub. Retries and rate limits are left to its library."""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Self
from urllib.parse import quote, unquote

from huggingface_hub import HfApi, constants, errors, hf_hub_download
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, disable_progress_bars, hf_raise_for_status, http_backoff

from ..core import atomic
from ..errors import NumscopeError, UserError, did_you_mean
from .prepare.inputs import DATASET_RECORDS, HUB, file_sha256
from .prepare.readers import FORMATS, format_of

TIMEOUT_SECONDS = 10

_ADDRESS = re.compile(rf"{HUB}(?:datasets/)?(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_COMMIT = re.compile("[0-9a-f]{7,40}")
_NOT_DATA = re.compile(rf"(.*/)?(\..*|readme.*|licen[cs]e.*|{DATASET_RECORDS.pattern})", re.IGNORECASE)
# hf_xet raises RuntimeError for everything, and names its storage ("CAS") if a request failed. Older versions
# name it for a full disk too: "CAS service error : IO Error".
_XET_REQUEST_FAILED = re.compile(r"CAS (client|service) error(?! : IO Error)", re.IGNORECASE)

logger = logging.getLogger(__name__)


class FetchError(NumscopeError):
    """A request to the hub failed, and might succeed later."""


@dataclass(frozen=True)
class HubFile:
    is_remote: ClassVar[bool] = True

    repo: str
    commit: str
    path: str
    size: int
    sha256: str | None
    """None for a small file: the hub lists checksums only for large ones."""
    blob_id: str
    """Git's hash of the content."""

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
        with fetching(self.name, folder):
            file = Path(
                hf_hub_download(self.repo, self.path, repo_type="dataset", revision=self.commit, local_dir=folder)
            )
        if self.sha256 and file_sha256(file) != self.sha256:
            shutil.rmtree(folder)
            raise NumscopeError(f"{self.name} arrived damaged. Repeat the command to resume.")
        yield file
        shutil.rmtree(folder)


@dataclass(frozen=True)
class Dataset:
    """The parts of a dataset's address, which are equal however the address is spelt."""

    repo: str
    revision: str
    path: str
    subset: str | None

    @classmethod
    def parse(cls, address: str, subset: str | None) -> Self:
        if not (parts := _ADDRESS.fullmatch(address.rstrip("/"))):
            raise UserError(f"{address} is no dataset's address. Write {HUB}datasets/OWNER/NAME[@REVISION][/PATH].")
        if parts["path"] and subset:
            raise UserError(f"Give either the path {parts['path']} or --subset, not both.")
        return cls(parts["repo"], unquote(parts["revision"] or "main"), parts["path"] or "", subset)

    def files(self, commit: str | None = None, **backoff: Any) -> list[HubFile]:
        """Return the text files in the order of their paths, at `commit` or else at the address's revision."""
        revision = commit or self.revision
        with fetching(f"{self.repo}@{revision}"):
            info = ask_api(f"datasets/{self.repo}/revision/{quote(revision, safe='')}", **backoff)
        configurations = (info.get("cardData") or {}).get("configs") or []
        patterns = [self.path] if self.path else _subset_patterns(self.repo, configurations, self.subset)
        found = {file.path: file for pattern in patterns for file in _matching(self.repo, info["sha"], pattern)}
        if not found:
            raise UserError(
                f"{self.repo} has no text files in {', '.join(patterns)}: none ends in {', '.join(FORMATS)}."
            )
        return [
            HubFile(self.repo, info["sha"], path, file.size, file.lfs.sha256 if file.lfs else None, file.blob_id)
            for path, file in sorted(found.items())
        ]

    def is_same_as(self, earlier: Self, commit: str) -> bool:
        """Return True if this address gives the files that `earlier` gave when it resolved to `commit`.

        The hub is asked only if the addresses cannot tell. Without it, a commit is taken to be that of `main`.
        """
        is_same_place = replace(self, revision=earlier.revision) == earlier
        names_commit = _COMMIT.fullmatch(self.revision) and commit.startswith(self.revision)
        if self == earlier or (is_same_place and names_commit):
            return True
        try:
            now, then = self.files(max_retries=0), earlier.files(commit)
        except FetchError:
            if not (is_same_place and self.revision == "main" and _COMMIT.fullmatch(earlier.revision)):
                raise
            logger.warning("The hub is out of reach, so commit %s of %s is used for main.", commit[:7], self.repo)
            return True
        return [file.blob_id for file in now] == [file.blob_id for file in then]


def download_tokenizer(name: str) -> Path:
    repo, _, revision = name.partition("@")
    with fetching(f"{name}/tokenizer.json"):
        return Path(hf_hub_download(repo, "tokenizer.json", revision=revision or None))


def ask_api(path: str, **backoff: Any) -> Any:
    """Return the answer of the hub's API. HfApi makes these requests without its library's backoff."""
    url = f"{constants.ENDPOINT}/api/{path}"
    response = http_backoff("GET", url, headers=build_hf_headers(), timeout=TIMEOUT_SECONDS, **backoff)
    hf_raise_for_status(response)
    return response.json()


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


def _matching(repo: str, commit: str, pattern: str) -> list[RepoFile]:
    """Return the text files that match a path or pattern, or lie below a folder that does."""
    folder = re.split(r"[*?]", pattern)[0].rpartition("/")[0] or None
    with fetching(f"{repo}/{folder or ''}"):
        listing = list(HfApi().list_repo_tree(repo, folder, recursive=True, revision=commit, repo_type="dataset"))
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    wanted = "".join(wildcards.get(part, re.escape(part)) for part in re.split(r"(\*\*/?|\*|\?)", pattern))
    return [
        entry
        for entry in listing
        if isinstance(entry, RepoFile)
        and re.fullmatch(f"{wanted}(/.*)?", entry.path)
        and format_of(entry.path)
        and (entry.path == pattern or not _NOT_DATA.fullmatch(entry.path))
    ]


@contextmanager
def fetching(what: str, folder: Path | None = None) -> Iterator[None]:
    """Name the cause if a request in this block fails. `folder` is where it writes, if not in the hub's cache."""
    try:
        yield
    except Exception as error:
        if refused := permanent_error(what, error):
            raise refused from None
        if not is_request_error(error):
            with atomic.writing(folder or Path(constants.HF_HUB_CACHE)):
                raise
        cause = describe_error((isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error)
        raise FetchError(f"Could not fetch {what} ({cause}). {_remedy(cause)}") from None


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


def _remedy(cause: str) -> str:
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set: unset it, and repeat the command."
    if cause in ("HTTP 401", "HTTP 403"):
        return "Check your access with `hf auth whoami`, and repeat the command to resume."
    return "Repeat the command to resume."


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _first_few(names: dict[str, Any]) -> str:
    return ", ".join([*list(names)[:8], *["..."] * (len(names) > 8)]) or "none"
