import base64
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
import yaml

import onetake
from onetake.cli import main
from onetake.config.sample_options import SampleOptions
from onetake.data.labels.tables import write_table
from onetake.data.phantom import draw_clip
from onetake.data.windows import playback_rate
from onetake.errors import ConfigError, DataError, RunError
from onetake.evaluation.generating import reconstruct
from onetake.evaluation.report.verdict import after_evaluation
from onetake.media import write_video
from onetake.models.pixels import from_pictures, to_pictures
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.run.evidence.report import report_run
from onetake.training.checkpoints import positions
from onetake.workflows.sample import sample
from onetake.workflows.train import STAGES

MARKUP = "<img src=x onerror=window.ran=1>"
QUICK = {"preset": "tiny", "device": "cpu", "steps": 2}
SETTINGS = {"precision": "fp32", "train.previews": 0, "tokenizer.train.previews": 0}


def train(data, run, settings=None, **options):
    return onetake.train(data, run, set=SETTINGS | (settings or {}), **QUICK, **options)


def write_clips(folder, shapes, rows=None, first=0):
    folder.mkdir()
    for index, (frames, width) in enumerate(shapes):
        clip = draw_clip(np.random.default_rng(first + index), 50, frames)[:, :, :width]
        np.save(folder / (rows[index]["path"] if rows else f"{index}.npy"), clip)
    if rows:
        write_table(folder / "labels.csv", rows)
    return folder


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(each) for each in arguments])
    assert not ended.value.code
    return capsys.readouterr()


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """A run on clips of mixed sizes and lengths with a test split, whose names and labels look like HTML."""
    root, splits = tmp_path_factory.mktemp("evaluated"), ["train"] * 7 + ["val"] * 2 + ["test"] * 3
    rows = [
        {"path": f"{MARKUP}{i}.npy", "ef": 20 + 3 * i, "<b>view": [MARKUP, "B"][i % 2], "split": split}
        for i, split in enumerate(splits)
    ]
    data = write_clips(root / "data", [((9, 6, 1)[i % 3], (64, 32)[i % 2]) for i in range(12)], rows)
    run = train(data, root / "run", condition=["ef", "<b>view"])
    assert "has not been evaluated" in (run / "report.html").read_text(encoding="utf-8")
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=4
    )
    transformers.Dinov2Model(config).save_pretrained(root / "dinov2")
    seen = []

    def measure(clip):
        seen.append(clip.shape)
        return {"ef": 50}

    found = onetake.evaluate(run, count=6, features=root / "dinov2", measure=measure, device="cpu")
    return run, found, seen


def test_measures_everything_on_the_test_split(evaluated):
    run, found, seen = evaluated
    assert (found.reference, found.real_clips, found.generated_clips) == ("test", 3, 6)
    assert list(found.realism) == ["appearance", "texture", "motion"]
    assert all(list(sets) == ["generated", "reconstructed", "real"] for sets in found.realism.values())
    assert [(each.label, each.judge) for each in found.adherence] == [
        ("ef", "predictor"),
        ("<b>view", "predictor"),
        ("ef", "measure"),
    ]
    assert found.adherence[2].real.error == pytest.approx(2)  # 50 against 47, 50 and 53
    assert sorted(seen[3:]) == sorted(seen[:3] * 2)  # generated clips have the real ones' shapes
    studies = [
        (each.label, each.metric, each.test_patients, each.synthetic_clips)
        for each in found.usefulness_studies
    ]
    assert studies == [("ef", "R²", 3, 96), ("<b>view", "AUC", 3, 96)]
    assert [each.label for each in found.effects] == ["ef", "<b>view"]
    assert list(found.ratios) == ["seam", "stutter", "flicker", "travel"]
    assert found.trained_against == []
    assert [(each.keep, each.clips) for each in found.completion] == [("first", 2), ("every:4", 2)]
    assert (found.copies.searched_clips, found.copies.calibration_clips) == (7, 5 + 7)
    assert [each.steps for each in found.steps] == [1, 2, 4, 16]
    assert found.steps[0].kernel != found.steps[3].kernel

    stored = json.loads((run / "evaluation.json").read_text(encoding="utf-8"))
    assert (stored["format_version"], stored["summary"]) == (2, found.summary)
    summary = " ".join(found.summary)
    for words in ("told from real ones", "threshold is uncertain", "will come to copy"):
        assert words in summary
    assert not any(private in summary for private in (".npy", "/", "dinov2"))


@pytest.fixture
def report(evaluated, browser_page, tmp_path):
    """Open in a browser, alone in a folder of its own."""
    (folder := tmp_path / "my runs" / "echo").mkdir(parents=True)
    alone, requests, errors = shutil.copy(evaluated[0] / "report.html", folder / "report.html"), [], []
    browser_page.on("request", lambda request: requests.append(request.url))
    browser_page.on("pageerror", lambda error: errors.append(error))
    browser_page.goto(alone.as_uri())
    yield browser_page
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]


def test_the_first_screen_has_the_verdict_clips_and_four_lines(evaluated, report):
    run, found, _ = evaluated
    assert report.title() == f"Onetake report: {run.parent.name}/run"
    assert report.inner_text("h2") == after_evaluation(found).verdict
    assert report.locator("#lines dt").all_inner_texts() == ["Realism", "Labels", "Copies", "Usefulness"]
    assert set(report.locator("#lines dd").all_inner_texts()) == set(found.summary[:4])
    assert report.locator("#first span").all_inner_texts()[:2] == ["real, held-out", "generated"]
    assert report.locator("details[open]").count() == 0
    for width, height in ((1280, 800), (390, 844)):
        report.set_viewport_size({"width": width, "height": height})
        lines = report.locator("#lines").bounding_box()
        assert lines["y"] + lines["height"] <= height
        assert report.evaluate("document.documentElement.scrollHeight") < 2 * height
        assert report.locator("video").first.bounding_box()["width"] > 170


def test_the_reports_clips_pause_and_slow_down_and_its_terms_lead_to_their_meaning(report):
    video = report.locator("video").first
    report.wait_for_function("v => v.videoWidth && v.played.length", arg=video.element_handle())
    report.click("#slow")
    report.click("#pause")
    assert video.evaluate("v => [v.paused, v.playbackRate]") == [True, 0.25]
    video.click()
    assert not video.evaluate("v => v.paused")
    report.click("#first a")
    assert report.inner_text(":target") == "held-out"
    assert report.is_visible(":target + dd")

    report.evaluate("for (const each of document.querySelectorAll('details')) each.open = true")
    links = set(report.eval_on_selector_all("a", "all => all.map(each => each.getAttribute('href'))"))
    assert links <= set(report.eval_on_selector_all("[id]", "all => all.map(each => '#' + each.id)"))
    assert {"#term-feature", "#term-completion", "#term-seam", "#term-auc", "#term-flagged"} <= links
    assert report.locator(".pair").count() == 6
    assert "flagged by chance" in report.inner_text("#copie")
    assert all(report.evaluate("[...document.images].map(each => each.naturalWidth > 0)"))
    assert MARKUP in report.locator(".pair figcaption").first.inner_text()
    assert f"<b>view: {MARKUP}" in report.inner_text("body")
    assert report.evaluate("window.ran") is None
    report.set_viewport_size({"width": 320, "height": 700})
    assert report.evaluate("document.documentElement.scrollWidth") == 320


def test_before_an_evaluation_copies_alone_raise_the_alarm(evaluated, browser_page, tmp_path):
    run = shutil.copytree(evaluated[0], tmp_path / "run")
    pipe, config = onetake.load(run, device="cpu"), read_run_config(run, "")
    real = clips_of_run(run, config, pipe)
    clip = max(real.split("val"), key=lambda each: each.frames)
    (run / "evaluation.json").unlink()

    def verdict(*validations):
        rows = ({"format_version": 1, "stage": "generator", "step": 1} | each for each in validations)
        (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        report_run(run, config, STAGES, [clip], real.cache, pipe.tokenizer, pipe, ["R² is 1."])
        browser_page.goto((run / "report.html").as_uri())
        return browser_page.inner_text("#verdict")

    rising = verdict(*({"val_loss": error, "val_copies": 0.04} for error in (1, 0.001, 9)))
    assert "no sign of trouble" in rising
    assert f"onetake evaluate {run} " in rising
    assert "R² is 1." in browser_page.inner_text("#lines")  # as the demo gives its result
    kept = positions(run / "checkpoints")["generator"].best_step
    later = {"step": 900, "val_loss": 0.5, "val_copies": 0.9, "val_score": 0.85}
    verdict({"step": kept, "val_loss": 1, "val_copies": 0.03, "val_score": 0}, later)
    assert all(x in browser_page.inner_text("#lines") for x in (f"of step {kept}. ", "3% of its samples"))
    assert "looked like copies" in verdict({"val_loss": 1, "val_copies": 0.4})
    assert "went badly" in verdict({"val_loss": 1}, {"val_loss": 1.5})

    report_run(run, config, STAGES[:1], [clip], real.cache, pipe.tokenizer, None)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "There is no generator yet" in page
    pictures = real.cache.window(clip).movedim(0, -1).numpy()
    (speckled,) = reconstruct(pipe.tokenizer, [pictures], config.seed)
    smooth = pipe.tokenizer.decode(pipe.tokenizer.encode(from_pictures(pictures)[None]), clip.frames)
    assert not np.array_equal(speckled, to_pictures(smooth[0]))
    write_video(tmp_path / "wanted.mp4", speckled, playback_rate(config.data, [clip]))
    assert base64.b64encode((tmp_path / "wanted.mp4").read_bytes()).decode() in page


def test_the_card_gets_the_summary_until_the_weights_change(evaluated, tmp_path):
    original, found, _ = evaluated
    run = shutil.copytree(original, tmp_path / "run")
    card = onetake.export(run, tmp_path / "export") / "README.md"
    assert found.summary[0] in card.read_text(encoding="utf-8")
    onetake.train(original.with_name("data"), run, steps=3)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "has changed since it was evaluated" in page
    assert found.summary[0] not in page


def test_unlabelled_stills_with_none_held_out_and_no_feature_model(tmp_path, capsys):
    data = write_clips(tmp_path / "data", [(1, 64)] * 6)
    run = train(data, tmp_path / "run", {"data.val_fraction": 0})
    printed = command(capsys, "evaluate", run, "--json", "--count", 4, "--features", data)
    found = json.loads(printed.out)
    assert found == json.loads((run / "evaluation.json").read_text(encoding="utf-8"))
    assert (found["reference"], list(found["realism"])) == ("train", ["texture"])
    assert not found["copies"]["calibrated_on_held_out"]
    assert any("were trained on, which flatters" in sentence for sentence in found["summary"])
    assert "Cannot load the feature model" in printed.err
    with pytest.raises(ConfigError, match="no labels for `measure`"):
        onetake.evaluate(run, measure=len, features=None)

    config = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))
    data.rename(tmp_path / "moved")
    with pytest.raises(DataError, match=r"is gone.*data\.path"):
        onetake.evaluate(run, features=None)
    config["data"]["path"] = str(tmp_path / "moved")
    (run / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    for index in range(1, 6):
        (tmp_path / "moved" / f"{index}.npy").unlink()
    found = onetake.evaluate(run, count=2, features=None)
    assert (found.realism, found.copies.searched_clips) == ({}, 6)  # the removed ones are still in the cache
    assert found.notes[0].startswith("5 clips were added, removed or changed")


def test_a_run_on_latents_is_only_timed(tmp_path, capsys):
    (data := tmp_path / "latents").mkdir()
    for index in range(4):
        torch.save({"mu": torch.randn(3, 4, 4, 4)}, data / f"{index}.pt")
    write_table(data / "metadata.csv", [{"path": f"{index}.pt"} for index in range(4)])
    run = train(data, tmp_path / "run")
    printed = command(capsys, "evaluate", run, "--count", 2, "--features", "none")
    assert "trained on latents" in printed.err
    assert "told from real ones was not measured" in printed.out
    assert "seconds a clip" in printed.out
    with pytest.raises(ConfigError, match="trained on latents"):
        sample(run, tmp_path / "out", SampleOptions(no_copies=True))


def test_compares_two_folders(tmp_path, capsys):
    real = write_clips(tmp_path / "real", [(9, 64)] * 8)
    made = write_clips(tmp_path / "made", [(6, 64)] * 4, first=100)
    np.save(made / "3.npy", np.load(real / "5.npy")[2:8, :, ::-1])
    arguments = ["evaluate", made, "--against", real, "--features", "none"]
    found = json.loads(command(capsys, *arguments, "--json").out)
    pair = found["copies"]["closest"][0]
    assert (pair["generated"], pair["real"], pair["shift"], pair["mirrored"]) == ("3.npy", "5.npy", 2, True)
    assert found["realism"]["motion"]["generated"]["kernel"]["low"] < 0  # lengths do not tell them apart
    assert found["ratios"]["flicker"]["generated"]["value"] == pytest.approx(1, abs=0.2)
    assert "4 generated clips against 6 reference clips" in command(capsys, *arguments).out
    assert len(list(made.iterdir())) == 4


@pytest.mark.parametrize("kind", ["the central 60%", "the scan cut from a wide screen"])
def test_copies_that_are_cut_otherwise_are_never_cleared(kind):
    scans = np.stack([draw_clip(np.random.default_rng(index), 50, 5) for index in range(30)])
    real, copies = scans, scans[:10, :, 13:51, 13:51]
    if "screen" in kind:
        real, copies = np.pad(scans, [(0, 0), (0, 0), (4, 4), (32, 32), (0, 0)]), scans[:10]
    assert onetake.evaluate(copies, against=real, features=None).copies.verdict in ("too many", "unknown")


def test_new_clips_are_cleared_and_copies_are_not_hidden_by_a_patients_other_clips(tmp_path):
    scans = [draw_clip(np.random.default_rng(index), 50, 8) for index in range(60)]
    (real := tmp_path / "real").mkdir()
    for index, scan in enumerate(scans[:30]):
        for take in range(2):
            np.save(real / f"patient{index}_{take}.npy", scan[take:])
    assert onetake.evaluate(scans[30:], against=real, features=None).copies.verdict == "few"
    noisy = np.clip(scans[:8] + np.random.default_rng(0).normal(0, 12, (8, 8, 64, 64, 1)), 0, 255)
    assert onetake.evaluate(noisy.astype(np.uint8), against=real, features=None).copies.share == 1


def test_mistakes_name_their_cure(evaluated, clips, tmp_path):
    run = evaluated[0]
    for arguments, error, words in [
        ({"run": clips}, ConfigError, "not a run.*--against"),
        ({"run": run, "count": 1}, ConfigError, "at least 2"),
        ({"run": clips, "against": run}, DataError, "is a run"),
        ({"run": clips, "against": tmp_path / "absent"}, DataError, "no folder"),
        ({"run": clips, "against": clips / "00.mp4"}, DataError, "one clip"),
        ({"run": clips, "against": clips, "measure": len}, ConfigError, "Leave it out"),
        ({"run": clips, "against": clips, "checkpoint": "best"}, ConfigError, "--checkpoint needs a model"),
        ({"run": run, "augment": "B"}, ConfigError, "COLUMN=VALUE"),
        ({"run": run, "augment": "<b>view=C"}, onetake.OnetakeError, "B"),
        ({"run": clips, "against": clips, "augment": "a=b"}, ConfigError, "--augment needs a model"),
        ({"run": [run, run]}, ConfigError, "named twice"),
        ({"run": []}, ConfigError, "Give a run"),
        ({"run": run, "checkpoint": [None, 12345]}, onetake.OnetakeError, "12345"),
        ({"run": run, "out": clips}, ConfigError, "holds files"),
    ]:
        with pytest.raises(error, match=words):
            onetake.evaluate(**arguments, features=None)
    with pytest.raises(ConfigError, match="leave --no-copies out"):
        sample(run / "model", tmp_path / "out", SampleOptions(no_copies=True))


def test_no_copies_searches_the_runs_training_clips(evaluated, tmp_path, capsys):
    run, data = shutil.copytree(evaluated[0], tmp_path / "run"), tmp_path / "data"
    shutil.copytree(evaluated[0].with_name("data"), data)
    config = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))
    config["data"]["path"] = str(data)
    (run / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    out, plain = tmp_path / "out", tmp_path / "plain"
    (unscreened,) = sample(run, plain, SampleOptions(format="npy"))
    printed = command(capsys, "sample", run, "--out", out, "--format", "npy", "--no-copies")
    assert "threshold is uncertain" in printed.err
    assert "dropped 0" in printed.err
    np.testing.assert_array_equal(np.load(out / "0000.npy"), np.load(unscreened))
    with pytest.raises(ConfigError, match="another request"):  # unscreened clips are never resumed from
        sample(run, plain, SampleOptions(format="npy", no_copies=True))

    # After two updates the model makes nearly the same clip from any noise. Now that is a training clip.
    shutil.copy(unscreened, data / f"{MARKUP}0.npy")
    with pytest.raises(RunError, match=r"48 of 48 clips looked like copies.*memorised"):
        sample(run, tmp_path / "none", SampleOptions(count=16, no_copies=True))
    assert not (tmp_path / "none").exists()
