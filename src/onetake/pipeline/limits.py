"""Requests that would never end, and results that mean nothing."""

from collections.abc import Collection, Sequence

from torch import Tensor

from onetake.errors import ConfigError, NotFiniteError, known_names

MOST_CLIPS = 10_000_000
MOST_FRAMES = 100_000
MOST_STEPS = 10_000
# Attention's time grows with the square of the area.
ALWAYS_ALLOWED_SIDE, MOST_ENLARGEMENT = 1024, 8
FROM_DIFFUSERS = {
    "num_frames": "frames",
    "num_inference_steps": "steps",
    "guidance_scale": "guidance",
    "generator": "seed",
    "class_labels": "conditions",
    "image": "observed={0: picture}",
    "video": "source",
    **dict.fromkeys(("height", "width"), "size=(height, width)"),
    **dict.fromkeys(("batch_size", "num_videos_per_prompt", "num_images_per_prompt"), "count"),
    **dict.fromkeys(("output_type", "return_dict"), "nothing, and read the result's frames"),
}


def check_counts(count: int, frames: int | None, steps: int | None) -> None:
    asked = {"count": (count, MOST_CLIPS), "frames": (frames, MOST_FRAMES), "steps": (steps, MOST_STEPS)}
    for name, (number, most) in asked.items():
        if number is not None and not 1 <= number <= most:
            raise ConfigError(f"--{name} must be at least 1 and at most {most:,}, not {number}.")


def check_area(size: tuple[int, int], trained: Sequence[tuple[int, int]]) -> None:
    largest = max(height * width for height, width in trained)
    most = max(ALWAYS_ALLOWED_SIDE**2, MOST_ENLARGEMENT**2 * largest)
    if size[0] * size[1] > most:
        side = int(most**0.5)
        raise ConfigError(
            f"{size[0]}x{size[1]} is over this model's limit, the area of {side}x{side}. "
            "Resize its clips instead, or train with a larger --size."
        )


def finite(result: Tensor) -> Tensor:
    """NaN would be written as black, and pass for a clip."""
    if not result.isfinite().all():
        raise NotFiniteError(
            "The model's result is not finite, so there is no clip. Ask for labels and guidance nearer to "
            "those of its training. If it fails without any, its weights are unusable: try --checkpoint best."
        )
    return result


def check_keywords(given: Collection[str], known: Collection[str], labels: Collection[str]) -> None:
    for name in given:
        if name not in known:
            ours = f"conditions={{'{name}': ...}}" if name in labels else FROM_DIFFUSERS.get(name)
            cure = f"In its place, give {ours}." if ours else known_names(name, known)
            raise ConfigError(f"This model takes no '{name}'. {cure}")
