"""A stand-in for the W&B server on loopback, which speaks as much of its API as a run and `wandb sync` ask."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"


class Server(ThreadingHTTPServer):
    """Holds one run. A client says at which line its rows go, and they replace what was there."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.streams, self.files, self.config = defaultdict(dict), {}, None
        self.environment = {
            "HOME": str(home),
            "WANDB_DIR": str(home),
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_MODE": "online",
            "WANDB_ERROR_REPORTING": "false",
            "no_proxy": "127.0.0.1",
        }
        """Points a client at this server alone."""

    def lines(self, name=HISTORY):
        return [line for _, line in sorted(self.streams[name].items())]

    def history(self):
        return list(map(json.loads, self.lines()))

    def answer(self, query, variables):
        project = {"name": "numscope", "entity": {"name": "lab"}}
        if "mutation UpsertBucket" in query:
            self.config = variables.get("config") or self.config or "{}"
            return {"upsertBucket": {"bucket": {"id": "1", "name": variables["name"], "project": project}}}
        if "query RunResumeStatus" in query and self.config:
            run = {
                "historyLineCount": len(self.lines()),
                "historyTail": json.dumps(self.lines()[-1:]),
                "summaryMetrics": ["{}", *self.lines(SUMMARY)][-1],
                "config": self.config,
                "wandbConfig": '{"t": 1}',
                "eventsTail": "[]",
                "eventsLineCount": 0,
                "logLineCount": 0,
            }
            return {"model": project | {"bucket": run}}
        if "mutation CreateRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if "query Viewer" in query:
            return {"viewer": {"id": "1", "entity": "lab", "username": "lab"}}
        return {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self._body())
        if self.path == "/graphql":
            return self._send({"data": self.server.answer(request["query"], request.get("variables"))})
        for name, chunk in request.get("files", {}).items():
            self.server.streams[name].update(enumerate(chunk["content"], start=chunk["offset"]))
        return self._send({})

    def do_PUT(self):
        self.server.files[unquote(self.path[1:])] = self._body()
        self._send({})

    def _body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _send(self, document):
        self.send_response(200)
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
