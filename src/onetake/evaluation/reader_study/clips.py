"""The clips that readers see. Only their pictures may tell the real ones from the generated."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_low

import numpy as np
from scipy.ndimage import binary_dilation

from onetake.config.schema import DataSettings
from onetake.data.randomness import rng_at
from onetake.data.windows import WindowedClip
from onetake.errors import ConfigError, DataError
from onetake.evaluation.copies.findings import copy_sentences
from onetake.evaluation.copies.searching import find_copies
from onetake.evaluation.generating import labels_like
from onetake.evaluation.intervals import FEWEST_PATIENTS
from onetake.evaluation.reader_study.files import Origin
from onetake.evaluation.real_clips import RealClips, across_patients, patients_of
from onetake.media import probe
from onetake.media.masks import fit_masks
from onetake.media.text.blanking import text_in
from onetake.pipeline import VideoPipeline

DEFAULT_COUNT = 100


def choose_clips(
    pipe: VideoPipeline, real: RealClips, count: int | None, seed: int
) -> tuple[list[tuple[Origin, np.ndarray]], list[str]]:
    """The clips in a secret order, and notes on what limits the study.

    All have one size and length. Each real clip has a generated twin with its labels, so that the mix of
    findings is no clue either.
    """
    notes, pairs = [], (count or DEFAULT_COUNT) // 2
    if not (pool := real.held_out):
        pool = real.split("train")
        notes.append("No clip is held out, so the real clips were trained on, which flatters the model.")
    pool, frames = _of_one_shape(pool, pipe, pairs)
    if len(pool) < pairs:
        reason = f"{len(pool):,} real clips of one size and length are there to show"
        if count:
            raise ConfigError(f"Only {reason}, so --count can be at most {2 * len(pool)}.")
        notes.append(f"The study has {2 * len(pool)} clips, since only {reason}.")
    chosen = across_patients([pool[place] for place in rng_at(seed, "study").permutation(len(pool))], pairs)
    labels = [labels_like(pipe, clip.entry.labels) for clip in chosen]
    made = pipe(frames=frames, size=chosen[0].size, conditions=labels, seed=seed).frames
    assert made is not None
    notes += _limits(real, chosen, made)

    recorded = list(real.pictures(chosen))
    if real.data.keep_text:
        notes.append("The run keeps burned-in text (--keep-text), so readers see any that the clips hold.")
    elif not real.data.blanks_text and (is_text := _text_of(chosen, real.data)).any():
        made, recorded = made * ~is_text, [pictures * ~is_text for pictures in recorded]
        notes.append("The run was trained with burned-in text. Its places are black in every clip.")

    shown = [(Origin(truth="generated", source=index), clip) for index, clip in enumerate(made)]
    for clip, patient, pictures in zip(chosen, patients_of(chosen), recorded, strict=True):
        shown.append((Origin(truth="real", source=clip.entry.name, patient=patient), pictures[:frames]))
    random.SystemRandom().shuffle(shown)
    return shown, notes


def _text_of(clips: Sequence[WindowedClip], data: DataSettings) -> np.ndarray:
    """(H, W, 1): where any of them has text. Black boxes in the real clips alone would give those away."""
    is_text = np.zeros(clips[0].size, bool)
    for clip in clips:
        source, info = clip.entry.source, clip.entry.info
        whole = probe(source)
        boxes = np.zeros((whole.height, whole.width), bool)
        for x, y, width, height in text_in(source, whole):
            boxes[y : y + height, x : x + width] = True
        is_text |= fit_masks(boxes, clip.size, info, data.crop)
    return binary_dilation(is_text, np.ones((3, 3)))[..., None]  # scaling spreads a letter


def _limits(real: RealClips, chosen: Sequence[WindowedClip], made: np.ndarray) -> Iterator[str]:
    if (copies := find_copies(real, list(made))) is None:
        yield "Whether generated clips are copies is unknown: they could not be screened."
    elif copies.verdict != "few":
        yield f"{next(copy_sentences(copies, False))} Copies would pass for real, and flatter the model."
        yield from copies.unsearched
    if len(set(patients_of(chosen))) < FEWEST_PATIENTS:
        yield "The real clips show only one or two patients, whom readers may come to recognise."


def _of_one_shape(
    clips: Sequence[WindowedClip], pipe: VideoPipeline, wanted: int
) -> tuple[list[WindowedClip], int]:
    """Those of the commonest trained size that reach a common length, and that length."""
    if not (clips := [clip for clip in clips if clip.size in pipe.sizes]):
        raise DataError("No held-out clip has a size that the model was trained at. Hold out other clips.")
    clips = [clip for clip in clips if clip.frames > 1] or clips
    ((size, _),) = Counter(clip.size for clip in clips).most_common(1)
    lengths = sorted(
        (min(clip.frames, pipe.spec.window) for clip in clips if clip.size == size), reverse=True
    )
    # As long as enough clips allow, but a few short ones must not cut all the others down.
    frames = max(lengths[:wanted][-1], median_low(lengths))
    return [clip for clip in clips if clip.size == size and clip.frames >= frames], frames
