"""Reading a model on the Hugging Face hub. Only the bytes that are needed are fetched, and they are cached.

HfFileSystem does not serve here. It sends every range through the hub, whose rate limit counts each, it keeps nothing
for use offline, and it takes the whole file for the range if a mirror ignores ranges.
"""

import hashlib
import json
import logging
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, http_stream_backoff

from ..core import atomic
from ..core.terminal import progress
from ..data.hub import FetchError, ask_api, fetching
from ..errors import UserError
from .files import NotCached, Span, read_spans
from .locations import Location

THREADS = 8
GAP = 1 << 17  # fetching this many unwanted bytes is cheaper than another request
LONGEST_REQUEST = 1 << 23

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HubModel:
    repo: str
    commit: str
    names: Collection[str]
    is_offline: bool = False
    scratch: Path | None = None
    """A folder for whole files of weights, if they are not to stay in the cache."""
    _storage: dict[str, str | None] = field(default_factory=dict, compare=False)

    @classmethod
    def open(cls, location: Location) -> Self:
        """List the model's files. If the hub does not answer, use the listing in the cache."""
        revision = quote(location.revision or "main", safe="")
        listing = cache_folder(location.name) / f"{revision}.json"
        cached = cls._from_cache(location, listing)
        # A rate limit is waited out if the cache cannot help. A machine without a network is told so at once.
        backoff = {"max_retries": 0} if cached else {"retry_on_exceptions": ()}
        try:
            info = ask_api(f"model {location}", f"models/{location.name}/revision/{revision}", **backoff)
        except UserError as error:
            raise UserError(f"{location} is no path here. {error}") from None
        except FetchError as error:
            if not cached:
                raise UserError(
                    f"{location} is no path here, is not in the cache, and the hub did not give it ({error.cause}). "
                    "Check the name and the network. If the model is private, run `hf auth login`."
                ) from None
            logger.info("The hub is out of reach. Using %s from the cache, at commit %s.", location, cached.commit[:7])
            return replace(cached, is_offline=True)
        commit, names = info["sha"], [file["rfilename"] for file in info.get("siblings") or ()]
        save_to_cache(listing, json.dumps([commit, names]).encode())
        return cls(location.name, commit, names)

    @classmethod
    def _from_cache(cls, location: Location, listing: Path) -> Self | None:
        with suppress(OSError, ValueError):
            return cls(location.name, *json.loads(listing.read_bytes()))
        for name in ("config.json", "adapter_config.json", "tokenizer.json"):  # transformers may have left it there
            if isinstance(file := try_to_load_from_cache(location.name, name, revision=location.revision), str):
                snapshot = Path(file).parent
                return cls(location.name, snapshot.name, [entry.name for entry in snapshot.iterdir()])
        return None

    def describe(self, name: str) -> str:
        return f"{self.repo}/{name}".rstrip("/")

    def fetch(self, name: str) -> Path:
        if cached := self._cached(name):
            return cached
        self._require_network(name)
        what, folder = self.describe(name), None
        if name.endswith((".safetensors", ".bin")):
            logger.info("Downloading %s, at commit %s.", what, self.commit[:7])
            folder = self.scratch
        with fetching(what, folder):
            return Path(hf_hub_download(self.repo, name, revision=self.commit, local_dir=folder))

    def read(self, name: str, spans: Sequence[Span]) -> bytes:
        if cached := self._cached(name):
            return read_spans(cached, spans)
        saved = cache_folder(self.repo) / hashlib.sha256(repr((self.commit, name, list(spans))).encode()).hexdigest()
        length = sum(length for _, length in spans)
        if saved.is_file() and saved.stat().st_size == length:
            return saved.read_bytes()
        self._require_network(name)
        with fetching(self.describe(name)):
            if name not in self._storage:
                self._storage[name] = _storage_url(hf_hub_url(self.repo, name, revision=self.commit))
            url = self._storage[name]
            content = _read_ranges(url, spans, self.describe(name)) if url else None
        if content is None:
            return read_spans(self.fetch(name), spans)
        save_to_cache(saved, content)
        return content

    def _cached(self, name: str) -> Path | None:
        if self.scratch and (self.scratch / name).is_file():
            return self.scratch / name
        found = try_to_load_from_cache(self.repo, name, revision=self.commit)
        return Path(found) if isinstance(found, str) else None

    def _require_network(self, name: str) -> None:
        if self.is_offline:
            raise NotCached(
                f"The cache lacks what is needed of {self.describe(name)}, and the hub cannot be reached. "
                "Repeat the command once with a network."
            )


def branches_and_tags(repo: str) -> list[str]:
    try:
        refs = ask_api(f"model {repo}", f"models/{repo}/refs", retry_on_exceptions=())
    except FetchError as error:
        raise UserError(
            f"The hub did not list the revisions of {repo} ({error.cause}). "
            "Name them, as in --revisions step0,step1000."
        ) from None
    return [ref["name"] for ref in refs["branches"] + refs["tags"]]


def _range_headers(url: str, start: int, end: int) -> dict[str, str]:
    """Return the headers that ask for a range. The user's token is sent only to the hub itself."""
    is_the_hub = urlsplit(url).netloc == urlsplit(constants.ENDPOINT).netloc
    headers = build_hf_headers(token=None if is_the_hub else False)
    return headers | {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}


def _storage_url(hub_url: str) -> str | None:
    """Return the address to which the hub redirects for a file, or None if that serves no ranges.

    The hub limits requests, so it is asked once for a file, and the hundreds of ranges go straight to its storage.
    """
    url = get_hf_file_metadata(hub_url, timeout=60, retry_on_errors=True).location
    # The answer is left unread, since a mirror that ignores ranges sends the whole file.
    with http_stream_backoff("GET", url, headers=_range_headers(url, 0, 1), timeout=60) as response:
        hf_raise_for_status(response)
        return url if response.status_code == HTTPStatus.PARTIAL_CONTENT else None


def _read_ranges(url: str, spans: Sequence[Span], what: str) -> bytes:
    """Fetch spans of a file with HTTP range requests, several at a time."""

    def fetch_group(group: list[Span]) -> bytes:
        start, end = group[0][0], sum(group[-1])
        response = http_backoff("GET", url, headers=_range_headers(url, start, end), timeout=60)
        hf_raise_for_status(response)
        first = start if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        return b"".join(response.content[offset - first : offset - first + length] for offset, length in group)

    groups, parts = _grouped(spans), []
    pool = ThreadPoolExecutor(THREADS)
    try:
        with progress(f"Fetching rows of {what}", len(groups)) as advance:
            for part in pool.map(fetch_group, groups):
                parts.append(part)
                advance()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return b"".join(parts)


def _grouped(spans: Sequence[Span]) -> list[list[Span]]:
    """Group spans that lie close together, so that they share a request."""
    groups: list[list[Span]] = []
    for span in spans:
        if groups and span[0] - sum(groups[-1][-1]) <= GAP and sum(span) - groups[-1][0][0] <= LONGEST_REQUEST:
            groups[-1].append(span)
        else:
            groups.append([span])
    return groups


def cache_folder(name: str) -> Path:
    """Return our folder in the hub client's cache for a model, or for another kind of thing that is kept there."""
    return Path(constants.HF_ASSETS_CACHE, "numscope", name.replace("/", "--"))


def save_to_cache(file: Path, content: bytes) -> None:
    """Save to the cache. Write errors are ignored."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(file) as unfinished:
            unfinished.write_bytes(content)
