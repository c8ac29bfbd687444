"""The playground as its users meet it: in a browser, and over HTTP on loopback."""

import json
import socket
import uuid
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import onetake
from onetake.errors import ConfigError

pytest.importorskip("gradio")
import httpx

from onetake.playground import serving
from onetake.playground.gate import KEPT_UPLOADS, MAX_UPLOAD
from onetake.playground.page import build_page

PLAYS_ANOTHER = """before => {
    const video = document.querySelector("#clip video");
    return video && video.currentSrc !== before && !video.paused && video.currentTime > 0 && video.currentSrc;
}"""


@pytest.fixture(scope="module")
def pipe(tiny_run):
    return onetake.load(tiny_run, device="cpu")


@pytest.fixture(scope="module")
def client(pipe):
    with serving(pipe, "127.0.0.1", 0) as address, httpx.Client(base_url=address, trust_env=False) as client:
        client.timeout = 60
        yield client


def upload(client, name, content):
    return client.post("gradio_api/upload", files={"files": (name, content)}).json()[0]


def submit(client, *, frames=9, file=None, keep="first"):
    """The page's own request. Returns the refusal's status, or the last event."""
    file = file and {"path": str(file), "meta": {"_type": "gradio.FileData"}}
    session = uuid.uuid4().hex
    request = {"data": [0, frames, 1, file, keep, 50, "A"], "fn_index": 0, "session_hash": session}
    if (status := client.post("gradio_api/queue/join", json=request).status_code) != 200:
        return status
    lines = client.get("gradio_api/queue/data", params={"session_hash": session}).text.splitlines()
    events = [json.loads(line.removeprefix("data:")) for line in lines if line]
    return next(event for event in events if event["msg"] == "process_completed")


def test_clip_follows_the_controls(client, pipe, browser_page, clips, tmp_path):
    page, address, outward = browser_page, str(client.base_url), []

    def keep_inside(route):
        outward.append(route.request.url)
        route.abort()

    def next_clip(before):
        source = page.wait_for_function(PLAYS_ANOTHER, arg=before, polling=100).json_value()
        (path := tmp_path / f"{uuid.uuid4().hex}.mp4").write_bytes(client.get(source).content)
        return source, onetake.read_video(path).frames

    def as_shown(**request):
        onetake.media.write_video(tmp_path / "wanted.mp4", pipe(**request).frames[0], 16)
        return onetake.read_video(tmp_path / "wanted.mp4").frames

    page.set_default_timeout(90_000)
    page.route(lambda url: not url.startswith(address), keep_inside)
    page.goto(address)
    source, first = next_clip("")

    slider = page.get_by_label("range slider for ef")
    slider.press("End")
    source, second = next_clip(source)
    conditions = {"ef": float(slider.input_value()), "view": "A"}
    assert conditions["ef"] == pytest.approx(pipe.spec.labels.conditions[0].edges[-1], abs=1)
    assert not np.array_equal(first, second)
    assert np.array_equal(second, as_shown(conditions=conditions))

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").or_(
            page.get_by_role("link", name="Download")
        ).first.click()
    assert Path(download.value.path()).read_bytes() == client.get(source).content

    page.locator("input[type=file]").set_input_files(clips / "00.mp4")
    source, completed = next_clip(source)
    observed = {0: onetake.read_video(clips / "00.mp4").frames[0]}
    assert np.array_equal(completed, as_shown(conditions=conditions, observed=observed))
    page.screenshot(path=tmp_path / "playground.png")

    page.get_by_label("Frames to keep").fill("<b>99</b>")
    page.get_by_label("Frames to keep").press("Enter")
    page.get_by_text("not '<b>99</b>'").first.wait_for()
    page.get_by_label("Clear", exact=True).first.click()
    assert np.array_equal(next_clip(source)[1], second)  # it goes on after an error
    assert outward == []


def test_serves_only_its_own_clips(client, tmp_path):
    clip = Path(submit(client)["output"]["data"][0]["path"])
    assert client.get(f"gradio_api/file={clip}").content == clip.read_bytes()

    (private := tmp_path / "private.txt").write_text("private")
    roundabout = f"{clip.parent}{'/%2E%2E' * len(clip.parts)}{private}"
    for path in (private, roundabout, upload(client, "mine.txt", b"private")):
        assert client.get(f"gradio_api/file={path}").status_code == 403
    assert submit(client, file=private) == 403


def test_fetches_no_address(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/clip.mp4"
        assert submit(client, file=url) == 403
        assert client.get(f"gradio_api/file={url}").text == "The playground does not serve that."
    assert client.get("config").json()["analytics_enabled"] is False


def test_uploads_are_bounded(client):
    connection = HTTPConnection(urlsplit(str(client.base_url)).netloc, timeout=30)
    connection.request("POST", "/gradio_api/upload", headers={"Content-Length": str(2 * MAX_UPLOAD)})
    assert connection.getresponse().status == 413
    connection.close()

    paths = [Path(upload(client, "a.mp4", b"%d" % number)) for number in range(KEPT_UPLOADS + 3)]
    assert sum(path.exists() for path in paths) == KEPT_UPLOADS
    assert paths[-1].exists()


def test_mistakes_are_messages(client):
    path = upload(client, "broken.mp4", b"no video")
    message = submit(client, file=path)["output"]["error"]
    assert "broken.mp4" in message
    assert str(Path(path).parent) not in message
    assert "36" in submit(client, frames=10**6)["output"]["error"]
    assert submit(client)["success"]


def test_controls_come_from_the_schema(pipe, tmp_path):
    def controls(**flow):
        spec = pipe.spec.model_copy(update={"flow": pipe.spec.flow.model_copy(update=flow)})
        page = build_page(onetake.VideoPipeline(pipe.generator, pipe.tokenizer, spec), tmp_path)
        return {getattr(block, "label", None): block for block in page.blocks.values()}

    plain, guided = controls(max_guidance=1), controls(max_guidance=4, label_dropout=0.1)
    assert [value for _, value in plain["view"].choices] == ["A", "B", ""]
    assert plain["ef"].minimum == 20
    assert not plain["Guidance"].interactive
    assert (guided["Guidance"].interactive, guided["Guidance"].maximum) == (True, 4)


def test_refuses_a_taken_port_and_a_model_without_pictures(pipe, client):
    with pytest.raises(ConfigError, match="--port"), serving(pipe, "127.0.0.1", client.base_url.port):
        pass
    latent = onetake.VideoPipeline(pipe.generator, None, pipe.spec)
    with pytest.raises(ConfigError, match="--tokenizer"), serving(latent, "127.0.0.1", 0):
        pass
