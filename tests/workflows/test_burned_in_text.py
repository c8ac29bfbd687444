import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from safetensors.numpy import load_file

import onetake
from onetake.config.options import DataOptions
from onetake.config.sample_options import SampleOptions
from onetake.errors import DataError, ModelError
from onetake.evaluation.reader_study.clips import choose_clips
from onetake.media import read_video, write_video
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.workflows.inspect import inspect
from onetake.workflows.sample import sample
from onetake.workflows.sampling.given import Recording
from tests.media.lettering import lettered, scan

QUICK = {"preset": "tiny", "device": "cpu", "steps": 2, "size": 64, "frames": 5}
LARGE = {"at": (4, 0), "em": 24, "text": "DOE JANE"}
# Written by version 0.1.0 from clips like `named`: a model and a tokenizer that each draw the name.
NAMED = Path(__file__).parents[1] / "stored/v2-named"
BAR = 14  # the rows of a 64-pixel frame that hold nothing but the name


def framed(seed):
    frames = scan(seed, frames=5)
    frames[:, :32] = 0
    return frames


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """Eight clips, of which the first six show a name."""
    folder = tmp_path_factory.mktemp("named")
    for seed in range(8):
        write_video(
            folder / f"{seed}.mkv", lettered(framed(seed), **LARGE)[0] if seed < 6 else framed(seed), 16
        )
    return folder


@pytest.fixture(scope="module")
def blanked_run(named, tmp_path_factory):
    return onetake.train(named, tmp_path_factory.mktemp("runs") / "blanked", **QUICK)


@pytest.fixture(scope="module")
def kept_run(named, tmp_path_factory):
    return onetake.train(named, tmp_path_factory.mktemp("runs") / "kept", keep_text=True, **QUICK)


def brightest_in_bar(run):
    return max(load_file(file)["frames"][:, :, :BAR].max() for file in (run / "cache/frames").iterdir())


def test_a_name_never_reaches_the_cache_unless_it_is_to_be_kept(blanked_run, kept_run):
    assert (brightest_in_bar(blanked_run), brightest_in_bar(kept_run) > 200) == (0, True)
    specs = [onetake.load(run, device="cpu").spec for run in (blanked_run, kept_run)]
    assert [spec.burned_in_text for spec in specs] == ["blanked", "kept"]


def test_the_plan_and_inspect_count_the_clips_and_a_sheet_shows_where_but_no_name(named, blanked_run, capsys):
    onetake.train(named, blanked_run, **QUICK)
    assert "burned-in text is blanked in 6 of 8 clips" in "".join(capsys.readouterr())
    assert "blanked in 6 of 8 clips" in inspect(named).summary()
    assert [bool(clip["blanked"]) for clip in inspect(named).to_json()["clips"]] == [True] * 6 + [False] * 2
    assert "--keep-text" in inspect(named, DataOptions(keep_text=True)).summary()
    first = np.asarray(Image.open(blanked_run / "blanked.png"))[:36, :160]
    assert first[..., 0].max() == 255 and not first[..., 1:].any()  # red outlines, and no white letter


def test_a_stored_run_reads_its_clips_as_it_did_but_its_config_starts_a_run_that_blanks(
    named, kept_run, tmp_path, capsys
):
    stored = as_stored(kept_run, tmp_path)
    onetake.train(named, stored)
    said = "".join(capsys.readouterr())
    assert "as when this run began" in said and "are decoded already" in said
    assert brightest_in_bar(onetake.train(named, tmp_path / "new", config=stored / "config.yaml")) == 0


def as_stored(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "stored")
    config = yaml.safe_load((copy / "config.yaml").read_text())
    config["data"]["keep_text"] = None  # as the migration of an earlier run leaves it
    (copy / "config.yaml").write_text(yaml.safe_dump(config))
    return copy


def test_a_stored_model_is_not_taken_for_one_whose_text_was_blanked():
    assert onetake.load(NAMED / "model", device="cpu").spec.burned_in_text == "unchecked"


@pytest.mark.parametrize(
    ("option", "source", "culprit"),
    [("init", "model", "^/.*model"), ("tokenizer", "tokenizer", "^The tokenizer")],
)
def test_weights_that_learned_a_name_are_refused_however_clean_the_clips(
    named, tmp_path, option, source, culprit
):
    with pytest.raises(ModelError, match=f"{culprit}.* draws text"):
        onetake.train(named, tmp_path / "run", **{option: str(NAMED / source)}, **QUICK)
    assert not (tmp_path / "run/model").exists()


def test_the_cards_say_whether_text_was_blanked(blanked_run, kept_run, tmp_path):
    for run, words in (
        (blanked_run, "text was blanked"),
        (kept_run, "not blanked before training (`--keep-text`)"),
    ):
        onetake.load(run, device="cpu").save_pretrained(tmp_path / run.name)
        sample(run, tmp_path / f"{run.name}-clips", SampleOptions(device="cpu"))
        assert all(
            words in (tmp_path / name / "README.md").read_text() for name in (run.name, f"{run.name}-clips")
        )


@pytest.mark.parametrize("is_stored", [False, True])
def test_readers_see_no_name(blanked_run, kept_run, tmp_path, is_stored):
    run = as_stored(kept_run, tmp_path) if is_stored else blanked_run
    pipe = onetake.load(run, device="cpu")
    real = clips_of_run(run, read_run_config(run, ""), pipe)
    real.clips[:] = [clip for clip in real.clips if clip.entry.split == "train"]
    shown, _ = choose_clips(pipe, real, 8, seed=0)
    for origin, frames in shown:
        if is_stored or origin.truth == "real":
            assert not frames[:, 3:12, 3:56].any()


def as_given(file, spec, **options):
    return Recording.find(file, SampleOptions(**options), spec).read(
        range(len(read_video(file).frames)), (64, 64)
    )


def test_a_clip_to_complete_or_edit_is_blanked_unless_text_is_kept(named, blanked_run, kept_run):
    def brightest(run, **options):
        spec = onetake.load(run, device="cpu").spec
        return np.max(as_given(named / "0.mkv", spec, **options)[0][:32])

    assert (brightest(blanked_run), brightest(blanked_run, strength=0.5)) == (0, 0)
    assert (brightest(blanked_run, keep_text=True), brightest(kept_run)) == (255, 255)


def test_an_upload_is_blanked(named, blanked_run):
    uploads = pytest.importorskip("onetake.playground.uploads")
    reader = uploads.UploadReader(onetake.load(blanked_run, device="cpu"))
    given, notes = reader.given(named / "0.mkv", None, 5, "0")
    for frame in (given.keywords["observed"][0], reader.preview(given.recording, 5)[0]):
        assert frame[32:].any() and not frame[:32].any()
    assert "Burned-in text is blanked in 0.mkv." in notes


def test_a_crop_is_inherited_and_a_clip_smaller_than_it_is_refused(named, tmp_path):
    small = QUICK | {"size": 16, "steps": 1}
    parent = onetake.train(named, tmp_path / "parent", crop="16,32,96,96", **small)
    child = onetake.train(named, tmp_path / "child", init=parent, **small)
    spec = onetake.load(child, device="cpu").spec
    assert spec.crop == (16, 32, 96, 96)
    whole = onetake.train(named, tmp_path / "whole", init=parent, crop="none", **small)
    assert onetake.load(whole, device="cpu").spec.crop is None

    pictures = as_given(named / "0.mkv", spec)
    assert np.array_equal(pictures, read_video(named / "0.mkv").frames[:, 32:, 16:112])
    write_video(file := tmp_path / "small.mkv", scan(0, 100), 16)
    with pytest.raises(DataError, match="--crop 16,32,96,96, which reaches outside"):
        as_given(file, spec)
    assert np.array_equal(as_given(file, spec, crop="none"), scan(0, 100))
