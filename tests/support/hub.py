"""A stand-in for the Hugging Face hub on loopback, which speaks as much of its API as huggingface_hub asks."""

import hashlib
import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "lab/corpus"
PAGE = 2
WINDOW = 280  # the seconds until the rate limit is lifted, after a 429
XET_CHUNK = 2**16


@dataclass
class Hub:
    url: str = ""
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)
    branches: dict[str, str] = field(default_factory=dict)
    """The commit of each branch but main."""
    card: dict = field(default_factory=dict)
    faults: list[tuple[str, int | str]] = field(default_factory=list)
    """Each is used once, by the first request that its pattern finds: a status, `drop`, `cut` or `garble`."""
    requests: list[str] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    """The seconds that huggingface_hub wanted to sleep between attempts. It does not sleep."""
    gated: bool = False
    serves_ranges: bool = True
    storage: str = ""
    """Another address of this server, to which it redirects for weights, as the hub does."""
    xet: bool = False
    """Whether files lie in Xet storage, from which hf_xet downloads them."""
    bytes_sent: int = 0
    visits: set[tuple[str, str | None]] = field(default_factory=set)
    """Each host name that it was asked by, with the authorization that came along."""

    def commit(self, files: dict[str, bytes]) -> str:
        """Make `files` the content of the main branch."""
        name = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[name] = files
        return name


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, address = self.server.hub, urlsplit(self.path)
        hub.requests.append(request := f"{self.command} {unquote(self.path)}")
        hub.visits.add((self.headers["Host"].partition(":")[0], self.headers["Authorization"]))
        self.fault = None
        if due := next((fault for fault in hub.faults if re.search(fault[0], request)), None):
            hub.faults.remove(due)
            self.fault = due[1]
        if self.fault == "drop":
            return None
        if isinstance(self.fault, int):
            return self._send(self.fault, b"{}", {"RateLimit": f'"api";r=0;t={WINDOW}'} if self.fault == 429 else {})
        if address.path.startswith("/xet/"):
            return self._xet(*address.path.split("/")[-2:])
        route = rf"(?:/api)?(?:/datasets|/models)?/{REPO}(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        if address.path == f"/api/models/{REPO}/refs":
            branches = {"main": list(hub.commits)[-1]} | hub.branches
            listed = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": at} for name, at in branches.items()]
            return self._send(200, json.dumps({"branches": listed, "tags": [], "converts": []}).encode())
        if not (match := re.fullmatch(route, unquote(address.path))):
            return self._missing("RepoNotFound")
        action, revision, path = match.groups() if match[1] else ("revision", "main", "")
        commit = list(hub.commits)[-1] if revision == "main" else hub.branches.get(revision, revision)
        if commit not in hub.commits:
            return self._missing("RevisionNotFound")
        if action == "revision":
            siblings = [{"rfilename": name} for name in hub.commits[commit]]
            about = {"id": REPO, "sha": commit, "cardData": hub.card, "siblings": siblings}
            return self._send(200, json.dumps(about).encode())
        if hub.gated:
            return self._send(401, b"{}", {"X-Error-Code": "GatedRepo"})
        if action == "tree":
            return self._list(hub.commits[commit], path, int(parse_qs(address.query).get("cursor", [0])[0]))
        return self._download(hub.commits[commit].get(path), commit)

    do_HEAD = do_GET

    def _list(self, files, folder, cursor):
        entries = [
            {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            | {"lfs": {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 134}}
            for path, content in files.items()
            if not folder or path.startswith(f"{folder}/")
        ]
        if not entries:
            return self._missing("EntryNotFound")
        entries.insert(0, {"type": "directory", "path": f"{folder}/folder.json".lstrip("/"), "oid": "0" * 40})
        following = f'<{self.server.hub.url}{urlsplit(self.path).path}?cursor={cursor + PAGE}>; rel="next"'
        headers = {"Link": following} if cursor + PAGE < len(entries) else {}
        return self._send(200, json.dumps(entries[cursor : cursor + PAGE]).encode(), headers)

    def _download(self, content, commit):
        if content is None:
            return self._missing("EntryNotFound")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        if self.server.hub.xet:
            headers["X-Xet-Hash"] = hashlib.sha256(content).hexdigest()
            headers["X-Xet-Refresh-Route"] = f"{self.server.hub.url}/xet/token/read"
        if self.server.hub.storage and self.path.endswith(".safetensors"):
            linked = {"Location": f"{self.server.hub.storage}{self.path}?signed", "X-Linked-Size": len(content)}
            return self._send(302, b"", headers | linked)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted and self.server.hub.serves_ranges:
            first, last = int(wanted[1]), int(wanted[2] or len(content) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
            return self._send(206, content[first : last + 1], headers)
        return self._send(200, content[::-1] if self.fault == "garble" else content, headers)

    def _xet(self, kind, name):
        """hf_xet asks for a token, for the chunks that make up a file, and for those chunks."""
        hub = self.server.hub
        if kind == "token":
            access = {"X-Xet-Cas-Url": f"{hub.url}/xet", "X-Xet-Access-Token": "-", "X-Xet-Token-Expiration": 2**32}
            return self._send(200, b"{}", access)
        contents = (content for files in hub.commits.values() for content in files.values())
        content = next(content for content in contents if hashlib.sha256(content).hexdigest() == name)
        chunks = [content[start : start + XET_CHUNK] for start in range(0, len(content), XET_CHUNK)]
        # A chunk's header: version 0, its stored length, no compression, and its length.
        stored = b"".join(2 * (b"\0" + len(chunk).to_bytes(3, "little")) + chunk for chunk in chunks)
        if kind == "chunks":
            return self._send(206, stored)
        if int(re.match(r"bytes=(\d+)", self.headers.get("Range", "bytes=0"))[1]) >= len(content):
            return self._send(416, b"")
        every = {"start": 0, "end": len(chunks)}
        ranges = [{"chunks": every, "bytes": {"start": 0, "end": len(stored) - 1}}]
        plan = {
            "offset_into_first_range": 0,
            "terms": [{"hash": name, "unpacked_length": len(content), "range": every}],
            "xorbs": {name: [{"url": f"{hub.url}/xet/chunks/{name}", "ranges": ranges}]},
        }
        return self._send(200, json.dumps(plan).encode())

    def _missing(self, code):
        self._send(404, b"{}", {"X-Error-Code": code})

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.hub.bytes_sent += len(body)
            self.wfile.write(body[: len(body) // 2] if self.fault == "cut" else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch, cache) -> Iterator[Hub]:
    """Start a hub, and point huggingface_hub at it alone, with no token."""
    from huggingface_hub import constants, file_download
    from huggingface_hub.utils import _http

    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        hub = server.hub = Hub(f"http://127.0.0.1:{server.server_port}")
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_ASSETS_CACHE": str(cache / "assets"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_XET": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        for module in (_http, file_download):
            monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"sleep": hub.waits.append}))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_XET_CACHE", str(cache / "xet"))
        monkeypatch.setenv("HF_XET_CLIENT_RETRY_BASE_DELAY", "1ms")  # or its retries take minutes
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()
