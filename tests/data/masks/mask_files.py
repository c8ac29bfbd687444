"""Clips of a bright pool in a grey wall, their masks in many tools' forms, and how well the two fit."""

from dataclasses import replace

import highdicom
import nibabel
import nrrd
import numpy as np
import pydicom
from pydicom.sr.codedict import codes

from onetake.config.schema import DataSettings
from onetake.data.catalog import build_catalog
from onetake.data.masks.checks import read_pair, review_masks
from onetake.data.windows import plan_windows
from onetake.errors import DataError
from onetake.media import read_frames
from onetake.media.masks import IGNORED

SHADES = np.uint8([30, 225, 135])  # of the background, the pool and the wall


def pool(seed, frames=5, height=24, width=32):
    """Classes (T, H, W). It is off centre and moves, so that any flip, turn or reversal shows."""
    rng = np.random.default_rng(seed)
    y, x = rng.uniform(7, 8.5, 2)
    rows, columns = np.mgrid[:height, :width]
    distance = np.stack([np.hypot(rows - y, (columns - x - 1.5 * time) * 0.9) for time in range(frames)])
    return np.select([distance < 3.5, distance < 6], [1, 2]).astype(np.uint8)


def read_pairs(folder, masks, **options):
    """The verdict, and by clip its outlined frames' numbers, pictures and classes, at the clip's own size."""
    data, pairs, places = DataSettings(), {}, {}
    entries = [
        entry
        for entry in build_catalog(folder, masks=masks, keep_text=True, **options).entries
        if entry.mask_file
    ]
    clips = [
        replace(c, size=(c.entry.info.height, c.entry.info.width)) for c in plan_windows(entries, data, 8)
    ]
    for clip in clips:
        try:
            pairs[clip.entry.name], places[clip.entry.name] = read_pair(clip, data)
        except DataError as error:
            pairs[clip.entry.name] = str(error)
    verdict, found = review_masks(clips, pairs), {}
    for clip in verdict.usable:
        entry, facts = clip.entry, pairs[clip.entry.name]
        pictures = read_frames(entry.source, entry.info, facts.frames, fps=None, size=clip.size, channels=1)
        found[entry.name] = (
            facts.frames,
            pictures[..., 0],
            facts.classes(verdict.values, "")[places[entry.name]],
        )
    return verdict, found


def fit(pictures, classes, level=85):
    """Dice between all that is drawn and the pixels above a level."""
    drawn, bright = (classes > 0)[classes != IGNORED], (pictures > level)[classes != IGNORED]
    return 2 * (drawn & bright).sum() / (drawn.sum() + bright.sum())


def save_volume(path, voxels, affine):
    """`affine` is (4, 4), from voxels (x, y, z[, t]) to the patient's left, back and head."""
    if path.name.endswith((".nii", ".nii.gz")):
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1, -1, 1, 1]) @ affine), path)
    elif path.suffix == ".nrrd":
        vectors = np.vstack([affine[:3, :3].T, *[[np.nan] * 3] * (voxels.ndim - 3)])
        header = {
            "space": "left-posterior-superior",
            "space directions": vectors,
            "space origin": affine[:3, 3],
        }
        nrrd.write(str(path), voxels, header | {"kinds": ["domain"] * 3 + ["list"] * (voxels.ndim - 3)})
    else:
        import SimpleITK

        image, whole = SimpleITK.GetImageFromArray(voxels.T, isVector=False), np.eye(voxels.ndim)
        whole[:3, :3] = affine[:3, :3]
        image.SetSpacing(np.linalg.norm(whole, axis=0).tolist())
        image.SetDirection((whole / np.linalg.norm(whole, axis=0)).ravel().tolist())
        image.SetOrigin([*affine[:3, 3], 0][: voxels.ndim])
        SimpleITK.WriteImage(image, path)


def save_series(folder, voxels, affine, rng):
    """(x, y, z, t) as an MR file for each picture, under shuffled names. Returns them by slice and time."""
    folder.mkdir()
    study, series, frame = (pydicom.uid.generate_uid() for _ in range(3))
    spacing, names = np.linalg.norm(affine[:3, :2], axis=0), iter(rng.permutation(voxels[0, 0].size))
    files = {}
    for z, time in np.ndindex(voxels.shape[2:]):
        file = files[z, time] = pydicom.Dataset()
        for name in (
            "PatientID",
            "PatientName",
            "PatientBirthDate",
            "PatientSex",
            "StudyID",
            "StudyDate",
            "StudyTime",
            "AccessionNumber",
        ):
            setattr(file, name, "")
        file.SOPClassUID, file.Modality = pydicom.uid.MRImageStorage, "MR"
        file.StudyInstanceUID, file.SeriesInstanceUID, file.FrameOfReferenceUID = study, series, frame
        file.TriggerTime, file.InstanceNumber, file.SliceThickness = 40 * time, len(files), 8
        file.ImagePositionPatient = (affine @ [0, 0, z, 1])[:3].round(5).tolist()
        file.ImageOrientationPatient = (affine[:3, :2] / spacing).T.ravel().round(8).tolist()
        file.PixelSpacing = spacing[::-1].round(5).tolist()
        file.set_pixel_data(np.ascontiguousarray(voxels[:, :, z, time].T), "MONOCHROME2", 8)
        file.save_as(folder / f"IM{next(names):03}.dcm", enforce_file_format=True)
    return files


def save_segmentation(path, images, classes, names=("pool", "wall"), kind="BINARY"):
    """Of one image, as highdicom writes it. `classes` is (1, H, W)."""
    tissue = codes.SCT.Tissue
    segments = [
        highdicom.seg.SegmentDescription(at, name, tissue, tissue, "MANUAL")
        for at, name in enumerate(names, 1)
    ]
    uids = highdicom.UID(), 2, highdicom.UID(), 1
    highdicom.seg.Segmentation(images, classes, kind, segments, *uids, "none", "none", "1", "1").save_as(path)
