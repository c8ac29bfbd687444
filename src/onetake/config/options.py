"""The options of each verb, declared once for the command line and for Python. No torch is imported."""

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


@dataclass(kw_only=True)
class ImportOptions:
    tokenizer: str | None = None
    """The VAE of a model that was imported or trained on latents: a folder or a Hub id."""
    latent_stats: Path | None = None
    """EchoLVFM's scaling .pt, for an imported model."""


@dataclass(kw_only=True)
class SampleOptions(ImportOptions):
    count: int = 1
    """How many clips, or how many sweeps."""
    frames: int | None = None
    """Frames of each clip. By default the trained window; longer clips are continued."""
    size: str | None = None
    """HxW. By default the commonest trained size."""
    steps: int | None = None
    """Solver steps. By default 1 for MeanFlow and 25 for a linear flow."""
    solver: str | None = None
    """jump, euler, midpoint or heun."""
    guidance: float = 1.0
    """How strongly to follow the labels. 1 is as trained."""
    seed: int = 0
    """Clip i depends on the seed and on i."""
    with_: list[str] = field(default_factory=list)
    """COLUMN=VALUE, or COLUMN=FIRST:LAST:N for a sweep. Other labels are drawn as in the training data."""
    from_: Path | None = None
    """A clip to complete."""
    keep: str | None = None
    """Its frames to show: first (the default), first:N, every:N or I,J,K."""
    no_copies: bool = False
    """Replace clips that look like copies of training clips. MODEL must be a run."""
    compile: bool = False
    """Use torch.compile, and CUDA graphs on a GPU. It pays only for many clips."""
    format: str = "mp4"
    """mp4, webm, avi, mkv, gif or npy."""
    device: str = "auto"
    """cpu, cuda, cuda:1, mps. By default the best there is."""
