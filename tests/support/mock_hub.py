"""A Hugging Face hub on 127.0.0.1 that serves one model from a directory, and can inject faults."""

import hashlib
import json
import math
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants


class MockHub(ThreadingHTTPServer):
    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.model, self.cache = directory / "hub", directory / "cache"
        self.main_commit = "a" * 40
        self.fault = None  # an HTTP status, "stall" or "disconnect"
        self.fault_route = None  # "api", or a file's "HEAD" or "GET"; None for all
        self.error_code = None  # the X-Error-Code header
        self.remaining_faults = math.inf
        self.request_count = 0
        self.stopped = threading.Event()

    def list_cached_files(self):
        return sorted(path.name for path in self.cache.glob("*/snapshots/*/*"))


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.request_count += 1
        route = "api" if self.path.startswith("/api/") else self.command
        commit = match[0] if (match := re.search("[0-9a-f]{40}", self.path)) else hub.main_commit
        if hub.fault and hub.remaining_faults and hub.fault_route in (None, route):
            hub.remaining_faults -= 1
            if hub.fault == "stall":
                hub.stopped.wait()
            elif hub.fault != "disconnect":
                headers = {"X-Error-Code": hub.error_code or "", "X-Error-Message": "Refused by the mock."}
                self.send_body(hub.fault, b"", headers)
        elif route == "api":
            files = [{"rfilename": path.name} for path in hub.model.iterdir()]
            self.send_body(200, json.dumps({"id": "lab/model", "sha": commit, "siblings": files}).encode(), {})
        else:
            body = (hub.model / self.path.rpartition("/")[2]).read_bytes()
            self.send_body(200, body, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()})

    do_HEAD = do_GET

    def send_body(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_mock_hub(directory, monkeypatch):
    """Start a `MockHub` and point huggingface_hub at it, with an empty cache, no token and no delay between retries."""
    with MockHub(directory) as hub:
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.stopped.set()
            hub.shutdown()
