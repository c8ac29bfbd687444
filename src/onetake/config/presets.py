"""The one recipe, as far as it differs from the schema's defaults, and the presets that scale it."""

import math
from typing import Any

from onetake.config.schema import DataSettings, TokenizerSettings
from onetake.config.tree import merge, value_at
from onetake.errors import ConfigError, known_names

LARGEST_DEFAULT_SIZE = 256
COMPRESSED_BEYOND, MOST_COMPRESSION = 128, 64  # a size, and a tokenizer's space factor

MOST_DEFAULT_VIEWS, VIEW_PIXELS_A_MINUTE, STEPS_A_MINUTE = 12, 2**25, 1500

RECIPE: dict[str, Any] = {
    "minutes": 10,
    "tokenizer": {"train": {"lr": 8e-3, "validations": 2, "previews": 1}},
    # A clip that flashes has many times the usual error, and would lead the training.
    "flow": {"weight_power": 1.0, "weight_eps": 2.0},
    "train": {"batch_size": 16, "lr": 4.5e-3, "weight_decay": 0.3, "validations": 3, "previews": 2},
    "sketch": {"train": {"batch_size": 384}},
    "detail": {"train": {"lr": 8e-3}},
}


def _for_gpus(size: int, width: int, tokenizer_width: int, minutes: int) -> dict[str, Any]:
    """Rates fall as the widths rise, since the same rate changes wider features more."""
    longer = {"batch_size": 64, "schedule": {"warmup_iters": 300}, "validations": 10, "previews": 4}
    return {
        "minutes": minutes,
        "log_every": 50,
        "data": {"size": size, "frames": 33},
        "tokenizer": {
            "width": tokenizer_width,
            "latent_channels": 16,
            "train": longer | {"lr": 8e-3 * 128 / tokenizer_width},
        },
        "model": {"width": width},
        "flow": {"max_guidance": 8.0},
        "train": longer | {"lr": 4.5e-3 * (64 / width) ** 0.5},
        "sketch": {
            "width": 2 * width,
            "time_share": 0.05,
            "train": {"batch_size": 2048, "lr": 5e-3 * (96 / width) ** 0.5},
        },
        "detail": {"time_share": 0.3, "width": tokenizer_width // 4, "train": {"batch_size": 128}},
        "masks": {"width": 32, "time_share": 0.05},
    }


_FEW_ROWS = {"batch_size": 4, "validations": 2, "previews": 1}
_FEW_STEPS = _FEW_ROWS | {"schedule": {"warmup_iters": 2}}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "minutes": None,
        "log_every": 2,
        "data": {"size": 32, "frames": 9, "max_windows": 4, "views": 0},
        "tokenizer": {"width": 16, "space_factor": 8, "latent_channels": 8, "train": _FEW_STEPS},
        "model": {"width": 32},
        "flow": {"max_guidance": 8.0},
        "observe": {"share": 0.5},
        "train": {**_FEW_STEPS, "steps": 20},
        "sketch": {"width": 32, "train": {"batch_size": 4}},
        "detail": {"width": 8, "train": {"batch_size": 4}},
        "masks": {"train": {"batch_size": 4}},
    },
    "cpu": {},
    "small": _for_gpus(size=112, width=192, tokenizer_width=256, minutes=60),
    "base": _for_gpus(size=128, width=320, tokenizer_width=384, minutes=480),
    "large": _for_gpus(size=256, width=512, tokenizer_width=512, minutes=1440),
    # The recipe of arXiv 2603.13967. It trained 1,000 epochs; the steps are those of 800 clips.
    "echolvfm": {
        "minutes": None,
        "data": {"size": 112, "frames": 32, "standardise": "per_channel", "use_layout": False, "views": 0},
        "tokenizer": {"time_share": 0.25, "space_factor": 4, "latent_channels": 4},
        "model": {"type": "unet", "width": 640},
        "flow": {
            "tangent": "sample",
            "time_mean": -0.4,
            "time_std": 1.0,
            "weight_power": 0.5,
            "weight_eps": 1e-3,
            "reconstruction_weight": 1.0,
            "label_dropout": 0.0,
        },
        "observe": {"share": 1.0, "frames": "one", "exact": False},
        "train": {
            "steps": 400_000,
            "batch_size": 2,
            "optimizer": "adamw",
            "lr": 5e-5,
            "betas": (0.9, 0.999),
            "weight_decay": 0.0,
            "ema": 0.0,
            "keep": "last",
            "validations": 10,
            "previews": 4,
            "schedule": {"lr_type": "COSINE", "warmup_iters": 4000},
        },
        "masks": {"time_share": 0.0},
    },
}


def preset(name: str) -> dict[str, Any]:
    if not isinstance(name, str) or name not in PRESETS:
        raise ConfigError(f"There is no preset '{name}'. {known_names(str(name), PRESETS)}")
    return merge(RECIPE, PRESETS[name], {"preset": name})


def size_for_budget(name: str, minutes: float | None) -> int:
    """The preset's size. More minutes than its own buy a larger one, at the same time for each pixel."""
    settings = preset(name)
    size = value_at(settings, "data.size") or DataSettings().size
    if not (minutes and settings["minutes"]):
        return size
    larger = min(int(size * math.sqrt(minutes / settings["minutes"])), LARGEST_DEFAULT_SIZE)
    return max(size, larger - larger % math.lcm(16, compression_for_size(name, larger)))


def compression_for_size(name: str, size: int) -> int:
    """The preset's space factor, doubled with each doubling of the size, so that the grid stays small."""
    factor = value_at(preset(name), "tokenizer.space_factor") or TokenizerSettings().space_factor
    return min(factor * 2 ** round(math.log2(max(size / COMPRESSED_BEYOND, 1))), MOST_COMPRESSION)


def encoding_work(pixels: int, space_factor: int) -> int:
    """In pixels at the default compression. A larger cell is encoded about as fast as a cell of that one."""
    return int(pixels * min(TokenizerSettings().space_factor / space_factor, 1) ** 2)


def views_for_budget(name: str, pixels: int, minutes: float | None, steps: int | None) -> int:
    """Augmented copies of clips with so many pixels in all: more, the more often training will pass them."""
    if (fixed := value_at(preset(name), "data.views")) is not None:
        return fixed
    budget = minutes or (steps or 0) / STEPS_A_MINUTE
    return min(int(VIEW_PIXELS_A_MINUTE * budget / max(pixels, 1)), MOST_DEFAULT_VIEWS)
