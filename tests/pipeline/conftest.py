"""A stand-in for the Hub, on loopback."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants
from huggingface_hub.hf_api import api

REPO = "someone/echo"


def commit_of(files):
    return hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """One repository, whose files are all small enough to travel inside the commit."""

    def answer(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.path == "/api/repos/create":
            asked, exists = json.loads(body), server.is_private is not None
            if not exists:
                server.is_private = bool(asked.get("private") or asked.get("visibility") == "private")
            server.authorization = self.headers["Authorization"]
            self.answer({"url": f"{server.address}/{REPO}"}, 409 if exists else 200)
        elif "/preupload/" in self.path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            self.answer({"files": [plain | {"path": each["path"]} for each in json.loads(body)["files"]]})
        elif "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    server.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del server.files[line["value"]["path"]]
            commit = commit_of(server.files)
            self.answer({"commitUrl": f"{server.address}/{REPO}/commit/{commit}", "commitOid": commit})
        else:  # the check of a card's header
            self.answer({})

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        self.server.requests.append(path)
        commit = commit_of(files)
        oids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if path.startswith(f"/api/models/{REPO}/tree/"):
            self.answer([{"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files])
        elif path.startswith(f"/api/models/{REPO}"):
            listed = [{"rfilename": name} for name in files]
            self.answer({"id": REPO, "sha": commit, "private": self.server.is_private, "siblings": listed})
        elif path.startswith(f"/{REPO}/resolve/") and (name := path.split("/", 5)[5]) in files:
            self.answer(files[name], headers=[("X-Repo-Commit", commit), ("ETag", f'"{oids[name]}"')])
        else:
            code = "EntryNotFound" if REPO in path else "RepoNotFound"
            self.answer({}, 404, [("X-Error-Code", code), ("X-Repo-Commit", commit)])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.address = {}, f"http://127.0.0.1:{server.server_port}"
        server.is_private, server.requests = None, []  # None until the repository exists
        settings = {
            "ENDPOINT": server.address,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(api, "endpoint", server.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
