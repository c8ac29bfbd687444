"""The demo's data: ultrasound-like clips of a beating chamber, and a way to measure one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from onetake.data.labels.tables import write_table
from onetake.data.phantom_captions import draw_caption
from onetake.media import write_video

SIZE = 64
FPS = 16.0
EF_RANGE = (20.0, 75.0)
BLOOD, TISSUE, WALL = 0.06, 0.42, 0.82  # brightness
CHAMBER_LEVEL = 0.40  # between blood and wall, where the chamber's edge is drawn
_CENTRE = (0.56, 0.5)  # (y, x) in picture sides; every chamber covers it at all times


@dataclass(frozen=True)
class Measurement:
    """Ejection fraction in per cent, and the chamber at its largest, in pixels."""

    ef: float
    x: float
    y: float
    area: float
    elongation: float
    tilt: float


def draw_clip(rng: np.random.Generator, ef: float, frames: int, phase: float = 0) -> np.ndarray:
    """uint8 (frames, SIZE, SIZE, 1), starting `phase` of a beat after the chamber was at its largest."""
    return draw_with_masks(rng, ef, frames, phase)[0]


def draw_with_masks(
    rng: np.random.Generator, ef: float, frames: int, phase: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The clip, and its masks, uint8 (frames, SIZE, SIZE): 1 in the chamber and 2 in its wall.

    The chamber is a spheroid seen along its long axis and shrinks evenly, so that
    ef = 100 (1 - (smallest area / largest area)^1.5).
    """
    centre_y, centre_x = _CENTRE[0] + rng.uniform(-0.05, 0.05), _CENTRE[1] + rng.uniform(-0.05, 0.05)
    long_axis, short_axis = rng.uniform(0.20, 0.27), rng.uniform(0.13, 0.18)
    tilt, wall, period = rng.uniform(-0.35, 0.35), rng.uniform(0.05, 0.07), rng.uniform(13, 16)

    y, x = (np.mgrid[:SIZE, :SIZE] + 0.5) / SIZE
    along = (y - centre_y) * np.cos(tilt) + (x - centre_x) * np.sin(tilt)
    across = (x - centre_x) * np.cos(tilt) - (y - centre_y) * np.sin(tilt)
    squeeze = (1 - np.cos(2 * np.pi * (np.arange(frames) / period + phase)))[:, None, None] / 2
    scale = (1 - squeeze * ef / 100) ** (1 / 3)

    def inside(margin: float | np.ndarray) -> np.ndarray:
        a, b = long_axis * scale + margin, short_axis * scale + margin
        return _soft_step((1 - np.hypot(along / a, across / b)) * b)

    heart, chamber = inside(wall / scale), inside(0)
    picture = TISSUE + (WALL - TISSUE) * heart + (BLOOD - WALL) * chamber

    # Speckle is fixed in the tissue, and follows the wall less the farther it lies from it.
    grain = ndimage.gaussian_filter(rng.normal(size=(SIZE, SIZE)), (0.6, 1.1))
    stretch = 1 + (1 / scale - 1) * np.exp(-((along**2 + across**2) / 0.12))
    source = [(centre + (axis - centre) * stretch) * SIZE for axis, centre in ((y, centre_y), (x, centre_x))]
    picture *= 1 + 0.12 * ndimage.map_coordinates(grain / grain.std(), source, order=1, mode="reflect")

    depth, angle = np.hypot(y + 0.08, x - 0.5), np.arctan2(x - 0.5, y + 0.08)
    sector = _soft_step((0.66 - np.abs(angle)) * depth) * _soft_step(1.06 - depth) * _soft_step(depth - 0.12)
    masks = np.select([sector < 0.5, chamber > 0.5, heart > 0.5], [0, 1, 2]).astype(np.uint8)
    return (np.clip(picture * sector, 0, 1) * 255).round().astype(np.uint8)[..., None], masks


def measure(clip: np.ndarray) -> Measurement:
    """Segment the dark chamber in each frame of uint8 (T, H, W, C). Knows nothing of the label."""
    zoom = 4  # finer than a pixel, or the area moves in steps
    frames = ndimage.zoom(clip[..., 0] / 255, (1, zoom, zoom), order=1, grid_mode=True, mode="nearest")
    seed = (int(_CENTRE[0] * frames.shape[1]), int(_CENTRE[1] * frames.shape[2]))
    chambers = []
    for frame in frames:
        regions, _ = ndimage.label(frame < CHAMBER_LEVEL)
        chambers.append((regions == regions[seed]) & (regions > 0))
    areas = np.array([chamber.sum() for chamber in chambers]) / zoom**2
    if areas.max() < 1:
        return Measurement(0, 0, 0, 0, 1, 0)
    points = np.argwhere(chambers[areas.argmax()]) / zoom
    (yy, xy), (_, xx) = covariance = np.cov(points.T)
    short, long = np.linalg.eigvalsh(covariance)
    return Measurement(
        ef=float(100 * (1 - (areas.min() / areas.max()) ** 1.5)),
        x=float(points[:, 1].mean()),
        y=float(points[:, 0].mean()),
        area=float(areas.max()),
        elongation=float(np.sqrt(long / short)),
        tilt=float(np.arctan2(2 * xy, yy - xx) / 2),
    )


def spread_ratios(made: Sequence[Measurement], real: Sequence[Measurement]) -> dict[str, float]:
    """How much anatomy varies among generated clips, as a share of how much it does among real ones."""

    def ratio(*names: str) -> float:
        ours, theirs = (
            np.std([[getattr(each, name) for name in names] for each in group], axis=0)
            for group in (made, real)
        )
        return float(np.mean(ours / theirs))

    return {"position": ratio("x", "y"), "size": ratio("area"), "shape": ratio("elongation", "tilt")}


def write_phantom(folder: Path, count: int) -> None:
    """Write `count` clips of varied length and starting phase as mp4 files, with masks and labels.csv."""
    rows: list[dict[str, str | float]] = []
    (folder / "masks").mkdir(parents=True, exist_ok=True)
    for index in range(count):
        rng = np.random.default_rng([0, index])
        name, ef = f"{index:04}.mp4", round(rng.uniform(*EF_RANGE), 1)
        frames, masks = draw_with_masks(rng, ef, int(rng.integers(14, 22)), rng.random())
        write_video(folder / name, frames, FPS)
        np.savez_compressed(folder / (mask := f"masks/{index:04}.npz"), masks)
        caption = draw_caption(rng, (masks == 1).sum((1, 2)).max(), ef)
        rows.append({"path": name, "ef": ef, "mask": mask, "caption": caption})
    write_table(folder / "labels.csv", rows)


def _soft_step(distance: np.ndarray) -> np.ndarray:
    """0 to 1 across an edge at distance 0, over about two pixels."""
    return (1 + np.tanh(distance * SIZE)) / 2
