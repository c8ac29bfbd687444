"""Presets: what differs from the defaults in `config`, which are the `cpu` preset's."""

from typing import Any

from onetake.config.migration import AS_IN_VERSION_1
from onetake.config.tree import merge
from onetake.errors import ConfigError, known_names


def _for_gpus(size: int, width: int, tokenizer_width: int, lr: float, minutes: int) -> dict[str, Any]:
    schedule = {"warmup_iters": 300}
    return {
        "minutes": minutes,
        "log_every": 50,
        "data": {"size": size, "frames": 33},
        "tokenizer": {
            "width": tokenizer_width,
            "depth": 4,
            "fine_depth": 2,
            "crop": 96,
            "crop_frames": 17,
            "train": {"batch_size": 32, "lr": 1e-3, "schedule": schedule},
        },
        "model": {"width": width, "patch": 2},
        "flow": {"max_guidance": 8.0},
        "observe": {"share": 0.5},
        "train": {"batch_size": 32, "lr": lr, "weight_decay": 0.15, "schedule": schedule, "validations": 40},
        "finishing": {"time_share": 0.2, "train": {"lr": lr / 5, "validations": 10}},
        "masks": {"width": 32, "time_share": 0.05},
    }


FOR_GPUS = ("small", "base", "large")

_FINISHING = {
    "lr": 1e-3,
    "ema": 0.1,
    "validations": 2,
    "previews": 1,
    "schedule": {"warmup_iters": 3},
}
_SEGMENTER = {"batch_size": 16, "keep": "last", "validations": 3, "previews": 1}
_FEW_STEPS = {"batch_size": 4, "validations": 2, "previews": 1, "schedule": {"warmup_iters": 2}}

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "log_every": 2,
        "data": {"size": 32, "frames": 9, "max_windows": 4},
        "tokenizer": {"width": 16, "depth": 1, "latent_channels": 8, "crop": 32, "train": _FEW_STEPS},
        "model": {"width": 32, "patch": 2},
        "flow": {"max_guidance": 8.0},
        "observe": {"share": 0.5},
        "train": {**_FEW_STEPS, "steps": 20},
        "finishing": {"network": None, "train": _FEW_STEPS},
        "masks": {"train": _FEW_STEPS},
    },
    "cpu": {
        "minutes": 10,
        "tokenizer": {"train": {"batch_size": 16, "lr": 3e-3, "validations": 3, "previews": 1}},
        "train": {"validations": 4},
        # Minutes are too few for MeanFlow's derivative to teach the long jumps.
        "finishing": {
            "time_share": 0.55,
            "distil_share": 0.25,
            "straying_weight": 8.0,
            "train": {"lr": 1.7e-3, "ema": 0.03},
        },
    },
    "small": _for_gpus(size=112, width=384, tokenizer_width=192, lr=1e-3, minutes=60),
    "base": _for_gpus(size=128, width=640, tokenizer_width=256, lr=6e-4, minutes=480),
    "large": _for_gpus(size=256, width=1024, tokenizer_width=384, lr=4e-4, minutes=1440),
    # The recipe of arXiv 2603.13967. It trained 1,000 epochs; the steps are those of 800 clips.
    "echolvfm": merge(
        AS_IN_VERSION_1,
        {
            "data": {"size": 112, "frames": 32, "standardise": "per_channel"},
            "tokenizer": {
                "time_share": 0.25,
                "time_factor": 1,
                "space_factor": 4,
                "latent_channels": 4,
                "crop": 64,
                "crop_frames": 2,
            },
            "model": {"type": "unet", "width": 640, "clusters": 0},
            "flow": {
                "output": "velocity",
                "tangent": "sample",
                "time_mean": -0.4,
                "time_std": 1.0,
                "instant_share": 0.75,
                "weight_power": 0.5,
                "weight_eps": 1e-3,
                "motion_weight": 0.0,
                "reconstruction_weight": 1.0,
                "label_dropout": 0.0,
            },
            "observe": {"share": 1.0, "frames": "one"},
            "train": {
                "steps": 400_000,
                "batch_size": 2,
                "optimizer": "adamw",
                "lr": 5e-5,
                "betas": (0.9, 0.999),
                "weight_decay": 0.0,
                "ema": 0.0,
                "schedule": {"lr_type": "COSINE", "warmup_iters": 4000},
            },
        },
    ),
}


def preset(name: str) -> dict[str, Any]:
    if not isinstance(name, str) or name not in PRESETS:
        raise ConfigError(f"There is no preset '{name}'. {known_names(str(name), PRESETS)}")
    stages = {"finishing": {"train": _FINISHING}, "masks": {"train": _SEGMENTER}}
    return merge(stages, PRESETS[name], {"preset": name})
