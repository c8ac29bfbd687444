import csv
import pickle
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import onetake
from onetake.conditioning.labels import LabelSchema
from onetake.config.sample_options import SampleOptions
from onetake.data.labels.tables import write_table
from onetake.errors import ConfigError, RunError
from onetake.evaluation.copies.filter import ATTEMPT_STRIDE
from onetake.evaluation.labels.effect import label_effects
from onetake.evaluation.results import model_digest
from onetake.workflows.sample import sample
from onetake.workflows.sampling.given import Recording


def rows_of(folder):
    with (folder / "labels.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def card_of(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def lively_run(tiny_run, tmp_path_factory):
    """With large random weights, so that noise and labels change a clip. `view` does not."""
    run = shutil.copytree(tiny_run, tmp_path_factory.mktemp("lively") / "run")
    pipe = onetake.load(run, device="cpu")
    torch.manual_seed(0)
    for name, weight in pipe.generator.named_parameters():
        torch.nn.init.normal_(weight, std=0.3 * (not re.search(r"condition.labels.1", name)))
    pipe.save_pretrained(run / "model")
    return run


def test_balance_gives_equally_many_independent_clips_and_a_card(lively_run, tmp_path):
    options = SampleOptions(count=12, seed=5, with_=["ef=30:60:3"], balance=["view", "ef"], format="npy")
    files = sample(lively_run, tmp_path, options)
    rows, pipe = rows_of(tmp_path), onetake.load(lively_run, device="cpu")
    assert Counter((row["view"], float(row["ef"])) for row in rows) == {
        (view, ef): 2 for view in "AB" for ef in (30, 45, 60)
    }
    again = pipe(conditions=[{"ef": row["ef"], "view": row["view"]} for row in rows], seed=5)
    np.testing.assert_array_equal([np.load(file) for file in files], again.frames)
    card = card_of(tmp_path)
    for words in (model_digest(pipe), "| Seed | 5 |", "A (6), B (6)", "its own noise", "were not screened"):
        assert words in card
    assert str(lively_run) not in card


def test_scores_are_written_as_whole_numbers(tiny_run, tmp_path):
    pipe = onetake.load(tiny_run, device="cpu")
    rows = [{"ef": float(score), "view": view} for score in (0, 1, 3) for view in "AB"]
    pipe.spec = pipe.spec.model_copy(update={"labels": LabelSchema.of_columns(["ef", "view"], rows)})
    pipe.save_pretrained(tmp_path / "model")
    sample(tmp_path / "model", tmp_path / "out", SampleOptions(count=3, balance=["ef"]))
    assert [row["ef"] for row in rows_of(tmp_path / "out")] == ["0", "1", "3"]


def test_a_sweeps_siblings_are_marked(lively_run, tmp_path):
    sample(lively_run, tmp_path, SampleOptions(count=2, with_=["ef=30:60:3"]))
    assert [row["noise"] for row in rows_of(tmp_path)] == list("000111")
    assert "not independent" in card_of(tmp_path)
    with pytest.raises(ConfigError, match="both a sweep and a value"):
        sample(lively_run, tmp_path / "other", SampleOptions(with_=["ef=20:60:3", "EF=40"]))


def test_the_count_of_dropped_clips_is_true_for_sweeps_and_after_a_stop(tiny_run, clips, tmp_path, capsys):
    data, run = shutil.copytree(clips, tmp_path / "data"), shutil.copytree(tiny_run, tmp_path / "run")
    # A Gaussian that is not fitted draws white latents, so no sample resembles another.
    pipe = onetake.load(run, device="cpu")
    pipe.generator.add_gaussian(pipe.spec.gaussian_shape)
    pipe.spec = pipe.spec.model_copy(update={"latent_std": [30 * each for each in pipe.spec.latent_std]})
    pipe.write(run / "model")
    config = (run / "config.yaml").read_text(encoding="utf-8")
    (run / "config.yaml").write_text(config.replace(str(clips), str(data)), encoding="utf-8")
    # One clip of the first sweep becomes a training clip, so all three of that sweep must go.
    np.save(data / "planted.npy", onetake.load(run, device="cpu")(conditions={"ef": 30}).frames[0])
    write_table(data / "labels.csv", [*rows_of(data), {"path": "planted.npy", "ef": 30, "split": "train"}])
    for count in (1, 2):
        sample(run, tmp_path / "out", SampleOptions(count=count, with_=["ef=30:60:3"], no_copies=True))
    assert [int(row["noise"]) for row in rows_of(tmp_path / "out")] == [ATTEMPT_STRIDE] * 3 + [1] * 3
    assert "Screened 9 clips, and dropped 3" in capsys.readouterr().err
    assert "Screened 9 clips, and dropped 3" in card_of(tmp_path / "out")


def test_the_clip_that_is_completed_is_named_as_shown_and_is_searched(tiny_run, clips, tmp_path, caplog):
    options = SampleOptions(from_=clips / "06.mp4", keep="every:2", count=16)  # a held-out clip
    sample(tiny_run, tmp_path / "plain", options)
    assert "show its patient" in caplog.text
    assert "show its subject" in card_of(tmp_path / "plain")
    options.no_copies = True
    with pytest.raises(RunError, match="show the observed frames"):
        sample(tiny_run, tmp_path / "screened", options)


def test_a_label_without_effect_is_named(lively_run, tmp_path, caplog):
    effects = label_effects(onetake.load(lively_run, device="cpu"), 0)
    assert [(each.label, each.is_none) for each in effects] == [("ef", False), ("view", True)]
    sample(lively_run, tmp_path / "ef", SampleOptions(with_=["ef=40"]))
    assert "no effect" not in caplog.text
    sample(lively_run, tmp_path / "view", SampleOptions(with_=["view=B"]))
    for text in (caplog.text, card_of(tmp_path / "view")):
        assert "'view' has almost no effect" in text


def test_another_size_says_what_it_will_give(tiny_run, caplog):
    onetake.load(tiny_run, device="cpu")(frames=1, size=(64, 64))
    assert "At 64x64 it makes a distorted picture" in caplog.text


def test_a_dataset_gives_the_same_clips_through_workers(lively_run):
    pipe = onetake.load(lively_run, device="cpu")
    made = pipe(4, seed=3, balance="view", no_copies=True)
    dataset = pickle.loads(pickle.dumps(pipe.dataset(4, seed=3, balance="view", no_copies=True)))
    (batch,) = DataLoader(dataset, batch_size=4, num_workers=2)
    expected = torch.from_numpy(made.frames).movedim(-1, 1) / 255
    torch.testing.assert_close(batch["video"], expected, atol=1.01 / 255, rtol=0)
    assert batch["labels"]["view"] == list("ABAB")
    assert batch["labels"]["ef"].tolist() == [row["ef"] for row in made.conditions]
    assert len(list(pipe.dataset(2))) == 2
    unknown = pipe.dataset(1, conditions={"ef": None, "view": None})[0]["labels"]
    assert (np.isnan(unknown["ef"]), unknown["view"]) == (True, "")
    with pytest.raises(ConfigError, match=r"onetake\.load"):
        onetake.VideoPipeline.from_pretrained(lively_run).dataset(1, no_copies=True)


def test_a_result_plays_in_a_notebook(tiny_run, browser_page):
    made = onetake.load(tiny_run, device="cpu")(2, conditions={"ef": 55, "view": "A"})
    made.conditions[1]["view"] = "<b>"
    browser_page.set_content(made._repr_html_())
    assert browser_page.locator("figcaption").all_inner_texts() == ["ef: 55, view: A", "ef: 55, view: <b>"]
    browser_page.wait_for_function("[...document.querySelectorAll('video')].every(v => v.played.length)")


def test_the_group_and_free_text_are_not_published_unasked(clips, tmp_path, caplog):
    data = shutil.copytree(clips, tmp_path / "data")
    rows = [
        {"path": row["path"], "patient": f"Subject{i // 4}", "comment": f"Remark{i}"}
        for i, row in enumerate(rows_of(data))
    ]
    write_table(data / "labels.csv", rows)
    options = {"preset": "tiny", "device": "cpu", "steps": 2, "group": "patient"}
    run = onetake.train(data, tmp_path / "run", condition=["patient", "comment"], **options)
    assert caplog.text.count("is the group, or nearly unique") == 2
    exported = onetake.export(run, tmp_path / "export")
    content = b"".join(file.read_bytes() for file in exported.rglob("*") if file.is_file())
    assert b"Subject" not in content
    assert b"Remark" not in content
    np.testing.assert_array_equal(onetake.load(exported)(2).frames, onetake.load(run)(2).frames)
    card = card_of(onetake.export(run, tmp_path / "asked", publish="comment"))
    assert ("Remark" in card, "Subject" in card) == (True, False)


def test_an_observed_clip_is_cut_to_its_scan_as_in_training(tiny_run, tmp_path):
    scan, framed = (
        np.random.default_rng(0).integers(60, 256, (4, 32, 32, 1), np.uint8),
        tmp_path / "framed.npy",
    )
    np.save(framed, np.pad(scan, ((0, 0), (10, 22), (40, 8), (0, 0))))
    spec = onetake.load(tiny_run, device="cpu").spec.model_copy(update={"auto_crop": True})
    np.testing.assert_array_equal(Recording.find(framed, SampleOptions(), spec).read([0], (32, 32)), scan[:1])
