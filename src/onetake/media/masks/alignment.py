"""Whether a mask would fit its picture better the other way round, judged by edges alone."""

import numpy as np
import scipy

_FOLLOWS = 0.8  # the mean cosine between an outline's normal and the picture's gradient
_FAR_BETTER = 2.25  # times the contrast across the outline


def better_turn(picture: np.ndarray, mask: np.ndarray) -> str:
    """Both are (H, W). Empty unless one flip or turn is far better than the mask as it lies."""
    inside = scipy.ndimage.gaussian_filter(
        (mask != np.sort(mask[0])[mask.shape[1] // 2]).astype(np.float32), 1
    )
    if min(mask.shape) < 2 or not inside.any():
        return ""
    gradient = np.stack(np.gradient(scipy.ndimage.gaussian_filter(picture.astype(np.float32), 1)))
    steepness = np.hypot(*gradient)

    def fit(area: np.ndarray) -> tuple[float, float]:
        normals = np.stack(np.gradient(area))
        contrast = abs((gradient * normals).sum())
        return contrast, contrast / ((np.hypot(*normals) * steepness).sum() + 1e-6)

    contrast = fit(inside)[0]
    turns = {"upside down": inside[::-1], "mirrored": inside[:, ::-1], "turned by half": inside[::-1, ::-1]}
    if len(set(mask.shape)) == 1:
        turns |= {"transposed": inside.T, "transposed and turned by half": inside.T[::-1, ::-1]}
        turns |= {"turned left": np.rot90(inside), "turned right": np.rot90(inside, -1)}
    fits = {name: fit(area) for name, area in turns.items()}
    better = [name for name, own in fits.items() if own[0] > _FAR_BETTER * contrast and own[1] > _FOLLOWS]
    return max(better, key=fits.__getitem__, default="")
