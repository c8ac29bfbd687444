"""Set the copy screen up on a set of real clips, and search generated clips with it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from onetake.data.batches import spread_evenly
from onetake.data.labels.splits import FEWEST_HELD_OUT
from onetake.evaluation.copies.alignment import mean_picture, outline, same_framing
from onetake.evaluation.copies.findings import Copies, Pair
from onetake.evaluation.copies.screen import CopyScreen
from onetake.evaluation.real_clips import RealClips, patients_of

MOST_CALIBRATION_CLIPS, CLOSEST_PAIRS = 512, 6
OTHER_FRAMING = (
    "The two sets may show different parts of the picture, and then copies are missed. Evaluate the run, or "
    "compare with what `onetake clips` writes."
)


def open_screen(real: RealClips) -> CopyScreen | None:
    """None if there is no second clip to calibrate it on.

    Too few held-out clips give no 95th percentile. Then training clips join them, each compared with the
    other patients' clips only: its own patient's would raise the threshold until copies pass.
    """
    training = real.clips if real.searches_all else real.split("train")
    unseen = [] if real.searches_all else spread_evenly(real.split("val", "test"), MOST_CALIBRATION_CLIPS)
    names = [*(clip.entry.name for clip in training), *(clip.name for clip in real.earlier)]
    left_out: list[Sequence[int]] = [()] * len(unseen)
    if len(unseen) < FEWEST_HELD_OUT and len(names) > 1:
        own = defaultdict(list)
        for index, patient in enumerate(patients_of(training)):
            own[patient].append(index)
        for index in spread_evenly(range(len(training)), MOST_CALIBRATION_CLIPS):
            unseen.append(training[index])
            left_out.append(own[training[index].entry.group] if len(own) > 1 else [index])
    if not (names and unseen):
        return None
    searched = chain(real.pictures(training, whole=True), (clip.pictures() for clip in real.earlier))
    return CopyScreen(searched, real.pictures(unseen), left_out, names, patients=len({*patients_of(unseen)}))


def find_copies(real: RealClips, made: Sequence[np.ndarray], names: Sequence[str] = ()) -> Copies | None:
    if not (screen := open_screen(real)):
        return None
    matches = screen.nearest(made)
    ranked = sorted(enumerate(matches), key=lambda item: -item[1].similarity)
    closest = [
        Pair(
            generated=names[place] if names else place,
            frames=len(made[place]),
            size=made[place].shape[1:3],
            real=match.name,
            similarity=match.similarity,
            shift=int(np.median(np.subtract(match.frames, range(len(match.frames))))),
            mirrored=match.mirrored,
            how=match.how,
            real_frames=match.frames,
        )
        for place, match in ranked[:CLOSEST_PAIRS]
    ]
    # Only a run knows how its clips were cut.
    is_cut_otherwise = real.searches_all and not same_framing(mean_picture(map(outline, made)), screen.mean)
    return Copies(
        share=sum(match.is_copy for match in matches) / len(matches),
        threshold=screen.threshold,
        calibration_clips=screen.calibration_clips,
        calibration_patients=screen.calibration_patients,
        calibrated_on_held_out=screen.calibrated_on_held_out,
        searched_clips=len(screen.names),
        closest=closest,
        unsearched=[*real.unsearched, *[OTHER_FRAMING] * is_cut_otherwise],
    )
