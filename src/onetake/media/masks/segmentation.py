"""DICOM segmentations: each frame holds one segment of the picture that it refers to."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from onetake.errors import DataError
from onetake.media.masks.placing import ClipGeometry, place
from onetake.media.readers.dicom_headers import Frame, frame_total, read_header, without_quotes
from onetake.media.readers.volumes import merged

BY_REFERENCES = "placed by DICOM's references"


def referenced(path: Path) -> set[str]:
    """The instances that it outlines."""
    with without_quotes():
        header = read_header(path)
        return {uid for at in range(frame_total(header)) for uid, _ in Frame(header, at).sources()}


def segmented_frames(path: Path, target: ClipGeometry) -> Iterator[tuple[int, np.ndarray]]:
    """The clip's frames that have segments, each as their numbers (H, W)."""
    import highdicom  # it takes over a second to load

    places = {(own.header.get("SOPInstanceUID"), own.index): at for at, own in enumerate(target.headers)}
    with without_quotes():
        file = highdicom.seg.segread(path, lazy_frame_retrieval=True)
        by_place = defaultdict(list)
        for frame in (Frame(file, at) for at in range(frame_total(file))):
            for source in set(frame.sources()) & places.keys():
                by_place[places[source]].append(frame)
        # The other slices of a series that it outlines are just not outlined.
        series = {each.get("SeriesInstanceUID") for each in file.get("ReferencedSeriesSequence") or ()}
        if not by_place and not any(own.header.get("SeriesInstanceUID") in series for own in target.headers):
            raise DataError(
                "none of its frames refers to the clip; pair it with the DICOM files that it was drawn on, "
                "and anonymise the two together"
            )
        for at, frames in sorted(by_place.items()):
            plane = replace(target, affine=target.headers[at].affine(), z=0, index=0, slices=1)
            segments: list[tuple[int, np.ndarray]] = []
            for frame in frames:
                pixels = file.get_stored_frame(frame.index + 1).T[:, :, None, None, None]
                ((_, placed),) = place(pixels.shape[:4], frame.affine(), plane, 1).frames(pixels)
                placed = placed[..., 0].T
                if file.SegmentationType == "LABELMAP":
                    segments += [(int(number), placed == number) for number in np.unique(placed)]
                else:
                    half = file.get("MaximumFractionalValue", 1) / 2
                    segments.append((int(frame.get("ReferencedSegmentNumber")), placed > half))
            yield at, merged(segments)
