"""Requests to the Hugging Face hub, and why one failed. Retries and rate limits are left to its library."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors, hf_hub_download
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, disable_progress_bars, hf_raise_for_status, http_backoff

from ..core import atomic
from ..errors import NumscopeError, UserError

TIMEOUT_SECONDS = 10

# hf_xet raises RuntimeError for everything, and names its storage ("CAS") if a request failed. Older versions
# name it for a full disk too: "CAS service error : IO Error".
_XET_REQUEST_FAILED = re.compile(r"CAS (client|service) error(?! : IO Error)", re.IGNORECASE)


class FetchError(NumscopeError):
    """A request to the hub failed, and might succeed later."""

    def __init__(self, what: str, cause: str) -> None:
        super().__init__(f"Could not fetch {what} ({cause}). Repeat the command to resume.")
        self.cause = cause


def download_tokenizer(name: str, beside: Iterable[str]) -> Path:
    """Download a model's tokenizer.json, and those of the files `beside` it that the model has."""
    repo, _, revision = name.partition("@")
    with fetching(f"{name}/tokenizer.json"):
        file = Path(hf_hub_download(repo, "tokenizer.json", revision=revision or None))
        for other in beside:
            with suppress(errors.EntryNotFoundError if constants.HF_HUB_OFFLINE else errors.RemoteEntryNotFoundError):
                hf_hub_download(repo, other, revision=file.parent.name)
    return file


def list_dataset_files(repo: str, commit: str, folder: str) -> list[RepoFile]:
    with fetching(f"{repo}/{folder}"):
        entries = HfApi().list_repo_tree(repo, folder or None, recursive=True, revision=commit, repo_type="dataset")
        return [entry for entry in entries if isinstance(entry, RepoFile)]


def download_dataset_file(repo: str, commit: str, path: str, folder: Path) -> Path:
    disable_progress_bars()
    with fetching(f"{repo}/{path}", folder):
        return Path(hf_hub_download(repo, path, repo_type="dataset", revision=commit, local_dir=folder))


def ask_api(what: str, path: str, **backoff: Any) -> Any:
    """Return what the hub's API says about `what`. HfApi makes these requests without its library's backoff."""
    url = f"{constants.ENDPOINT}/api/{path}"
    with fetching(what):
        response = http_backoff("GET", url, headers=build_hf_headers(), timeout=TIMEOUT_SECONDS, **backoff)
        hf_raise_for_status(response)
    return response.json()


@contextmanager
def fetching(what: str, folder: Path | None = None) -> Iterator[None]:
    """Name the cause if a request in this block fails. `folder` is where it writes, if not in the hub's cache."""
    try:
        yield
    except errors.GatedRepoError:
        raise UserError(f"{what} is gated. Accept its terms on the hub, and run `hf auth login`.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(f"The hub has no {what}. Check the name; if it is private, run `hf auth login`.") from None
    except (errors.RevisionNotFoundError, errors.RemoteEntryNotFoundError):
        raise UserError(f"The hub has the repository, but no {what}. Check the revision and the path.") from None
    except Exception as error:
        if not _is_request_error(error):
            with atomic.writing(folder or Path(constants.HF_HUB_CACHE)):
                raise
        cause = _describe((isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error)
        raise FetchError(what, cause) from None


def _is_request_error(error: Exception) -> bool:
    """Return True if a request failed, and False for a bug or a full disk."""
    if isinstance(error, RuntimeError) and _XET_REQUEST_FAILED.search(str(error)):
        return True
    # The HTTP library's classes differ between versions of huggingface_hub.
    return type(error).__module__.startswith(("httpx", "huggingface_hub"))


def _describe(error: BaseException) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"HTTP {status}" if status else str(error).partition("\n")[0].rstrip(".") or type(error).__name__
