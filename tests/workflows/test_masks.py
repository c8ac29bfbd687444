"""Masks, from the files through training to every way of using the model."""

import json
import shutil

import numpy as np
import pytest
import torch

import onetake
from onetake.conditioning.masks import HIDDEN, Masks
from onetake.config.sample_options import SampleOptions
from onetake.data.labels.tables import write_table
from onetake.errors import ConfigError, DataError, ModelError
from onetake.evaluation.copies.filter import ATTEMPT_STRIDE, CopyFilter
from onetake.evaluation.copies.screen import CopyScreen
from onetake.media import write_video
from onetake.media.masks import IGNORED
from onetake.models.segmenter import dice, segmentation_loss
from onetake.workflows.sample import sample
from tests.training.harness import model_weights

SIDE, FRAMES, DISC, CORE = 16, 5, 2, 7
QUICK = {"preset": "tiny", "device": "cpu", "condition": "level"}
SETTINGS = {
    "precision": "fp32",
    "flow.max_guidance": 1,
    "tokenizer.space_factor": 4,
    "tokenizer.train.steps": 2,
    "detail.train.steps": 2,
}


def drifting_disc(rng):
    """A grey disc with a white core, and its classes."""
    rows, columns = np.mgrid[:SIDE, :SIDE]
    y, x = rng.uniform(4.5, 10.5, 2)
    distance = np.stack([np.hypot(rows - y, columns - x - frame / 4) for frame in range(FRAMES)])
    masks = np.select([distance < 2.5, distance < 5], [CORE, DISC]).astype(np.uint8)
    return np.select([masks == CORE, masks == DISC], [240, 130], 20).astype(np.uint8), masks


def by_brightness(clip):
    return np.select([clip[..., 0] > 185, clip[..., 0] > 75], [CORE, DISC])


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    """Only the first and last frames are outlined, and every third clip has no mask."""
    folder, rng, rows = tmp_path_factory.mktemp("discs"), np.random.default_rng(0), []
    for index in range(30):
        clip, masks = drifting_disc(rng)
        np.save(folder / f"{index}.npy", clip)
        masks[1:-1] = 0
        if index % 3:
            np.save(folder / f"{index}_gt.npy", masks)
        rows.append({"path": f"{index}.npy", "level": index % 2, "split": "val" if index > 23 else "train"})
    write_table(folder / "labels.csv", rows)
    return folder


def train(data, out, steps=2, **settings):
    return onetake.train(data, out, masks="{stem}_gt", steps=steps, set=SETTINGS | settings, **QUICK)


@pytest.fixture(scope="module")
def run(discs, tmp_path_factory):
    settings = {"masks.share": 0.7, "masks.train.steps": 60, "train.batch_size": 8}
    settings |= {"tokenizer.train.steps": 200}
    return train(discs, tmp_path_factory.mktemp("masks") / "run", 120, **settings)


@pytest.fixture(scope="module")
def pipe(run):
    return onetake.load(run, device="cpu")


def test_clips_come_with_masks_in_the_users_numbers_for_every_frame(pipe):
    made = pipe(8)
    assert (made.masks.shape, made.masks.dtype) == ((8, FRAMES, SIDE, SIDE), np.uint8)
    assert set(np.unique(made.masks)) == {0, DISC, CORE}
    assert dice(made.masks, by_brightness(made.frames)) > 0.7
    assert torch.equal(pipe.dataset(4)[3]["mask"], torch.from_numpy(made.masks[3]))


def test_a_clip_fits_given_masks_and_leaves_its_labels_unknown(pipe):
    given = np.stack([drifting_disc(np.random.default_rng(100 + seed))[1] for seed in range(8)])
    made = [pipe(mask=mask) for mask in given]
    shown = by_brightness(np.concatenate([each.frames for each in made]))
    assert dice(shown, given) > 0.75 > 0.6 > dice(shown, given[::-1])
    assert np.array_equal(made[0].masks[0], given[0]) and made[0].conditions == [{"level": None}]


def test_a_larger_longer_mask_with_blank_frames_is_fitted_and_filled_in(pipe):
    mask = np.tile(drifting_disc(np.random.default_rng(1))[1], (2, 1, 1))
    mask[1:4] = 0
    made = pipe(mask=mask.repeat(3, 1).repeat(3, 2)).masks[0]
    assert np.array_equal(made[4:], mask[4:]) and made[2].any()


def test_a_smaller_mask_is_enlarged_as_its_clip_would_be(pipe):
    mask = drifting_disc(np.random.default_rng(1))[1][:, ::2, ::2]
    assert np.array_equal(pipe(mask=mask).masks[0], mask.repeat(2, 1).repeat(2, 2))


def test_an_ignored_pixel_gives_no_gradient():
    classes = torch.tensor([[[0, 1, IGNORED, 1]]])
    logits = torch.randn(1, 2, 1, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    segmentation_loss(logits, (classes == torch.arange(2)[:, None, None]).float()[None]).backward()
    assert (logits.grad[0, 0, 0] != 0).tolist() == [True, True, False, True]
    assert dice(np.array([0, 1, 1, 1]), classes.numpy().ravel(), IGNORED) == 1


def test_a_run_says_once_which_masks_are_read_differently_and_goes_on_without_a_bad_one(
    discs, tmp_path, caplog
):
    data = shutil.copytree(discs, tmp_path / "data")
    train(data, tmp_path / "run")
    np.save(data / "1_gt.npy", np.ones((5, 8, 8), np.uint8))
    np.save(data / "2_gt_1.npy", np.pad(np.full((5, 1, 1), DISC, np.uint8), [(0, 0), (0, 15), (0, 15)]))
    for _ in range(2):
        train(data, tmp_path / "run")
    assert caplog.text.count("The masks of 2.npy are read differently now: merged") == 1
    assert "1_gt.npy cannot be used" in caplog.text


def test_each_frames_mask_reaches_its_own_slot_of_the_generators_input():
    classes = torch.full((6, 8, 8), HIDDEN, dtype=torch.uint8)
    classes[2] = 0
    classes[2, 0, 2:4] = 1
    packed = Masks(values=[0, 1], share=1).packed(classes, torch.zeros(1, 3, 1, 1), 4).view(4, 17, 3)
    assert packed.nonzero().tolist() == [[1, 1, 1], [1, 16, 1]] and packed[1, 1, 1] == 0.5


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mask": np.full((5, 16, 16), 3, np.uint8)}, "the class 3.*0, 2, 7"),
        ({"mask": np.full((5, 16, 40), 2, np.uint8)}, "mask is 16x40"),
        ({"mask": np.full((5, 16, 16), 2, np.uint8), "frames": 4}, "has 5 frames, and the clip 4"),
        ({"mask": np.zeros((5, 16, 16))}, "not float64"),
        ({"mask": np.zeros((5, 16, 16), np.uint8)}, "blank"),
    ],
)
def test_a_bad_mask_is_refused(pipe, keywords, message):
    with pytest.raises(onetake.OnetakeError, match=message):
        pipe(**keywords)


def test_the_plan_counts_the_masks_of_training_clips_alone(discs, tmp_path, capsys):
    train(discs, tmp_path, **{"detail.time_share": 0})
    assert "learns from the masks of 16 clips" in capsys.readouterr().err


def test_a_model_without_masks_makes_none_and_takes_none(tiny_run):
    pipe = onetake.load(tiny_run, device="cpu")
    assert pipe().masks is None and not (tiny_run / "model" / "segmenter").exists()
    with pytest.raises(ConfigError, match="trained without masks"):
        pipe(mask=np.ones((9, 32, 32), np.uint8))


def test_the_command_takes_a_mask_file_and_another_mask_is_another_request(run, pipe, discs, tmp_path):
    (file,) = sample(run, tmp_path, SampleOptions(mask=discs / "1_gt.npy", format="npy"))
    wanted = pipe(mask=np.load(discs / "1_gt.npy")).frames[0]
    assert np.array_equal(onetake.read_video(file).frames, wanted)
    with pytest.raises(ConfigError):
        sample(run, tmp_path, SampleOptions(mask=discs / "2_gt.npy", format="npy"))


def test_a_clip_that_replaces_a_copy_brings_its_own_masks(pipe):
    made = pipe(12)
    screen = CopyScreen(made.frames[:2], made.frames[2:])
    kept = CopyFilter(screen, pipe)([{}], [0])
    assert kept.indices[0] >= ATTEMPT_STRIDE
    assert np.array_equal(kept.masks, pipe(conditions=kept.conditions, indices=kept.indices).masks)


def test_an_export_draws_the_same_masks_and_notices_a_wrong_spec(run, pipe, tmp_path):
    out = onetake.export(run, tmp_path / "export")
    assert np.array_equal(onetake.load(out, device="cpu")(2).masks, pipe(2).masks)
    assert "classes 0, 2, 7" in (out / "README.md").read_text()
    index = json.loads((out / "model_index.json").read_text())
    index["spec"]["masks"]["values"].append(9)
    (out / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match="other masks"):
        onetake.load(out)


def test_evaluate_trains_segmenters_on_real_and_synthetic_pairs(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    study = onetake.evaluate(run, count=8, features="none", device="cpu").segmentation
    assert (study.real_pairs, study.synthetic_pairs, study.test_patients) == (32, 256, 4)
    assert min(study.real.value, study.synthetic.value, study.both.value, study.model.value) > 0.6
    assert study.gain.value == pytest.approx(study.both.value - study.real.value)
    assert all(text in (run / "report.html").read_text() for text in ("its masks", "Segmentation"))


def test_unused_masks_change_no_weight_and_a_run_with_masks_resumes(discs, tmp_path):
    off = train(discs, tmp_path / "off", **{"masks.time_share": 0})
    without = onetake.train(discs, tmp_path / "none", exclude="*_gt.npy", steps=2, set=SETTINGS, **QUICK)
    torch.testing.assert_close(model_weights(off), model_weights(without), rtol=0, atol=0)

    before = onetake.load(train(discs, tmp_path / "on"))()
    for part in ("cache", "model"):
        shutil.rmtree(tmp_path / "on" / part)
    after = onetake.load(train(discs, tmp_path / "on"))()
    assert np.array_equal(before.frames, after.frames) and np.array_equal(before.masks, after.masks)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1_gt.npy", np.ones((5, 8, 8), np.uint8), "1_gt.npy .* 1.npy: it is 5x8x8 .* the clip 5x16x16"),
        ("25_gt.npy", np.full((5, 16, 16), 4, np.uint8), "25_gt.npy holds the class 4"),
        ("1_gt.npy", np.arange(1280).reshape(5, 16, 16), "over 32 values"),
    ],
)
def test_a_bad_training_mask_is_named_before_any_training(discs, tmp_path, name, content, message):
    data = shutil.copytree(discs, tmp_path / "data")
    np.save(data / name, content)
    with pytest.raises(DataError, match=message):
        train(data, tmp_path / "run")
    assert not (tmp_path / "run" / "checkpoints").exists()


def test_lossy_masks_give_the_drawn_levels_and_any_backbone_draws_masks(discs, tmp_path):
    data = shutil.copytree(discs, tmp_path / "data")
    for path in data.glob("*_gt.npy"):
        write_video(path.with_suffix(".mp4"), np.uint8(np.load(path) > 0)[..., None] * 255, 10)
        path.unlink()
    pipe = onetake.load(train(data, tmp_path / "run", **{"model.type": "unet"}))
    assert pipe.spec.masks.numbers == [0, 255] and pipe().masks.shape == (1, FRAMES, SIDE, SIDE)
    with pytest.raises(ConfigError, match="draws masks and takes none"):
        pipe(mask=pipe().masks[0])


def test_a_mask_without_orientation_is_refused_where_training_turned_such_masks(shared, tmp_path):
    def sample_own_mask(folder):
        data, settings = (
            shared / "data/annotations" / folder,
            {"detail.time_share": 0, "train.previews": 0},
        )
        run = onetake.train(data, tmp_path / folder, masks="{stem}_gt", preset="tiny", steps=1, set=settings)
        return sample(run, tmp_path / f"{folder}-samples", SampleOptions(mask=min(data.rglob("*_gt*"))))

    assert sample_own_mask("own_mask_refused")
    with pytest.raises(DataError, match="states no orientation"):
        sample_own_mask("mask_without_affine")
