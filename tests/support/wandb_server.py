"""A stand-in for the W&B server on loopback, which speaks as much of its API as a run and `wandb sync` ask."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from numscope import open_run

HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"


@dataclass
class Run:
    """A client says at which line its rows go, and they replace what was there."""

    about: dict = field(default_factory=dict)
    streams: dict = field(default_factory=lambda: defaultdict(dict))
    files: dict = field(default_factory=dict)
    exit_codes: list = field(default_factory=list)

    def lines(self, name=HISTORY):
        return [line for _, line in sorted(self.streams[name].items())]

    def history(self):
        return list(map(json.loads, self.lines()))

    def summary(self):
        return json.loads(["{}", *self.lines(SUMMARY)][-1])


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.requests = defaultdict(Run), 0
        self.refused = None
        """Requests whose path ends in this get an error."""
        self.environment = {
            "HOME": str(home),
            "WANDB_DIR": str(home),
            "WANDB_CACHE_DIR": str(home),
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_MODE": "online",
            "WANDB_ERROR_REPORTING": "false",
            "no_proxy": "127.0.0.1",
        }
        """Points a client at this server alone."""

    def run(self, folder):
        return self.runs[open_run(folder).info["wandb_id"]]

    def assert_has_every_row(self, folder):
        assert_same_rows(self.run(folder).history(), folder)

    def answer(self, query, variables):
        project = {"name": (variables or {}).get("project") or "numscope", "entity": {"name": "lab"}}
        if "mutation UpsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.runs[name].about |= {key: value for key, value in variables.items() if value}
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        if "query RunResumeStatus" in query and (run := self.runs.get(variables["name"])) and run.about:
            bucket = {
                "historyLineCount": len(run.lines()),
                "historyTail": json.dumps(run.lines()[-1:]),
                "summaryMetrics": json.dumps(run.summary()),
                "config": run.about.get("config", "{}"),
                "wandbConfig": '{"t": 1}',
                "eventsTail": "[]",
                "eventsLineCount": 0,
                "logLineCount": 0,
            }
            return {"model": project | {"bucket": bucket}}
        if "mutation CreateRunFiles" in query:
            files = [
                {"name": name, "uploadUrl": f"{self.url}/{variables['run']}/{name}"} for name in variables["files"]
            ]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if "query Viewer" in query:
            return {"viewer": {"id": "1", "entity": "lab", "username": "lab"}}
        return {}


def assert_same_rows(history, folder):
    """W&B's rows are those of metrics.jsonl, but for its own keys, the headline and the picture."""
    added = ("_", "0_headline/", "probe/spectrum")
    found = [{key: value for key, value in row.items() if not key.startswith(added)} for row in history]
    assert found and found == open_run(folder).rows, folder


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self._body(), self.server
        server.requests += 1
        if server.refused and self.path.endswith(server.refused):
            return self._send({}, 400)
        if self.path == "/graphql":
            request = json.loads(body)
            return self._send({"data": server.answer(request["query"], request.get("variables"))})
        if self.path.endswith("/file_stream"):
            request, run = json.loads(body), server.runs[self.path.split("/")[-2]]
            for name, chunk in request.get("files", {}).items():
                run.streams[name].update(enumerate(chunk["content"], start=chunk["offset"]))
            if request.get("complete"):
                run.exit_codes.append(request["exitcode"])
        return self._send({})

    def do_PUT(self):
        _, run, name = unquote(self.path).split("/", 2)
        self.server.runs[run].files[name] = self._body()
        self._send({})

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _send(self, document, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := json.dumps(document).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(home):
    with Server(home) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
