"""Edits of a region: what is outside it comes back exactly, through every door."""

import csv

import numpy as np
import pytest
import torch

import onetake
from onetake.config.sample_options import SampleOptions
from onetake.data.catalog import build_catalog
from onetake.data.labels.tables import write_table
from onetake.errors import ConfigError, DataError
from onetake.media import write_picture, write_video
from onetake.pipeline.regions import blended
from onetake.workflows.sample import sample
from tests.workflows.conftest import STORED

BOX = "20,16,30,28"


def box(height=64, width=64):
    inside = np.zeros((height, width), bool)
    inside[16:44, 20:50] = True
    return inside


def read(path):
    return onetake.read_video(path).frames


def is_edit_of(edit, source, inside):
    """Every frame differs inside the region, and none outside it."""
    assert edit.shape == source.shape
    changed = (edit != source).any(3)
    return not (changed & ~inside).any() and changed.any((1, 2)).all()


@pytest.fixture(scope="module")
def pipe(tiny_run):
    return onetake.load(tiny_run, device="cpu")


@pytest.fixture(scope="module")
def source(clips):
    """Longer than the model's window, and twice its size."""
    return read(clips / "07.mp4")


@pytest.mark.parametrize(("frames", "passes"), [(1, 1), (9, 1), (14, 2)])
def test_only_the_region_changes_in_one_pass_a_window(pipe, source, frames, passes):
    counted = []
    with pipe.generator.register_forward_hook(lambda *_: counted.append(1)):
        made = pipe(source=source[:frames], region=box(), conditions={"ef": 30})
    assert is_edit_of(made.frames[0], source[:frames], box()) and len(counted) == passes
    assert made.conditions == [{"ef": 30, "view": None}]


def test_a_region_may_move_and_the_clip_have_any_shape_and_colour(pipe, source):
    wide = np.pad(source, [(0, 0), (0, 3), (5, 22), (0, 0)], "edge") // np.uint8([1, 2, 3])
    moving = np.stack([np.roll(box(67, 91), t, 1) for t in range(len(wide))])
    assert is_edit_of(pipe(source=wide, region=moving).frames[0], wide, moving)


def test_what_the_model_cannot_see_stays_and_is_said(pipe, source, caplog):
    wide = np.tile(source[:3], (1, 1, 2, 1))
    seen = np.zeros((64, 128), bool)
    seen[:, 32:96] = True
    assert is_edit_of(pipe(source=wide, region=np.ones_like(seen)).frames[0], wide, seen)
    assert "sees only the part 32,0,64,64" in caplog.text


def test_another_brightness_leaves_no_edge():
    """The new picture is the old one on a slope of light, with a spot in the region's middle."""
    source, inside = torch.rand(1, 1, 3, 64, 64) - 0.5, torch.tensor(box()).float().expand(1, 1, 3, -1, -1)
    new = source + 0.3 + torch.linspace(0, 0.1, 64)
    new[..., 28:32, 33:37] -= 0.4
    change = blended(new, source, inside) - source
    assert change[..., 28:32, 33:37].mean() == pytest.approx(-0.4, abs=0.02)
    change[..., 28:32, 33:37] = 0
    assert change.abs().max() < 0.02


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"region": box(60, 64)}, "must be boolean"),
        ({"region": box() * 0.5}, "not float64"),
        ({"region": np.stack([box()] * 3)}, "must be boolean"),
        ({"region": box() & False}, "empty, or too small"),
        ({"source": None}, "Give the clip"),
        ({"loop": True}, "outside a region"),
    ],
)
def test_a_bad_region_is_refused(pipe, source, keywords, message):
    with pytest.raises(ConfigError, match=message):
        pipe(**{"source": source, "region": box()} | keywords)


@pytest.mark.parametrize(("suffix", "channels"), [("mp4", 1), ("mp4", 3), ("mkv", 3), ("npy", 1)])
def test_the_files_hold_the_sources_own_pixels(tiny_run, pipe, source, tmp_path, suffix, channels):
    odd = np.pad(source, [(0, 0), (0, 1), (0, 3), (0, 0)], "edge") // np.uint8([1, 2, 3][:channels])
    write_video(tmp_path / "odd.mkv", odd, 30)
    options = SampleOptions(from_=tmp_path / "odd.mkv", region=BOX, format=suffix)
    (file,) = sample(tiny_run, tmp_path / "out", options)
    assert is_edit_of(read(file), odd, box(65, 67))
    assert "real but for one region" in (tmp_path / "out/README.md").read_text()
    (saved,) = pipe(source=odd, region=box(65, 67)).save(tmp_path / "saved", suffix)
    assert is_edit_of(read(saved), odd, box(65, 67))


def test_a_region_is_a_box_a_picture_or_a_clip_of_masks(tiny_run, clips, source, tmp_path):
    def edit(region, out):
        options = SampleOptions(from_=clips / "07.mp4", region=str(region), format="npy")
        return read(sample(tiny_run, tmp_path / out, options)[0])

    write_picture(tmp_path / "still.png", box()[..., None] * np.uint8(255))
    assert np.array_equal(edit(tmp_path / "still.png", "still"), edit(BOX, "box"))
    moving = np.stack([np.roll(box(), t, 1) for t in range(len(source))])
    np.save(tmp_path / "moving.npy", moving[..., None].astype(np.uint8))
    assert is_edit_of(edit(tmp_path / "moving.npy", "moving"), source, moving)

    with pytest.raises(ConfigError, match="another request"):
        edit("20,16,30,20", "box")
    with pytest.raises(ConfigError, match="reaches outside"):
        edit("40,16,30,28", "outside")
    with pytest.raises(ConfigError, match="is neither"):
        edit("1,2,3", "three")
    write_picture(tmp_path / "narrow.png", box()[:, :40, None] * np.uint8(255))
    with pytest.raises(DataError, match="does not fit"):
        edit(tmp_path / "narrow.png", "narrow")


def test_a_folder_is_edited_clip_by_clip_with_the_labels_and_masks_that_hold(tiny_run, source, tmp_path):
    (data := tmp_path / "data").joinpath("masks").mkdir(parents=True)
    originals, masks = {"a": source, "b": source[:5, ::-1]}, {}
    for name, left in (("a", 2), ("b", 30)):  # the second mask lies in the region
        masks[name] = np.zeros_like(originals[name])
        masks[name][:, 20:30, left : left + 10] = 1
        write_video(data / f"{name}.mkv", originals[name], 20)
        write_video(data / "masks" / f"{name}.mkv", masks[name], 20)
    rows = [
        {"path": f"{name}.mkv", "mask": f"masks/{name}.mkv", "ef": 60, "view": view, "patient": f"Doe {name}"}
        for name, view in ("aA", "bB")
    ]
    write_table(data / "labels.csv", rows)
    options, out = SampleOptions(from_=data, region=BOX, with_=["ef=30"]), tmp_path / "out"
    files = sample(tiny_run, out, options)
    assert [is_edit_of(read(f), o, box()) for f, o in zip(files, originals.values(), strict=True)] == [
        True
    ] * 2
    table = (out / "labels.csv").read_text()
    first, second = csv.DictReader(table.splitlines())
    found = [
        (row["source"], float(row["ef"]), float(row["source_ef"]), row["view"]) for row in (first, second)
    ]
    assert found == [("a.mkv", 30, 60, "A"), ("b.mkv", 30, 60, "B")]
    assert "Doe" not in table and first["patient"] != second["patient"]
    assert np.array_equal(read(out / first["mask"]), masks["a"]) and not second["mask"]
    assert len(build_catalog(out).entries) == 2

    before = read(files[1])
    files[1].unlink()
    sample(tiny_run, out, options)
    assert np.array_equal(read(files[1]), before)


def test_a_model_with_masks_draws_them_inside_and_keeps_the_clips_own_outside(tmp_path):
    export = STORED / "v2-features/streaked-text-masks/export"
    pipe = onetake.load(export, device="cpu")
    clip, number = pipe().frames[0].repeat(4, 1).repeat(4, 2), pipe.spec.masks.values[1]
    own, asked = np.zeros((2, *clip.shape[:3], 1), np.uint8)
    own[:, 8:24], asked[:, :, 32:44] = number, number
    (data := tmp_path / "data").mkdir()
    for path, frames in ((data / "a.mkv", clip), (data / "a_gt.mkv", own), (tmp_path / "asked.mkv", asked)):
        write_video(path, frames, 20)
    options = SampleOptions(from_=data, masks="{stem}_gt", region=BOX, mask=tmp_path / "asked.mkv")
    (file,) = sample(export, tmp_path / "out", options)
    assert is_edit_of(read(file), clip, box())
    assert np.array_equal(read(tmp_path / "out/masks/0000.mkv"), np.where(box()[..., None], asked, own))
