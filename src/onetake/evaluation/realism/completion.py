"""How well hidden frames are filled in, beside two ways that need no model."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from onetake.evaluation.intervals import Bootstrap, Patients
from onetake.evaluation.realism.fidelity import psnr, ssim
from onetake.evaluation.results import Completion, Fidelity
from onetake.models.pixels import from_pictures

Complete = Callable[[int, dict[int, np.ndarray]], np.ndarray]
"""From a clip's place in the list and its observed frames to the whole clip."""

EVERY = 4


def score_completion(clips: Sequence[np.ndarray], complete: Complete, patients: Patients) -> list[Completion]:
    """From the first frame, and from every fourth, each on the clips long enough for it."""
    results = []
    for keep, shortest in (("first", 2), (f"every:{EVERY}", EVERY + 1)):
        scores, groups = [], []
        for place, clip in enumerate(clips):
            if len(clip) >= shortest:
                shown = [0] if keep == "first" else list(range(0, len(clip), EVERY))
                made = complete(place, {index: clip[index] for index in shown})
                scores.append([_on_hidden(each, clip, shown) for each in (made, *_baselines(clip, shown))])
                groups.append(patients[place])
        if scores:
            model, repeat, blend = (Fidelity(psnr=a, ssim=b) for a, b in np.mean(scores, axis=0))
            bootstrap = Bootstrap(groups)
            gains = np.array([made[0] - blended[0] for made, _, blended in scores])
            gain = bootstrap.interval(bootstrap.mean(gains))
            results.append(
                Completion(keep=keep, clips=len(scores), model=model, repeat=repeat, blend=blend, gain=gain)
            )
    return results


def _baselines(clip: np.ndarray, shown: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The nearest observed frame repeated, and the two around each frame blended."""
    position = np.interp(np.arange(len(clip)), shown, np.arange(len(shown)))
    before, after = (clip[shown][side(position).astype(int)].astype(float) for side in (np.floor, np.ceil))
    share = (position % 1)[:, None, None, None]
    return np.where(share <= 0.5, before, after), before + share * (after - before)


def _on_hidden(made: np.ndarray, clip: np.ndarray, shown: list[int]) -> tuple[float, float]:
    pair = [from_pictures(np.delete(each, shown, axis=0))[None].to(torch.float32) for each in (made, clip)]
    return float(psnr(*pair)), float(ssim(*pair))
