"""Masks as annotation tools save them. Each is checked against its own picture."""

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageFilter

from onetake.config.options import DataOptions
from onetake.data.catalog import build_catalog
from onetake.errors import DataError
from onetake.media import read_video, write_video
from onetake.media.masks import IGNORED, read_mask, to_classes
from onetake.media.reading import find_clip
from onetake.workflows.inspect import inspect
from tests.data.masks.mask_files import (
    SHADES,
    fit,
    pool,
    read_pairs,
    save_segmentation,
    save_series,
    save_volume,
)

BLACK, RED, GREEN, WHITE = (0, 0, 0), (200, 0, 0), (0, 160, 0), (255, 255, 255)
TILTED = np.array([[-1.5, 0, 0, 30], [0, 1.5, 0, -24], [0, 0, 8, 5], [0, 0, 0, 1]])


@pytest.fixture
def annotations(shared):
    return shared / "data" / "annotations"


def save(path, pixels, palette=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.uint8(pixels))
    if palette:
        image.putpalette(np.ravel(palette).tolist())
    image.save(path)


def assert_exact(found, clips, shades=SHADES):
    assert len(found) == clips
    for _, pictures, classes in found.values():
        assert np.array_equal(shades[classes], pictures)


@pytest.mark.parametrize(
    ("folder", "masks", "clips", "frames", "values"),
    [
        ("mask_without_affine", "{stem}_gt", 6, 9, [0, 1, 2]),
        ("dicom_prone_nifti_mask", "{stem}_gt", 6, 9, [0, 1, 2]),
        ("slicer_cropped", "{stem}.seg", 6, 9, [0, 1, 2]),
        ("slicer_layers", "{stem}.seg", 6, 9, [0, 1, 2]),
        ("seg_two_segments", "{stem}_seg", 4, 9, [0, 1, 2]),
        ("seg_two_segments", "*", 4, 9, [0, 1, 2]),
        ("own_mask_refused", "{stem}_gt", 6, 9, [0, 1, 2]),
        ("palette_classes_swapped", "Annotations/{stem}", 4, 9, [0, 1, 2]),
        ("alpha_masks", "masks/{stem}", 10, 1, [0, 0xFF0000]),
        ("soft_edges_as_classes", "masks/{stem}", 10, 1, [0, 255]),
        ("smooth_masks", "masks/{stem}", 10, 1, [0, 255]),
        ("ignore_255", "Annotations/{stem}", 4, 9, [0, 1, 2]),
        ("some_masks_inverted", "masks/{stem}", 8, 1, [0, 255]),
        ("white_background", "{stem}_gt", 4, 9, [255, 0, 128]),
        ("labelme_export", "SegmentationClassPNG/{stem}", 1, 9, [0, 1, 2]),
        ("numbered_stills", "{stem}_mask", 10, 1, [0, 255]),
        ("nnunet_layout", "labelsTr/{stem}", 6, 9, [0, 1, 2]),
    ],
)
def test_a_reference_folders_masks_fit_their_pictures(annotations, folder, masks, clips, frames, values):
    verdict, found = read_pairs(annotations / folder, masks)
    assert (len(found), verdict.values, verdict.faults) == (clips, values, [])
    for numbers, pictures, classes in found.values():
        assert numbers == ([3, 7] if folder == "white_background" else list(range(frames)))
        # No threshold of those two folders' blurred masks reaches 0.99.
        assert fit(pictures, classes) > (0.97 if folder.startswith(("soft", "smooth")) else 0.99)
        assert (IGNORED in classes) == (folder == "ignore_255")
        if len(values) == 3:
            assert fit(pictures, classes == 1, 180) > 0.99
    inverted = ["masks/qcx.png, masks/qfx.png" in note for note in verdict.notes]
    assert inverted == [True] * (folder == "some_masks_inverted")
    # Unasked, no mask trains as a picture.
    assert len(build_catalog(annotations / folder).entries) == clips + 2 * len(inverted)


def test_tracings_outline_the_pool_in_two_frames(annotations):
    _, found = read_pairs(annotations / "echonet_tracings", "VolumeTracings.csv")
    assert [numbers for numbers, _, _ in found.values()] == [[0, 4]] * 6
    assert all(fit(pictures, classes, 180) > 0.99 for _, pictures, classes in found.values())


def test_no_real_mask_is_doubted_and_many_are_once_they_are_turned(shared, tmp_path):
    folder = shared / "data" / "cardiac_masks"
    for image in sorted((folder / "images").iterdir())[::8]:
        mask = np.array(Image.open(folder / "masks" / image.name))
        (tmp_path / image.name).symlink_to(image)
        save(tmp_path / "right" / image.name, mask)
        nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), tmp_path / f"{image.stem}_gt.nii")
    (tmp_path / "labels.csv").write_text("path\n" + "".join(f"{p.name}\n" for p in tmp_path.glob("*.png")))
    verdict, found = read_pairs(tmp_path, "right/{stem}", exclude=["*.nii"])
    assert len(found) == 101 and not verdict.notes + verdict.faults
    assert "such as transposed" in read_pairs(tmp_path, "{stem}_gt", exclude=["right"])[0].faults[0]


def stills(folder, write, suffix="png"):
    for at, name in enumerate("abcd"):
        classes = pool(at)[at]
        save(folder / "images" / f"{name}.png", SHADES[classes])
        write(folder / "masks" / f"{name}.{suffix}", classes, at)
    return read_pairs(folder, "masks/{stem}", val_fraction=0)


def shuffled_palette(path, classes, at):
    order = np.random.default_rng(at).permutation(3)
    save(path, order[classes], np.array([BLACK, GREEN, RED])[order.argsort()].tolist())


def palette_tiff(path, classes, _):
    path.parent.mkdir(exist_ok=True)
    colours = np.zeros((3, 256), np.uint16)
    colours[0, 1] = colours[1, 2] = 65_535
    tifffile.imwrite(path, classes, photometric="palette", colormap=colours)


@pytest.mark.parametrize(
    ("write", "suffix"),
    [
        (shuffled_palette, "png"),
        (palette_tiff, "tif"),
        (lambda path, m, at: save(path, m, [BLACK, (9 * at + 9, 0, 0), (0, 9 * at + 9, 0)]), "png"),
        (lambda path, m, _: save(path, m, [WHITE, RED, GREEN]), "bmp"),
        (lambda path, m, _: save(path, m, [BLACK] * 3), "png"),
        (
            lambda path, m, at: (
                save(path, m, [BLACK, GREEN, RED]) if at else save(path, np.array([BLACK, GREEN, RED])[m])
            ),
            "png",
        ),
        (lambda path, m, _: save(path, np.array([WHITE, GREEN, RED])[m]), "png"),
        (lambda path, m, _: save(path, np.array([(*WHITE, 0), (*GREEN, 128), (*RED, 128)])[m]), "png"),
        (lambda path, m, _: save(path, np.array([255, 1, 2])[m]), "png"),
        (lambda path, m, _: save(path, np.array([0, 85, 170])[m]), "png"),
    ],
)
def test_palettes_colours_and_backgrounds_give_the_drawn_classes(tmp_path, write, suffix):
    verdict, found = stills(tmp_path, write, suffix)
    assert len(verdict.values) == 3
    assert_exact(found, 4)


@pytest.mark.parametrize(
    "pixels",
    [
        lambda m, _: np.array([(*BLACK, 0), (*BLACK, 255)])[m],
        lambda m, _: np.array([(255, 0), (255, 255)])[m],
        lambda m, _: np.dstack([np.random.default_rng(0).integers(1, 255, (*m.shape, 3)), m * 255]),
        lambda m, at: Image.fromarray(m > 0) if at % 2 else np.dstack([m * 255] * 3),
        lambda m, _: 255 - 255 * m,
    ],
)
def test_one_class_in_alpha_or_in_mixed_modes(tmp_path, pixels):
    _, found = stills(tmp_path, lambda path, m, at: save(path, pixels(np.uint8(m > 0), at)))
    assert [fit(*pair) for _, *pair in found.values()] == [1] * 4


@pytest.mark.parametrize("shades", [[0, 255, 128], [0, 128, 255], [BLACK, GREEN, RED]])
@pytest.mark.parametrize("blur", ["jpg", "gaussian", "lanczos"])
def test_blurred_edges_add_no_class_and_no_rim(tmp_path, shades, blur):
    for at, name in enumerate("abc"):
        classes = pool(at)[at].repeat(4, 0).repeat(4, 1)
        save(tmp_path / f"{name}.png", SHADES[classes])
        mask = Image.fromarray(np.uint8(shades)[classes])
        if blur == "gaussian":
            mask = mask.filter(ImageFilter.GaussianBlur(1))
        if blur == "lanczos":
            mask = mask.resize((192, 144), Image.NEAREST).resize(mask.size, Image.LANCZOS)
        save(tmp_path / f"{name}_m.{'jpg' if blur == 'jpg' else 'png'}", mask)
    verdict, found = read_pairs(tmp_path, "{stem}_m")
    assert len(verdict.values) == len(found) == 3
    for _, pictures, classes in found.values():
        for shade in SHADES[1:]:
            assert max(fit(pictures == shade, classes == each, 0) for each in (1, 2)) > 0.95


def test_thin_classes_stay_and_probabilities_are_rounded(tmp_path):
    rings = np.uint8([0, 60, 120, 255])[np.clip(10 - np.abs(np.mgrid[-12:12, -16:16]).max(0), 0, 3)]
    save(tmp_path / "a.png", rings // 2 + 30), save(tmp_path / "a_m.png", rings)
    assert read_pairs(tmp_path, "{stem}_m")[0].values == [0, 60, 120, 255]
    np.save(tmp_path / "a_p.npy", 1 / (1 + np.exp(-3 * (8.5 - np.abs(np.mgrid[-12:12, -16:16]).max(0)))))
    ((_, _, classes),) = read_pairs(tmp_path, "{stem}_p", exclude=["a_m*"])[1].values()
    assert np.array_equal(classes[0], rings >= 120)


@pytest.mark.parametrize("void", [-1, -100, 255, 65_535])
def test_a_value_to_ignore_is_no_class(tmp_path, void):
    classes = pool(0).astype(np.int32)
    np.save(tmp_path / "a.npy", SHADES[classes])
    classes[:, -3:] = void
    np.save(tmp_path / "a_gt.npy", classes)
    verdict, found = read_pairs(tmp_path, "{stem}_gt")
    assert verdict.values == [0, 1, 2] and np.array_equal(found["a.npy"][2] == IGNORED, classes == void)


def test_one_class_stored_as_1_and_as_255_is_refused(tmp_path):
    verdict, _ = stills(tmp_path, lambda path, m, at: save(path, (m > 0) * (1 if at else 255)))
    assert "drawn in 255 alone: masks/a.png" in verdict.faults[0]


@pytest.mark.parametrize(
    ("clip", "mask", "pattern", "frames", "notes"),
    [
        ("clips/a/{:03}.png", "gt/a/{:03}.png", "gt/{stem}", [1, 3], 0),
        ("clips/a/t{:03}.png", "gt/a/man_seg{:03}.png", "gt/{stem}", [1, 4], 0),
        ("a/img/{}.png", "a/gt/{}.png", "gt/{stem}", [0, 1, 2, 4], 0),
        ("a/frame{}.png", "a/frame{}_mask.png", "{stem}_mask", [2], 0),
        ("a/img_{}.png", "a/seg_{}.png", "seg_{stem}", [0, 1, 2, 3, 4], 0),
        ("a.npy", "gt/a/{}.png", "gt/{stem}", [0, 3], 0),
        ("a.npy", "gt/a/{1}.png", "gt/{stem}", [1, 4], 0),
        ("a.npy", "gt/a/{1}.png", "gt/{stem}", [0, 1, 2, 3, 4], 0),
        ("a.npy", "gt/a/{}.png", "gt/{stem}", [1, 3], 1),
        ("a.npy", "gt/a_f{1:02}.png", "gt/{stem}_f{frame1}", [1, 2], 0),
    ],
)
def test_masks_of_single_frames_find_their_frames(tmp_path, clip, mask, pattern, frames, notes):
    classes = pool(0)
    np.save(tmp_path / clip, SHADES[classes]) if clip == "a.npy" else None
    for at, frame in enumerate(classes):
        save(tmp_path / clip.format(at), SHADES[frame]) if clip != "a.npy" else None
        save(tmp_path / mask.format(at, at + 1), frame) if at in frames else None
    _, found = read_pairs(tmp_path, pattern)
    assert [numbers for numbers, _, _ in found.values()] == [frames]
    assert_exact(found, 1)
    assert len(build_catalog(tmp_path, masks=pattern).notes) == notes


def stack_of_slices():
    return np.stack([pool(seed).T for seed in range(3)], axis=2)


def test_a_volume_for_each_outlined_moment_gives_each_slice_those_frames(tmp_path):
    classes = stack_of_slices()
    save_volume(tmp_path / "p1_4d.nii.gz", SHADES[classes], TILTED)
    for time in (0, 3):
        save_volume(tmp_path / f"p1_frame{time + 1:02}_gt.nii.gz", classes[..., time], TILTED)
    _, found = read_pairs(tmp_path, "{stem}_frame{frame1}_gt")
    assert [numbers for numbers, _, _ in found.values()] == [[0, 3]] * 3
    assert_exact(found, 3)


def test_a_mask_that_two_clips_could_own_is_refused(tmp_path):
    for name in ("p1_a2c", "p1_a4c", "p1_gt"):
        np.save(tmp_path / f"{name}.npy", pool(0))
    with pytest.raises(DataError, match=r"p1_a2c\.npy, p1_a4c\.npy.*--include"):
        build_catalog(tmp_path, masks="{stem}_gt")
    assert build_catalog(tmp_path, masks="{stem}_gt", include=["*a4c*"]).entries[0].mask_file


def test_two_raters_are_not_merged(tmp_path):
    for name, pixels in {"a": SHADES[pool(0)], "a_gt": pool(0), "a_gt_2": pool(1)}.items():
        np.save(tmp_path / f"{name}.npy", pixels)
    assert "two raters" in read_pairs(tmp_path, "{stem}_gt")[0].faults[0]
    assert_exact(read_pairs(tmp_path, "{stem}_gt", exclude=["*_2.npy"])[1], 1)


def test_segments_are_known_by_their_names_in_whichever_order_they_were_drawn(tmp_path):
    for at, names in enumerate([("pool", "wall"), ("pool", "wall"), ("Wall", "Pool")]):
        classes, name = pool(at).T, "abc"[at]
        nrrd.write(str(tmp_path / f"{name}.nrrd"), SHADES[classes])
        layers = np.uint8([classes == 1 if each.lower() == "pool" else classes > 0 for each in names])
        header = {f"Segment{n}_Name": each for n, each in enumerate(names)} | {
            "kinds": ["list"] + ["domain"] * 3
        }
        nrrd.write(str(tmp_path / f"{name}.seg.nrrd"), layers, header)
    assert_exact(read_pairs(tmp_path, "{stem}.seg")[1], 3)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_segmentations_of_single_pictures_find_their_slice_and_time(tmp_path, kind):
    classes = stack_of_slices()
    files = save_series(tmp_path / "cine", SHADES[classes], TILTED, np.random.default_rng(0))
    for name, time in {"x": 1, "y": 4}.items():
        drawn = classes[:, :, :2, time].T
        save_segmentation(tmp_path / name, [files[0, time], files[1, time]], drawn, kind=kind)
    _, found = read_pairs(tmp_path, "*")
    assert [numbers for numbers, _, _ in found.values()] == [[1, 4]] * 2
    assert_exact(found, 2)


def test_a_segmentation_of_another_clip_is_refused(annotations, tmp_path):
    (tmp_path / "a.dcm").symlink_to(annotations / "seg_two_segments" / "hearta.dcm")
    (tmp_path / "a_seg.dcm").symlink_to(annotations / "seg_two_segments" / "heartb_seg.dcm")
    assert "none of its frames refers" in read_pairs(tmp_path, "{stem}_seg")[0].faults[0]


def test_polygons_with_classes_in_a_spreadsheets_table(tmp_path):
    classes = np.zeros((3, 24, 32), np.uint8)
    classes[2, 2:14, 3:20], classes[2, 5:10, 6:12] = 2, 1
    write_video(tmp_path / "a.mkv", SHADES[classes][..., None], 10)
    boxes = {"wall": (3, 2, 19, 13), "pool": (6, 5, 11, 9)}
    rows = [
        f"a;3;{n};{x},0;{y}" for n, (a, b, c, d) in boxes.items() for x, y in ((a, b), (c, b), (c, d), (a, d))
    ]
    (tmp_path / "drawn.csv").write_text("\n".join(["Clip;Frame;Label;X;Y", *rows]))
    assert_exact(read_pairs(tmp_path, "drawn.csv")[1], 1)
    (tmp_path / "drawn.csv").write_text("video,frame,x1,y1,x2,y2\na,0,3,2,19,13\n")
    with pytest.raises(DataError, match=r"row 2.*Boxes are not read"):
        build_catalog(tmp_path, masks="drawn.csv")


def test_inspect_reads_each_pair_and_draws_the_masks_on_their_clips(tmp_path):
    stills(data := tmp_path / "data", lambda path, m, at: save(path, m[: 24 if at else 20]))
    found = inspect(data, DataOptions(masks="masks/{stem}"), out=tmp_path / "out")
    assert "3 of 4 clips have a mask that can be used" in found.summary()
    assert "Training would stop. The mask masks/a.png" in found.summary()
    sheet = read_video(tmp_path / "out" / "masks.png").frames[0].astype(int)
    is_tinted = np.ptp(sheet, axis=2) > 20
    assert fit(sheet.mean(2), is_tinted) > 0.97 and (tmp_path / "out" / "clips.png").exists()


def test_a_segmentation_may_hold_a_few_frames_in_any_order(annotations, tmp_path):
    (tmp_path / "a.dcm").symlink_to(annotations / "seg_two_segments" / "hearta.dcm")
    file, kept = pydicom.dcmread(annotations / "seg_two_segments" / "hearta_seg.dcm"), [16, 11, 7, 2]
    file.PixelData, file.NumberOfFrames = pydicom.pixels.pack_bits(file.pixel_array[kept]), len(kept)
    file.PerFrameFunctionalGroupsSequence = [file.PerFrameFunctionalGroupsSequence[at] for at in kept]
    file.save_as(tmp_path / "a_seg.dcm")
    ((numbers, pictures, classes),) = read_pairs(tmp_path, "{stem}_seg")[1].values()
    assert numbers == [2, 7] and fit(pictures, classes) > 0.99


def test_a_dicom_series_of_class_numbers_is_placed_slice_by_slice(tmp_path):
    classes, mirror = stack_of_slices(), [[-1, 0, 0, 31], *np.eye(4)[1:]]
    save_series(tmp_path / "a", SHADES[classes], TILTED, np.random.default_rng(0))
    save_series(tmp_path / "a_gt", classes[::-1], TILTED @ mirror, np.random.default_rng(1))
    assert_exact(read_pairs(tmp_path, "{stem}_gt")[1], 3)


def test_a_tiff_for_a_moment_of_a_volume_gives_each_slice_its_own_page(tmp_path):
    for time, classes in enumerate(stack_of_slices().T):
        for name, pixels in {"t": SHADES[classes], "seg": classes}.items():
            (folder := tmp_path / ("01" if name == "t" else "01_GT")).mkdir(exist_ok=True)
            if name == "t" or time in (1, 2):
                tifffile.imwrite(folder / f"{name}{time:03}.tif", pixels, photometric="minisblack")
    _, found = read_pairs(tmp_path, "{stem}_GT")
    assert [numbers for numbers, _, _ in found.values()] == [[1, 2]] * 3
    assert_exact(found, 3)


def test_numbered_pictures_that_do_not_follow_each_other_are_stills(tmp_path):
    for at in range(8):
        save(tmp_path / "images" / f"{at:03}.png", SHADES[classes := pool(at)[at * 3 % 5]])
        save(tmp_path / "masks" / f"{at:03}.png", classes)
    assert_exact(read_pairs(tmp_path, "masks/{stem}")[1], 8)


def test_a_picture_is_no_mask(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (24, 32))
    verdict, _ = stills(tmp_path, lambda path, *_: save(path, noise), "jpg")
    assert "as a picture's do" in verdict.faults[0]


def test_a_model_that_learned_a_palettes_colours_keeps_their_classes(tmp_path):
    save(tmp_path / "mask.png", classes := pool(0)[0], [BLACK, RED, GREEN])
    (codes,) = read_mask(*find_clip(tmp_path / "mask.png"))
    assert np.array_equal(to_classes(codes, [0, 1, 2], ""), classes)
    assert np.array_equal(to_classes(codes, [0, 0x00A000, 0xC80000], ""), np.uint8([0, 2, 1])[classes])


def test_a_mask_that_is_a_broken_link_is_named_and_the_others_are_read(tmp_path):
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", SHADES[classes := pool(ord(name))])
        np.save(tmp_path / f"{name}_gt.npy", classes)
    (tmp_path / "c_gt.npy").unlink()
    (tmp_path / "c_gt.npy").symlink_to("not downloaded")
    verdict, found = read_pairs(tmp_path, "{stem}_gt")
    assert_exact(found, 2)
    (fault,) = verdict.faults
    assert "c_gt.npy is a broken link" in fault
