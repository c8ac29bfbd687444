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
from onetake.evaluation.copy_findings import Copies
from onetake.evaluation.generating import reconstruct
from onetake.evaluation.headline import Alarm, after_evaluation
from onetake.evaluation.intervals import Estimate
from onetake.evaluation.results import Evaluation, Likeness
from onetake.media import tile, write_video
from onetake.models.pixels import from_pictures, to_pictures
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.run.evidence.report import report_run
from onetake.workflows.sample import sample
from onetake.workflows.train import STAGES

MARKUP = "<img src=x onerror=window.ran=1>"
CUT_OFF = """[...document.querySelectorAll("body *")].filter(each =>
    each.getBoundingClientRect().right > innerWidth
    || each.clientWidth && each.scrollWidth > each.clientWidth + 1
).map(each => each.tagName)"""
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
    assert len(found.usefulness) == 2
    studies = [
        (each.label, each.metric, each.test_patients, each.synthetic_clips)
        for each in found.usefulness_studies
    ]
    assert studies == [("ef", "R²", 3, 7), ("<b>view", "AUC", 3, 7)]
    assert [(each.clips, each.generator_saw_more) for each in found.usefulness_studies[0].amounts] == [
        (4, True),
        (7, False),
    ]
    assert [(each.label, each.observed) for each in found.effects] == [
        ("ef", False),
        ("<b>view", False),
        ("ef", True),
        ("<b>view", True),
    ]
    assert {name: len(sets) for name, sets in found.ratios.items()} == {"seam": 3, "flicker": 3, "travel": 3}
    assert found.trained_against == []
    assert [(each.keep, each.clips) for each in found.completion] == [("first", 2), ("every:4", 2)]
    assert (found.copies.searched_clips, found.copies.calibration_clips) == (7, 5)
    assert [each.steps for each in found.steps] == [1, 2, 4, 16]
    assert found.steps[0].kernel != found.steps[3].kernel

    stored = json.loads((run / "evaluation.json").read_text(encoding="utf-8"))
    assert (stored["format_version"], stored["summary"]) == (1, found.summary)
    summary = " ".join(found.summary)
    for words in ("differ from real ones", "are rough", "threshold is loose", "will come to copy"):
        assert words in summary
    assert not any(private in summary for private in (".npy", "/", "dinov2"))


def test_the_report_plays_and_keeps_names_as_text(evaluated, browser_page, tmp_path):
    run, found, _ = evaluated
    alone, requests = shutil.copy(run / "report.html", tmp_path / "report.html"), []
    browser_page.on("request", lambda request: requests.append(request.url))
    browser_page.goto(alone.as_uri())
    assert browser_page.locator("#summary li").all_inner_texts()[: len(found.summary)] == found.summary
    assert browser_page.locator(".pair").count() == 6
    videos = browser_page.locator("video").all()
    assert len(videos) == 8
    for video in videos:
        video.scroll_into_view_if_needed()  # Chromium starts a muted video when it comes into view
        browser_page.wait_for_function("v => v.videoWidth && v.played.length", arg=video.element_handle())
    assert browser_page.evaluate("[...document.images].map(each => each.naturalWidth > 0)") == [True] * 13
    assert MARKUP in browser_page.locator(".pair figcaption").first.inner_text()
    assert f"<b>view: {MARKUP}" in browser_page.inner_text("body")
    assert browser_page.evaluate("window.ran") is None
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]

    assert browser_page.inner_text("h2") == after_evaluation(found, []).verdict  # the first heading
    explained = browser_page.locator(".terms dt").all_inner_texts()
    assert {"kernel distance.", "coverage.", "R².", "AUC.", "PSNR (dB).", "SSIM."} <= set(explained)
    captions = browser_page.locator(".curve figcaption").all_inner_texts()
    assert "in decibels" in captions[1]
    assert "memorising" in captions[2]
    browser_page.click("summary")
    for width in (320, 850):  # a phone, and the narrowest window that shows tables as tables
        browser_page.set_viewport_size({"width": width, "height": 700})
        assert browser_page.evaluate(CUT_OFF) == []


def test_the_verdict_follows_the_gravest_finding():
    def near(value):
        return Estimate(value=value, low=value - 0.01, high=value + 0.01)

    def headline(distance=0.0, alarms=(), kind="independent", **screen):
        alike = {"frechet": near(1), "density": 1, "coverage": 1, "spread": 1, "spread_interval": near(1)}
        sets = {name: Likeness(kernel=near(d), **alike) for name, d in (("generated", distance), ("real", 0))}
        sure = {"calibration_clips": 200, "calibrated_on_held_out": True, "searched_clips": 900}
        copies = Copies(**{"share": 0.04, "threshold": 0.9, "closest": []} | sure | screen)
        counts = {"real_clips": 200, "generated_clips": 200}
        found = Evaluation(seed=0, device="cpu", realism={kind: sets}, copies=copies, **counts)
        return after_evaluation(found, alarms)

    for found, tone, words in [
        (headline(), "good", "No fault was found"),
        (headline(kind="texture"), "open", "too thin"),
        (headline(0.05), "caution", "weaknesses"),
        (headline(alarms=[Alarm("rose")]), "caution", "signs of memorising"),
        (headline(0.5), "bad", "not yet a stand-in"),
        (headline(unsearched=["gone"]), "caution", "is unknown"),
        (headline(share=0.5), "bad", "Do not share"),
    ]:
        assert (found.tone, words in found.verdict) == (tone, True), found
    assert [grade for _, grade in headline(0.5, share=0.5).checks.values()] == ["too many", "clear faults"]


def test_the_report_shows_speckle_and_leads_with_memorising(evaluated, tmp_path):
    run = shutil.copytree(evaluated[0], tmp_path / "run")
    pipe, config = onetake.load(run, device="cpu"), read_run_config(run, "")
    real = clips_of_run(run, config, pipe)
    clip = max(real.split("val"), key=lambda each: each.frames)
    with (run / "metrics.jsonl").open("a") as metrics:
        for step, error in ((100, 0.001), (200, 9)):
            row = {"format_version": 1, "stage": "generator", "step": step, "val_loss": error}
            print(json.dumps(row), file=metrics)
    (run / "evaluation.json").unlink()

    report_run(run, config, STAGES, [clip], real.cache, pipe.tokenizer, pipe)
    top = (run / "report.html").read_text(encoding="utf-8").split("</section>")[0]
    for words in ("<h2>Training showed signs of memorising", "lowest at step 100", "has not been evaluated"):
        assert words in top

    report_run(run, config, STAGES[:1], [clip], real.cache, pipe.tokenizer, None)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "There is no generator yet" in page
    pictures = real.cache.window(clip).movedim(0, -1).numpy()
    (speckled,) = reconstruct(pipe.tokenizer, [pictures], config.seed)
    smooth = pipe.tokenizer.decode(pipe.tokenizer.encode(from_pictures(pictures)[None]), clip.frames)
    assert not np.array_equal(speckled, to_pictures(smooth[0]))
    write_video(tmp_path / "wanted.mp4", tile([pictures, speckled], 2), playback_rate(config.data, [clip]))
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
    for words in ("Cannot load the feature model", "takes no labels", "are stills", "Completion is not"):
        assert words in printed.err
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
    assert "Realism and diversity were not measured" in printed.out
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
    assert found["realism"]["motion"]["generated"]["kernel"]["value"] < 0.2  # lengths do not tell them apart
    assert found["ratios"]["flicker"]["generated"]["value"] == pytest.approx(1, abs=0.2)
    assert "4 generated clips against 8 reference clips" in command(capsys, *arguments).out
    assert len(list(made.iterdir())) == 4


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
    assert "threshold is loose" in printed.err
    assert "dropped 0" in printed.err
    np.testing.assert_array_equal(np.load(out / "0000.npy"), np.load(unscreened))
    with pytest.raises(ConfigError, match="another request"):  # unscreened clips are never resumed from
        sample(run, plain, SampleOptions(format="npy", no_copies=True))

    # After two updates the model makes nearly the same clip from any noise. Now that is a training clip.
    shutil.copy(unscreened, data / f"{MARKUP}0.npy")
    with pytest.raises(RunError, match=r"48 of 48 clips looked like copies.*memorised"):
        sample(run, tmp_path / "none", SampleOptions(count=16, no_copies=True))
    assert not (tmp_path / "none").exists()
