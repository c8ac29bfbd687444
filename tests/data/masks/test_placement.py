"""A clip and its mask in random orientations and formats come back aligned, or are refused."""

import os

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.data.masks.mask_files import SHADES, pool, read_pairs, save_series, save_volume

pytest.importorskip("SimpleITK")

VOLUMES = ["nii", "nii.gz", "nrrd", "mha"]
# What becomes of the mask's header, and whether the files then still prove where it lies.
HEADERS = {"kept": True, "reoriented": True, "cropped": True, "finer": True, "lost": True, "no origin": True}
HEADERS |= {"mirrored": False, "another's": False, "cropped and lost": False}


def random_affine(rng):
    affine = np.eye(4)
    axes = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    tilt = Rotation.from_rotvec(rng.normal(size=3) * rng.choice([0, 0.5])).as_matrix()
    affine[:3, :3], affine[:3, 3] = tilt @ axes * [1.5, 1.5, 8], rng.uniform(-99, 99, 3)
    return affine


def regridded(voxels, affine, header, rng):
    if header == "finer":
        return voxels.repeat(2, 0).repeat(2, 1), affine @ [
            [0.5, 0, 0, -0.25],
            [0, 0.5, 0, -0.25],
            *np.eye(4)[2:],
        ]
    if "cropped" in header:
        (x, y), (right, bottom) = (bound(np.argwhere(voxels)[:, :2], 0) for bound in (np.min, np.max))
        voxels, affine = voxels[x : right + 1, y : bottom + 1], affine.copy()
        affine[:, 3] = affine @ [x, y, 0, 1]
    if header in ("reoriented", "cropped"):
        for axis in np.flatnonzero(rng.random(3) < 0.5):
            mirror = np.eye(4)
            mirror[axis, [axis, 3]] = -1, voxels.shape[axis] - 1
            voxels, affine = np.flip(voxels, axis), affine @ mirror
        order = rng.permutation(3).tolist()
        return voxels.transpose(*order, *range(3, voxels.ndim)), affine[:, [*order, 3]]
    stated = {
        "no origin": np.c_[affine[:, :3], [0, 0, 0, 1]],
        "mirrored": affine * [-1, 1, 1, 1],
        "another's": random_affine(rng),
    }
    lost = np.diag([*[rng.choice([-1.0, 1.0])] * 2, 1, 1])
    return voxels, lost if "lost" in header else stated.get(header, affine)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ONETAKE_CASES", 8)) * len(HEADERS)))
def test_a_pair_comes_back_aligned_or_is_refused(tmp_path, seed):
    rng, header = np.random.default_rng(seed), list(HEADERS)[seed % len(HEADERS)]
    slices, width = rng.choice([1, 1, 3]), rng.choice([24, 32])
    classes, affine = (
        np.stack([pool(seed + z, width=width).T for z in range(slices)], axis=2),
        random_affine(rng),
    )

    def as_stored(voxels):  # a cine of one slice is saved with or without that axis
        return voxels[:, :, 0] if slices == 1 and rng.random() < 0.5 else voxels

    if (kind := rng.choice([*VOLUMES, "dicom"])) == "dicom":
        save_series(tmp_path / "a", SHADES[classes], affine, rng)
    else:
        save_volume(tmp_path / f"a.{kind}", as_stored(SHADES[classes]), affine)
    save_volume(tmp_path / f"a_gt.{rng.choice(VOLUMES)}", *regridded(as_stored(classes), affine, header, rng))

    verdict, found = read_pairs(tmp_path, "{stem}_gt", val_fraction=0)
    assert len(found) == slices or verdict.faults
    is_unordered = kind == "dicom" and slices > 1 and header in ("lost", "no origin")
    assert bool(verdict.faults) == is_unordered or not HEADERS[header]
    for numbers, pictures, drawn in () if verdict.faults else found.values():
        assert numbers == list(range(5)) and np.array_equal(SHADES[drawn], pictures)


@pytest.mark.parametrize("seed", range(18))
def test_a_mask_of_plain_pictures_is_on_its_clips_voxels_or_is_refused(tmp_path, seed):
    rng = np.random.default_rng(seed)
    classes = pool(seed, width=rng.choice([24, 32]))
    save_volume(tmp_path / f"a.{rng.choice(VOLUMES)}", SHADES[classes].T, random_affine(rng))
    turned = [classes, classes[:, ::-1], classes[:, ::-1, ::-1]][seed % 3]
    if (kind := rng.choice(["npy", "tif", "png"])) == "png":
        (tmp_path / "a_gt").mkdir()
        for at, frame in enumerate(turned):
            Image.fromarray(frame).save(tmp_path / "a_gt" / f"{at}.png")
    else:
        (np.save if kind == "npy" else tifffile.imwrite)(tmp_path / f"a_gt.{kind}", turned)
    verdict, found = read_pairs(tmp_path, "{stem}_gt")
    ((_, pictures, drawn),) = found.values()
    assert np.array_equal(SHADES[drawn], pictures) == (turned is classes) != bool(verdict.faults)
