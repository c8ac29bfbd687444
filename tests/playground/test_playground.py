"""The playground as its users meet it: in a browser, and over HTTP on loopback."""

import shutil
import socket
import uuid
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import onetake
from onetake.conditioning.labels import LabelColumn
from onetake.data.windows import cache_key
from onetake.errors import ConfigError
from onetake.media import write_video

pytest.importorskip("gradio")
import gradio as gr
import httpx

from onetake.playground import serving
from onetake.playground.answer import file_name
from onetake.playground.controls import build_controls
from onetake.playground.uploads import KEPT_UPLOADS, MAX_UPLOAD
from tests.models.weights import shake
from tests.workflows.conftest import STORED

NAME = "<b>echo ${1+1} {{value}}"
PHONE = {"width": 360, "height": 740}
START = {"ef": 46, "view": "A"}
SLOW = 90_000  # ms

# Playwright's own calls count as a gesture, so the page reports by itself.
REPORT_PLAYING = """addEventListener("playing", ({target}) => console.log(
    `plays ${target.muted} ${target.playsInline} ${navigator.userActivation.hasBeenActive}`), true)"""
LOWEST_CONTRAST = """() => {
    const parts = colour => colour.match(/[\\d.]+/g).map(Number);
    const linear = v => v <= 10 ? v / 3294.6 : ((v / 255 + 0.055) / 1.055) ** 2.4;
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const fill = e => parts(getComputedStyle(e).backgroundColor);
    const behind = e => fill(e)[3] === 0 ? behind(e.parentElement) : fill(e);
    return [...document.querySelectorAll("main *")]
        .filter(e => e.checkVisibility() && !e.closest(".idle"))
        .filter(e => [...e.childNodes].some(n => n.nodeType === 3 && n.data.trim()))
        .map(e => [light(parts(getComputedStyle(e).color)) / light(behind(e)), e.textContent])
        .map(([ratio, text]) => [Math.max(ratio, 1 / ratio), text]).sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.fixture(scope="module")
def pipe(tiny_run):
    """It has guidance. Its `ef` is marked as whole, as a column of whole numbers is."""
    pipe = onetake.load(tiny_run, device="cpu")
    shake(pipe.generator, 0.1)
    ef, view = pipe.spec.labels.conditions
    ef = ef.model_copy(update={"whole": True, "edges": [float(round(edge)) for edge in ef.edges]})
    pipe.spec = with_columns(pipe.spec, ef, view)
    return pipe


@pytest.fixture(scope="module")
def client(pipe):
    with (
        serving(pipe, "127.0.0.1", 0, NAME) as address,
        httpx.Client(base_url=address, trust_env=False, timeout=60) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with playwright.sync_playwright() as driver:
        flags.append("--autoplay-policy=document-user-activation-required")  # as a desktop browser has it
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(scope="module")
def context(browser, client):
    """Its tabs share a cache, which spares each the loading of Gradio's scripts."""
    return browser.new_context(base_url=str(client.base_url))


@pytest.fixture
def new_tab(context, client, pipe, tmp_path, monkeypatch):
    tabs, encoded = [], {}

    def write_and_keep(path, frames, fps, lossless):
        write_video(path, frames, fps, lossless=lossless)
        encoded[path.read_bytes()] = frames

    monkeypatch.setattr("onetake.playground.answer.write_video", write_and_keep)

    def open_tab(address=None, pipe=pipe, **size):
        tabs.append(Tab(context.new_page(), address or str(client.base_url), pipe, tmp_path, encoded, **size))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.page.close()
        assert tab.faults == []


class Tab:
    def __init__(self, page, address, pipe, folder, encoded, **size):
        self.encoded = encoded  # the frames of each file that the server has written
        self.page, self.pipe, self.folder, self.faults = page, pipe, folder, []
        own = (address, f"blob:{address}", "data:")
        page.on("request", lambda request: request.url.startswith(own) or self.faults.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(error))
        page.set_default_timeout(SLOW)
        page.set_viewport_size(size or {"width": 1280, "height": 900})
        page.add_init_script(REPORT_PLAYING)
        with page.expect_console_message(lambda message: message.text.startswith("plays")) as playing:
            page.goto(address)
        self.first_play = playing.value.text

    def box(self, label):
        return self.page.get_by_label(f"number input for {label}")

    def upload(self, file, to="complete"):
        self.page.locator(f"#{to} input[type=file]").set_input_files(file)

    def disabled(self):
        return self.page.locator(".idle:has(input:disabled, textarea:disabled)").evaluate_all(
            "all => all.map(each => each.id)"
        )

    def download(self, button="Download"):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=button, exact=True).first.click()
        download.value.save_as(file := self.folder / download.value.suggested_filename)
        return file

    def shows(self, text, state="current"):
        self.page.locator(f"#player[data-state={state}]", has_text=text).wait_for()

    def is_out_of_date(self):
        self.page.wait_for_function("getComputedStyle(document.querySelector('#clip video')).opacity < 0.5")
        return self.page.locator("#download").is_disabled()

    def downloads(self, name, **request):
        """Whether the button gives the very clip that the model makes of `request`, under that name."""
        file = self.download()
        assert file.name == name
        made = self.pipe(**{"conditions": START} | request)
        got, wanted = self.encoded[file.read_bytes()], made.frames[0]
        # The server's threads may round a pixel the other way, which would change the whole file.
        return got.shape == wanted.shape and np.abs(got.astype(int) - wanted).mean() < 0.002

    def as_mp4(self, frames, fps):
        write_video(self.folder / "wanted.mp4", frames, fps)
        return (self.folder / "wanted.mp4").read_bytes()


def with_columns(spec, *columns):
    return spec.model_copy(update={"labels": spec.labels.model_copy(update={"conditions": list(columns)})})


def upload(client, name, content):
    return Path(client.post("gradio_api/upload", files={"files": (name, content)}).json()[0])


def submit(client, pipe, *, frames=9, file=None, keep="0"):
    """The page's own request, and its answer."""
    with gr.Blocks():
        values = {name: control.value for name, control in build_controls(pipe.spec).items()}
    values |= {"frames": frames, "complete": file and str(file), "keep": keep}
    request = {"tab": uuid.uuid4().hex, "model": cache_key(pipe.spec.fingerprint()), "values": values}
    return client.post("clip", json=request).json()


def test_plays_untouched_and_reads_plainly_on_a_phone(new_tab):
    tab = new_tab(**PHONE)
    page = tab.page
    assert tab.first_play == "plays true true false"  # muted, inline, and before any gesture
    tab.shows("ef: 46 · view: A · frames: 9 · seed: 0")
    assert page.inner_text("h1") == NAME
    assert page.locator("#clip").bounding_box()["y"] < tab.box("ef").bounding_box()["y"] < PHONE["height"]
    edges = "[...document.querySelectorAll('main *')].map(each => each.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= PHONE["width"]
    page.get_by_label("Frames to keep").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 200
    assert page.locator("#clip").bounding_box()["y"] >= 0  # the clip stays in view of every control

    page.add_style_tag(content="* { transition: none !important }")
    for _ in ("light", "dark"):
        ratio, text = page.evaluate(LOWEST_CONTRAST)
        assert ratio >= 4.5, text
        page.evaluate("document.body.classList.toggle('dark')")
    page.get_by_role("button", name="Pause").click()
    assert page.locator("#clip video").evaluate("video => video.paused")


def test_the_clip_and_its_name_follow_the_controls(new_tab, capfd):
    tab = new_tab()
    page, ef = tab.page, tab.box("ef")
    page.get_by_label("range slider for ef").press("ArrowRight")
    tab.shows("ef: 47 ·")
    assert tab.downloads("clip_ef-47_view-A_frames-9_seed-0.mp4", conditions=START | {"ef": 47})
    ef.fill("30.4")
    tab.shows("ef takes whole numbers, so this clip has 30.")
    assert tab.downloads("clip_ef-30_view-A_frames-9_seed-0.mp4", conditions=START | {"ef": 30})

    ef.fill("")
    tab.shows("ef is empty, so this clip has 46.")
    ef.press("5")
    tab.shows("ef cannot be below 20, so this clip has 20.")
    ef.press("5")
    tab.shows("ef: 55 ·")
    assert page.inner_text("#notes") == ""
    page.get_by_label("Seed").fill("9" * 20)
    tab.shows("Seed cannot be above 9007199254740991")
    page.get_by_label("Seed").fill("")
    tab.shows("Seed is empty, so this clip has 0.")
    page.get_by_role("button", name="Another clip").click()
    tab.box("Guidance").fill("8")
    page.get_by_label("view").click()
    page.get_by_role("option", name="(unknown)").click()
    tab.shows("view: unknown · guidance: 8 · frames: 9 · seed: 1")
    name, labels = "clip_ef-55_view-unknown_guidance-8_frames-9_seed-1.mp4", {"ef": 55, "view": None}
    assert tab.downloads(name, conditions=labels, seed=1, guidance=8)
    assert not tab.downloads(name, conditions=labels, seed=1)
    assert page.locator(".toast-body").count() == 0
    assert "Traceback" not in capfd.readouterr().err


def test_a_clip_that_is_out_of_date_says_so(new_tab, pipe, monkeypatch, caplog):
    tab, held = new_tab(), []
    page = tab.page
    page.route("**/clip", lambda route: held.append(route))
    with page.expect_request("**/clip"):
        tab.box("Length in frames").fill("12")
    assert tab.is_out_of_date()
    tab.box("Length in frames").fill("14")
    with page.expect_request("**/clip"):
        held[0].continue_()
    tab.shows("frames: 12", "waiting")  # an answer, but to what the controls said before
    assert tab.is_out_of_date()
    held[1].continue_()
    tab.shows("frames: 14")
    page.unroute("**/clip")
    assert tab.downloads("clip_ef-46_view-A_frames-14_seed-0.mp4", frames=14)

    with monkeypatch.context() as broken:
        broken.setattr(pipe.generator, "forward", lambda *_, **__: 1 / 0)
        tab.box("ef").fill("22")
        tab.shows("The clip could not be made", "failed")
    assert "ZeroDivisionError" in caplog.text

    tab.upload({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"no video"})
    tab.shows("Cannot read notes.txt", "failed")
    for _ in range(5):
        page.get_by_label("range slider for ef").press("ArrowRight")
    tab.shows("Remove the upload", "failed")
    assert page.get_by_text("notes.txt: not a video").count() == 1
    assert tab.is_out_of_date()
    page.get_by_label("Clear", exact=True).first.click()
    tab.shows("ef: 27 ·")
    assert not page.is_visible("#problem")


def test_an_upload_is_shown_as_a_patients_and_stays_with_its_tab(new_tab, client, clips):
    tab = new_tab()
    page, real = tab.page, onetake.read_video(clips / "00.mp4").frames
    assert not page.is_visible("#patient")
    with page.expect_response("**/upload?*") as response:
        tab.upload(clips / "00.mp4")
    tab.shows("real frames: 1")
    assert "it shows that patient" in page.inner_text("#patient")
    source = page.locator("#source video")
    page.wait_for_function("video => video.played.length", arg=source.element_handle())
    played = source.evaluate("async video => [...await (await fetch(video.src)).bytes()]")
    assert bytes(played) == tab.as_mp4(real, 16)

    other = new_tab()
    with other.page.expect_response("**/upload?*") as others:
        other.upload(clips / "02.mp4")
    other.shows("real frames: 1")
    others_upload = Path(others.value.json()[0])
    for number in range(KEPT_UPLOADS + 1):
        upload(client, "a.mp4", b"other %d" % number)
    assert others_upload.exists()
    other.page.close()
    for _ in range(SLOW // 100):
        if others_upload.exists():
            page.wait_for_timeout(100)
    assert not others_upload.exists()
    assert tab.downloads("completed_ef-46_view-A_frames-9_real-frames-1_seed-0.mp4", observed={0: real[0]})

    keep = page.get_by_label("Frames to keep")
    keep.fill("<b>99</b>")
    tab.shows("Cannot keep '<b>99</b>' of 00.mp4", "failed")
    assert "--" not in page.inner_text("body")
    keep.fill("0, 4")
    tab.shows("real frames: 2")
    keep.fill("4")
    tab.shows("real frames: 1")
    assert tab.downloads("completed_ef-46_view-A_frames-9_real-frames-1_seed-0.mp4", observed={4: real[4]})
    assert tab.disabled() == ["loop", "edit", "region", "strength"]
    page.get_by_label("Clear", exact=True).first.click()
    page.locator("#patient").wait_for(state="hidden")
    assert not Path(response.value.json()[0]).exists()


def test_a_whole_clip_is_edited_or_the_region_that_is_drawn(new_tab, pipe, clips, tmp_path):
    tab, real = new_tab(), np.tile(onetake.read_video(clips / "00.mp4").frames, (3, 1, 1, 1))
    write_video(tmp_path / "long.mkv", real, 16)
    assert tab.disabled() == ["region", "strength", "keep"]
    tab.upload(tmp_path / "long.mkv", "edit")
    tab.shows("strength: 0.5 · frames: 21")
    assert tab.disabled() == ["frames", "complete", "keep"]
    assert tab.downloads("edited_ef-46_view-A_strength-0.5_frames-21_seed-0.mp4", source=real)

    area = tab.page.locator("#source").bounding_box()
    side, (x, y) = (
        min(area["width"], area["height"]),
        (area["x"] + area["width"] / 2, area["y"] + area["height"] / 2),
    )
    tab.page.mouse.move(x + side / 4, y + side / 4)
    tab.page.mouse.down()
    tab.page.mouse.move(x - side / 8, y - side / 4)
    tab.page.mouse.up()
    tab.shows("strength: 1 · frames: 21 · region: 24,16,24,32")
    assert "loop" in tab.disabled()
    changed = (onetake.read_video(tab.download()).frames != real).any(3)
    assert 0 < changed[:, 16:48, 24:48].sum() == changed.sum() and changed.any((1, 2)).all()
    for typed, problem in (
        (str(clips / "00.mp4"), "A region is x,y"),
        ("60,0,9,9", "outside long.mkv, which"),
    ):
        tab.page.get_by_label("Region").fill(typed)
        tab.shows(problem, "failed")

    tab.page.get_by_label("Region").fill("")
    tab.box("Strength").fill("0")
    tab.shows("strength: 0 ·")
    assert tab.download().name == "edited_strength-0_frames-21.mp4"
    assert {"label-0", "label-1", "guidance", "seed-row"} < set(tab.disabled())


def test_prompts_and_masks_on_a_phone(new_tab, tmp_path):
    pipe = onetake.load(STORED / "v2-features/streaked-text-masks/export", device="cpu")
    label, (height, width) = pipe.spec.labels.names[0], pipe.sizes[0]
    with serving(pipe, "127.0.0.1", 0) as address:
        tab = new_tab(address, pipe, **PHONE)
        tab.page.get_by_label("Prompt", exact=False).first.fill("a bright disc " * 70)
        tab.shows("prompt: a bright disc")
        assert "label-0" in tab.disabled() and f"{label}:" not in tab.page.inner_text("#stated")
        assert tab.page.locator("#viewer").bounding_box()["height"] < 0.55 * PHONE["height"]
        tab.page.get_by_label("Use the labels beside the prompt").check()
        tab.shows(f"{label}:")

        frames, corner = pipe.spec.window + 1, np.zeros((height, width, 1), np.uint8)
        corner[: height // 4, : width // 4] = pipe.spec.masks.numbers[1]
        np.save(tmp_path / "mask.npy", mask := np.stack([corner] * frames))
        tab.upload(tmp_path / "mask.npy", "mask")
        tab.shows("fit the given mask poorly")
        assert "label-0" in tab.disabled() and f"{label}:" not in tab.page.inner_text("#stated")
        assert np.array_equal(onetake.read_video(tab.download("Masks")).frames, mask)
        name = f"clip_prompt-a-bright-disc-a-bright-d_frames-{frames}_masks-given_seed-0.mp4"
        assert tab.downloads(name, conditions=None, prompt="a bright disc " * 70, mask=mask[..., 0])

        write_video(tmp_path / "white.mkv", np.full((frames, height, width, 1), 255, np.uint8), 16)
        tab.upload(tmp_path / "white.mkv", "edit")
        tab.shows("white.mkv looks unlike the clips")
        assert f"frames:\xa0{frames}" in tab.page.inner_text("#stated")
        assert tab.page.locator("#viewer").bounding_box()["height"] < 0.7 * PHONE["height"]


def test_the_page_outlasts_its_network_and_its_server(new_tab, context, pipe, clips):
    with ExitStack() as server:
        address = server.enter_context(serving(pipe, "127.0.0.1", 0))
        tab = new_tab(address)
        tab.upload(clips / "00.mp4")
        tab.shows("real frames: 1")
        context.set_offline(True)
        tab.box("ef").fill("21")
        tab.shows("The playground does not answer", "failed")
        assert tab.is_out_of_date()
        tab.page.wait_for_timeout(3000)
        context.set_offline(False)
        tab.shows("ef: 21 · view: A · frames: 9 · real frames: 1")

        server.close()
        tab.box("ef").fill("22")
        server.enter_context(serving(pipe, "127.0.0.1", urlsplit(address).port))
        tab.shows("00.mp4 is no longer here. Remove it", "failed")
        tab.page.get_by_label("Clear", exact=True).first.click()
        tab.shows("ef: 22 ·")

        server.close()
        other = onetake.load(STORED / "v2/run", device="cpu")
        server.enter_context(serving(other, "127.0.0.1", urlsplit(address).port))
        tab.box("ef").fill("23")
        tab.shows("Reload the page", "failed")


def test_serves_no_file_and_fetches_no_address(client, pipe, tmp_path):
    (private := tmp_path / "private.txt").write_text("private")
    mine = upload(client, "mine.txt", b"private")
    for path in (private, mine):
        assert client.get(f"gradio_api/file={path}").status_code == 403
    for named in (private, f"{mine.parent}{'/..' * len(mine.parts)}{private}"):
        assert submit(client, pipe, file=named)["problem"].startswith("private.txt is no longer here")
    assert client.post("gradio_api/queue/join", json={}).status_code == 403
    assert client.post("clip", content="{}").status_code == 403
    assert client.post("clip", json=[]).status_code == 400
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/clip.mp4"
        assert submit(client, pipe, file=url)["problem"].startswith("clip.mp4 is no longer here")
        assert client.get(f"gradio_api/file={url}").text == "The playground does not serve that."
    assert client.get("config").json()["analytics_enabled"] is False


def test_uploads_are_bounded_but_for_those_in_use(client, pipe, clips):
    connection = HTTPConnection(urlsplit(str(client.base_url)).netloc, timeout=30)
    connection.request("POST", "/gradio_api/upload", headers={"Content-Length": str(2 * MAX_UPLOAD)})
    assert connection.getresponse().status == 413
    connection.close()

    used = upload(client, "used.mp4", (clips / "01.mp4").read_bytes())
    assert "clip" in submit(client, pipe, file=used)
    paths = [upload(client, "a.mp4", b"%d" % number) for number in range(KEPT_UPLOADS + 3)]
    assert [path.exists() for path in [used, *paths]] == [True] + [False] * 3 + [True] * KEPT_UPLOADS
    assert submit(client, pipe, file=paths[0])["problem"].startswith("a.mp4 is no longer here")


def test_mistakes_are_messages(client, pipe, clips):
    path = upload(client, "broken.mp4", b"no video")
    message = submit(client, pipe, file=path)["problem"]
    assert "broken.mp4" in message
    assert str(path.parent) not in message
    path = upload(client, "short.mp4", (clips / "00.mp4").read_bytes())
    assert "Cannot keep '0, 7'" in submit(client, pipe, file=path, keep="0, 7")["problem"]
    assert "a length of 4 or more" in submit(client, pipe, file=path, keep="first:4", frames=3)["problem"]
    assert submit(client, pipe, frames=10**6)["notes"] == [
        "Length in frames cannot be above 36, so this clip has 36."
    ]


def test_controls_come_from_the_schema(pipe):
    def controls(spec):
        with gr.Blocks():
            return {each.label: each for each in build_controls(spec).values()}

    columns = {"grade": [0, 1, 2, 3], "dose": [0.5, 1.25], "one": [7], "area": np.linspace(0.123, 0.987, 40)}
    fitted = [
        LabelColumn.fit(name, [float(each) for each in values], None) for name, values in columns.items()
    ]
    found = controls(with_columns(pipe.spec, *fitted))
    ranges = [
        (each.minimum, each.maximum, each.step) for each in map(found.get, ("grade", "area", "Guidance"))
    ]
    assert ranges == [(0, 3, 1), (0.13, 0.98, 0.01), (1, 8, 0.1)]
    assert [value for _, value in found["dose"].choices + found["one"].choices] == [
        "0.5",
        "1.25",
        "",
        "7",
        "",
    ]

    unguided = pipe.spec.flow.model_copy(update={"max_guidance": 1})
    stills = pipe.spec.model_copy(update={"flow": unguided, "lengths": [1]})
    assert not {"Guidance", "Length in frames", "Loop", "Frames to keep"} & set(controls(stills))


def test_any_labels_give_a_name_that_can_be_saved():
    assert file_name("clip", [("a/b", "<5"), ("größe", "-1.5")], "mp4") == "clip_a-b-under-5_größe--1.5.mp4"
    name = file_name("clip", [*[("心" * 99, "臓" * 99)] * 9, ("seed", "3")], "mp4")
    assert len(name.encode()) <= 255
    assert name.endswith("_seed-3.mp4")


def test_refuses_a_taken_port_and_a_model_without_pictures(pipe, client):
    with pytest.raises(ConfigError, match="--port"), serving(pipe, "127.0.0.1", client.base_url.port):
        pass
    latent = onetake.VideoPipeline(pipe.generator, None, pipe.spec)
    with pytest.raises(ConfigError, match="--tokenizer"), serving(latent, "127.0.0.1", 0):
        pass
