import base64
import csv
import json
import re
import shutil

import numpy as np
import pytest

import onetake
from onetake.cli import main
from onetake.errors import OnetakeError
from onetake.evaluation.reader_study.page import study_page
from onetake.workflows.study import study

MARKUP = "<b>Dr. Å & co"


@pytest.fixture(scope="module")
def run(tiny_run, tmp_path_factory):
    return shutil.copytree(tiny_run, tmp_path_factory.mktemp("studied") / "run")


@pytest.fixture(scope="module")
def written(run, tmp_path_factory):
    page = study(run, out=tmp_path_factory.mktemp("study"), device="cpu")
    return page, json.loads(page.with_name("key.json").read_text(encoding="utf-8"))


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(each) for each in arguments])
    assert not ended.value.code
    return capsys.readouterr()


def videos_and_rest(page):
    text = page.read_text(encoding="utf-8")
    listed = re.search(r'<script id="videos"[^>]*>(.*?)</script>', text)[1]
    return [base64.b64decode(each.split(",")[1]) for each in json.loads(listed)], text.replace(listed, "")


def give_name(tab, name):
    tab.get_by_label("Your name or code").fill(name)
    tab.keyboard.press("Enter")


def save_answers(path, key, **changes):
    answers = [clip["truth"] for clip in key["clips"]]
    content = {"format_version": 1, "study": key["study"], "reader": path.stem, "answers": answers}
    path.write_text(json.dumps(content | changes), encoding="utf-8")
    return path


def test_the_key_is_true_and_the_clips_are_held_out_and_alike(written, run, clips, tmp_path):
    page, key = written
    real = [clip["source"] for clip in key["clips"] if clip["truth"] == "real"]
    assert (sorted(real), len(key["clips"])) == (["02.mp4", "06.mp4", "10.mp4", "14.mp4"], 8)
    assert "The study has 8 clips" in key["notes"][0]
    (video,), rest = videos_and_rest(page)  # one for all, so that no clip has a size in bytes
    (tmp_path / "clips.mp4").write_bytes(video)
    tiles = onetake.read_video(tmp_path / "clips.mp4")
    corners = json.loads(re.search(r"places = (.*?);", rest)[1])
    shown = [tiles.frames[:, y : y + 32, x : x + 32] for _, x, y in corners]
    assert (len(tiles.frames), tiles.fps) == (9, 16)

    originals = {
        name: onetake.read_video(clips / name).frames[:9].reshape(9, 32, 2, 32, 2, 1).mean((2, 4))
        for name in real
    }
    pipe, twins = onetake.load(run, device="cpu"), []
    labels = {
        name: pipe.spec.labels.within_range({"ef": 20 + 3.5 * int(name[:2]), "view": "A"}) for name in real
    }
    for origin, clip in zip(key["clips"], shown, strict=True):
        candidates = originals
        if origin["truth"] == "generated":
            candidates = {
                name: pipe(conditions=each, indices=[origin["source"]]).frames[0]
                for name, each in labels.items()
            }
        errors = {name: np.abs(each - clip.astype(float)).mean() for name, each in candidates.items()}
        nearest = min(errors, key=errors.get)
        assert errors[nearest] < 4
        if origin["truth"] == "real":
            assert nearest == origin["source"]
        else:
            twins.append(nearest)
    assert sorted(twins) == sorted(real)  # each real clip's labels made one generated clip


def test_the_order_is_new_each_time_and_only_the_pictures_depend_on_it(written, run, tmp_path, capsys):
    page, key = written
    orders = {str(key["clips"])}
    for folder in (tmp_path / "a", tmp_path / "b"):
        printed = command(capsys, "study", run, "--out", folder, "--count", 8)
        assert "holds real clips" in printed.err
        assert str(folder / "study.html") in printed.out
        other = json.loads((folder / "key.json").read_text(encoding="utf-8"))
        orders.add(str(other["clips"]))
        (_, rest), (_, other_rest) = map(videos_and_rest, (page, folder / "study.html"))
        assert rest.replace(key["study"], "") == other_rest.replace(other["study"], "")
    assert len(orders) > 1  # three equal orders of 8 clips come once in 1.6 billion times
    assert ".mp4" not in rest


def test_a_reader_answers_in_a_browser_takes_a_break_and_is_scored(written, browser_page, tmp_path, capsys):
    page, key = written
    alone, requests, errors = shutil.copy(page, tmp_path / "study.html"), [], []
    browser_page.on("request", lambda request: requests.append(request.url))
    browser_page.on("pageerror", lambda error: errors.append(error))
    browser_page.on("dialog", lambda dialog: dialog.accept())
    truths = [clip["truth"] for clip in key["clips"]]
    wrong = {"real": "generated", "generated": "real"}

    def start(name, resume=False):
        browser_page.goto(alone.as_uri())
        assert "holds real clips" in browser_page.inner_text("body")
        give_name(browser_page, name)
        if resume:
            browser_page.click("#resume")

    start(MARKUP)
    assert browser_page.inner_text("#who") == f"Reader: {MARKUP}"
    browser_page.dblclick(f"#{wrong[truths[0]]}")  # which must not answer the second clip too
    assert browser_page.inner_text("#place") == "Clip 2 of 8"
    browser_page.click(f"#{wrong[truths[1]]}")
    assert browser_page.evaluate("document.activeElement.id") == wrong[truths[1]]
    browser_page.keyboard.press("ArrowLeft")
    assert browser_page.get_attribute(f"#{wrong[truths[1]]}", "aria-pressed") == "true"
    browser_page.click("#forward")
    assert browser_page.inner_text("#place") == "Clip 3 of 8"
    browser_page.click("#back")
    browser_page.click(f"#{truths[1]}")
    start("somebody else")
    assert browser_page.inner_text("#place") == "Clip 1 of 8"
    start(MARKUP.upper(), resume=True)
    assert browser_page.inner_text("#place") == "Clip 3 of 8"
    for truth in truths[2:]:
        browser_page.wait_for_selector("#real[aria-disabled=false]")
        browser_page.keyboard.press(truth[0])
    with browser_page.expect_download() as download:
        browser_page.click("#save")
    assert download.value.suggested_filename == "answers--b-Dr-Å-co.json"
    download.value.save_as(saved := tmp_path / "saved.json")
    assert errors == []
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {alone.as_uri()}

    arguments = ["study", page.parent, "--answers", saved, save_answers(tmp_path / "perfect.json", key)]
    found = json.loads(command(capsys, *arguments, "--json").out)
    assert {name: each["accuracy"]["value"] for name, each in found["readers"].items()} == {
        MARKUP: 7 / 8,
        "perfect": 1,
    }
    assert (found["pooled"]["accuracy"]["value"], found["agreement"]) == (15 / 16, 7 / 8)
    assert found["kappa"]["value"] == pytest.approx((224 - 130) / (256 - 130))  # chance is (7² + 9²) / 16²
    assert (
        "Readers told generated clips from real" in command(capsys, *arguments, "--out", tmp_path / "out").out
    )
    with (tmp_path / "out" / "readers.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["accuracy"] for row in csv.DictReader(file)] == ["0.875", "1.0", "0.9375"]
    assert r"\textless{}b\textgreater{}Dr. Å \& co" in (tmp_path / "out" / "readers.tex").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"study": "0123"}, "answers another study"),
        ({"answers": ["real"] * 7}, "holds 7 answers, and the study has 8"),
        ({"answers": ["real"] * 5 + [None] * 3}, "holds 5 answers"),
        ({"answers": ["fake"] * 8}, r"damaged.*answers\.0"),
        ({"reader": ""}, "damaged.*reader"),
        ({"reader": "GOOD "}, "are both by"),
        ({"format_version": 2}, "Upgrade"),
        (b'{"study": "01', "damaged.*Invalid JSON"),
        (b"\xff\x00", "damaged"),
        (b"[]", "is not a file of answers"),
        (None, "There is no file"),
    ],
)
def test_a_bad_file_of_answers_is_named_with_its_fault(written, tmp_path, changes, words):
    page, key = written
    bad = tmp_path / "bad.json"
    if isinstance(changes, bytes):
        bad.write_bytes(changes)
    elif changes:
        save_answers(bad, key, **changes)
    with pytest.raises(OnetakeError, match=words) as error:
        study(page.parent, answers=[save_answers(tmp_path / "good.json", key), bad])
    assert str(bad) in str(error.value)


def test_mistakes_name_their_cure_and_no_study_is_replaced(written, run, tmp_path):
    page, key = written
    before, out, answers = page.read_bytes(), tmp_path / "out", save_answers(tmp_path / "a.json", key)
    for folder, options, words in [
        (run, {}, "Give --out.*or --answers"),
        (run, {"out": page.parent}, "holds files"),
        (run, {"out": out, "count": 5}, "must be even"),
        (run, {"out": out, "count": 10}, "at most 8"),
        (run, {"out": out, "checkpoint": 12345}, "12345"),
        (run, {"answers": answers}, "holds no key.json"),
        (page.parent, {"out": out}, "is not a run"),
        (page.parent, {"answers": answers, "count": 4}, "Leave it out"),
        (page.parent, {"answers": []}, "needs the files"),
        (page.parent, {"answers": page.with_name("key.json")}, "is not a file of answers"),
    ]:
        with pytest.raises(OnetakeError, match=words):
            study(folder, **options)
    assert (page.read_bytes(), out.exists()) == (before, False)


def test_no_other_tab_or_reader_overwrites_answers(browser_page, tmp_path):
    stills = np.repeat(np.uint8([[200, 0, 0], [0, 200, 0], [0, 0, 200]]), 15 * 21, 0).reshape(3, 1, 15, 21, 3)
    (page := tmp_path / "study.html").write_text(study_page("id", list(stills), None), encoding="utf-8")
    context = browser_page.context.browser.new_context()
    older, newer = context.new_page(), context.new_page()
    for tab in (older, newer):
        tab.goto(page.as_uri())
        give_name(tab, "Ana")
    for still in stills:
        newer.wait_for_selector("#real[aria-disabled=false]")
        drawn = newer.evaluate("[...canvas.getContext('2d').getImageData(20, 14, 1, 1).data]")
        assert drawn[:3] == pytest.approx(still[0, 0, 0], abs=30)
        newer.click("#generated")
    older.bring_to_front()
    older.wait_for_function("answers().every(Boolean)")
    older.click("#real")  # its own first clip
    newer.bring_to_front()
    newer.wait_for_function("answers()[0] == 'real'")
    with newer.expect_download() as download:
        newer.click("#save")
    assert json.loads(download.value.path().read_text())["answers"] == ["real", "generated", "generated"]

    newer.click("#next")
    give_name(newer, "ana")
    assert "Ana has answered 3 of 3" in newer.inner_text("#earlier")
    newer.click("#resume")
    newer.click("#review", force=True)
    assert not newer.is_visible("#question")
