"""diffusers' verbs on our pipeline. The Hub is a stand-in on loopback."""

import base64
import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from huggingface_hub import constants
from huggingface_hub.hf_api import api

import onetake
from onetake import VideoPipeline
from onetake.errors import ConfigError, ModelError
from onetake.system.hardware import has_native_bf16

REPO, COMMIT = "someone/echo", "c" * 40
WEIGHTS = "diffusion_pytorch_model.safetensors"
MODEL_FILES = {"model_index.json"} | {
    f"{network}/{name}" for network in ("generator", "tokenizer") for name in ("config.json", WEIGHTS)
}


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
            server.created = json.loads(body) | {"authorization": self.headers["Authorization"]}
            self.answer({"url": f"{server.address}/{REPO}"})
        elif "/preupload/" in self.path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            self.answer({"files": [plain | {"path": each["path"]} for each in json.loads(body)["files"]]})
        elif "/commit/" in self.path:
            added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            server.files |= {each["path"]: base64.b64decode(each["content"]) for each in added}
            self.answer({"commitUrl": f"{server.address}/{REPO}/commit/{COMMIT}", "commitOid": COMMIT})
        else:  # the check of a card's header
            self.answer({})

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        oids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if path.startswith(f"/api/models/{REPO}/tree/"):
            self.answer([{"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files])
        elif path.startswith(f"/api/models/{REPO}"):
            self.answer({"id": REPO, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]})
        elif path.startswith(f"/{REPO}/resolve/") and (name := path.split("/", 5)[5]) in files:
            self.answer(files[name], headers=[("X-Repo-Commit", COMMIT), ("ETag", f'"{oids[name]}"')])
        else:
            self.answer({}, 404, [("X-Error-Code", "EntryNotFound" if REPO in path else "RepoNotFound")])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.address = {}, f"http://127.0.0.1:{server.server_port}"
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


@pytest.fixture
def pipe(tiny_run):
    return VideoPipeline.from_pretrained(tiny_run)


def test_round_trip_with_diffusers_keywords(pipe, tmp_path):
    pipe.save_pretrained(str(tmp_path / "a"), safe_serialization=False, variant=None, max_shard_size="5GB")
    files = [file for file in (tmp_path / "a").rglob("*") if file.is_file()]
    assert {file.relative_to(tmp_path / "a").as_posix() for file in files} == MODEL_FILES
    assert len({file.stat().st_mode for file in files}) == 1
    keywords = {"use_safetensors": True, "low_cpu_mem_usage": True, "local_files_only": True}
    again = VideoPipeline.from_pretrained(
        tmp_path, subfolder="a", torch_dtype=torch.float32, device_map="cpu", **keywords
    )
    assert np.array_equal(again(seed=3).frames, pipe(seed=3).frames)
    assert "VideoConvNet" in repr(again)
    assert str(tmp_path) not in repr(again)


def test_unknown_keywords_are_named(tiny_run):
    with pytest.raises(ConfigError, match="Did you mean 'cache_dir'"):
        VideoPipeline.from_pretrained(tiny_run, cachedir="x")
    with pytest.raises(ConfigError, match="variant"):
        VideoPipeline.from_pretrained(tiny_run, variant="fp16")


def test_saving_replaces_only_an_earlier_model(pipe, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    pipe.save_pretrained(tmp_path)
    pipe.save_pretrained(tmp_path)
    (tmp_path / "tokenizer" / "vocab.txt").write_text("mine")
    with pytest.raises(ConfigError, match="tokenizer"):
        pipe.save_pretrained(tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("*.txt")] == ["mine", "mine"]


def test_to_moves_both_networks(pipe):
    assert pipe.to("meta") is pipe
    assert {pipe.generator.device.type, pipe.tokenizer.device.type} == {"meta"}


def test_a_dtype_sets_the_precision_of_the_work(pipe, tiny_run):
    exact, native = pipe().frames, has_native_bf16(torch.device("cpu"))
    half = VideoPipeline.from_pretrained(tiny_run, torch_dtype=torch.bfloat16)
    assert half.dtype == pipe.to("cpu", torch.float16).dtype == (torch.bfloat16 if native else torch.float32)
    rounded = half().frames
    assert np.abs(rounded.astype(int) - exact).max() <= 4
    assert np.array_equal(rounded, exact) != native
    assert np.array_equal(half.to(dtype=torch.float32)().frames, exact)
    with pytest.raises(ConfigError, match="int8"):
        pipe.to(torch.int8)


def test_diffusers_own_loader_does_not_know_the_class(tiny_run):
    with pytest.raises(AttributeError, match="VideoPipeline"):
        DiffusionPipeline.from_pretrained(tiny_run / "model")


def test_a_newer_format_is_refused(tiny_run, tmp_path):
    index = shutil.copytree(tiny_run / "model", tmp_path / "model") / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    with pytest.raises(ModelError, match="Upgrade Onetake"):
        VideoPipeline.from_pretrained(index.parent)


def test_push_and_load_by_id(pipe, hub):
    assert pipe.push_to_hub(REPO, private=True, token="made-up").endswith(COMMIT)
    assert hub.created["authorization"] == "Bearer made-up"
    assert hub.created.get("private") or hub.created["visibility"] == "private"
    assert set(hub.files) == MODEL_FILES | {"README.md"}
    assert b"| view | binary | A, B |" in hub.files["README.md"]
    assert np.array_equal(onetake.load(REPO, device="cpu")().frames, pipe().frames)
    hub.files.clear()
    assert np.array_equal(VideoPipeline.from_pretrained(REPO, local_files_only=True)().frames, pipe().frames)
    with pytest.raises(ModelError, match="nobody/nothing"):
        onetake.load("nobody/nothing")


def test_pushing_keeps_the_card_and_sends_no_other_file(pipe, hub, tmp_path):
    hub.files["README.md"] = b"my card"
    (tmp_path / "patients.csv").write_text("private")
    pipe.save_pretrained(tmp_path, push_to_hub=True, repo_id=REPO, token="made-up", commit_message="First")
    assert set(hub.files) == MODEL_FILES | {"README.md"}
    assert hub.files["README.md"] == b"my card"


def test_a_model_is_saved_where_permissions_cannot_be_changed(tiny_run, tmp_path, monkeypatch):
    """As on SMB shares."""

    def refuse(*arguments, **keywords):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr("os.chmod", refuse)
    onetake.load(tiny_run, device="cpu").save_pretrained(tmp_path)
    assert len({file.stat().st_mode for file in tmp_path.rglob("*") if file.is_file()}) == 1
