"""The options of training, declared once for the command line and for Python. No torch is imported."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from onetake.errors import ConfigError, known_names


@dataclass(kw_only=True)
class TrainOptions:
    labels: Path | None = None
    """The label table. By default labels.csv or metadata.csv in DATA."""
    condition: list[str] = field(default_factory=list)
    """A column that steers the generator. Repeat it for several."""
    group: str | None = None
    """A column, such as the patient, whose clips stay on one side of the split."""
    size: int | None = None
    """Side of a square of the wanted area, in pixels. Aspect ratios are kept."""
    frames: int | None = None
    """The longest window trained on."""
    fps: float | None = None
    """Resample clips to this rate. By default their median rate."""
    crop: str | None = None
    """X,Y,W,H of the part to keep, to remove burned-in text and borders."""
    preset: str | None = None
    """tiny, cpu, small, base, large or echolvfm. By default picked from the hardware and the data."""
    tokenizer: str | None = None
    """A run, a diffusers VAE or a Hub id to use instead of training a tokenizer."""
    minutes: float | None = None
    """Budget for the whole command."""
    steps: int | None = None
    """Budget in updates."""
    tokenizer_steps: int | None = None
    """The tokenizer's updates. With --init, its tokenizer is tuned for that many."""
    checkpoint_every: int | None = None
    """Updates between checkpoints. By default there is one every two minutes."""
    init: str | None = None
    """A model to start from."""
    seed: int | None = None
    """Fixes the initial weights and every draw."""
    device: str | None = None
    """cpu, cuda, cuda:1, mps. By default the best there is."""
    config: Path | None = None
    """A YAML file of settings, or EchoLVFM's saved Hydra config."""
    set: list[str] = field(default_factory=list)
    """KEY=VALUE for any setting, such as flow.type=linear. Repeat it for several."""

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        for name in keywords:
            if name not in known:
                raise ConfigError(f"There is no option '{name}'. {known_names(name, known)}")
        return cls(**keywords)
