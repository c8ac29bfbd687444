"""The options of `inspect` and `train`, declared once for the command line and for Python, without torch."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from onetake.errors import ConfigError, known_names


@dataclass(kw_only=True)
class DataOptions:
    include: list[str] = field(default_factory=list)
    """Take only the files that fit this glob, whatever they look like. Repeat it for several."""
    exclude: list[str] = field(default_factory=list)
    """Leave out the files that fit this glob. Repeat it for several."""
    labels: list[Path] = field(default_factory=list)
    """A label table. Repeat it to join several. By default those that are found in DATA."""
    file_column: str | None = None
    """The column that names the clips, if its cells do not tell."""
    from_path: str | None = None
    """Take columns from the paths, as in 'patient_{patient}_{site}'."""
    group: str | None = None
    """A column, such as the patient, whose clips stay on one side of the split."""
    unknown: list[str] = field(default_factory=list)
    """A code for a missing label, such as -1 or 999, or ef=999 for one column. Repeat it for several."""
    caption: str | None = None
    """A column of free text, for --prompt. By default the .txt files beside the clips, if there are any."""
    masks: str | None = None
    """The name of each clip's mask, as in '{stem}_gt'; a table of outlines; or '*' for DICOM SEG files."""
    crop: str | None = None
    """X,Y,W,H of the part to keep, or auto for each file's scan. With --init it is inherited, unless none."""
    keep_text: bool | None = None
    """Leave burned-in text in the frames. By default it is found and blanked."""

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        for name in keywords:
            if name not in known:
                raise ConfigError(f"There is no option '{name}'. {known_names(name, known)}")
        return cls(**keywords)


@dataclass(kw_only=True)
class TrainOptions(DataOptions):
    condition: list[str] = field(default_factory=list)
    """A column that steers the generator. Repeat it for several."""
    fold: str | None = None
    """K/N, such as 2/5: test on the Kth of N folds of patients. `evaluate` pools the runs of several."""
    size: int | None = None
    """Side of a square of the wanted area, in pixels. By default as large as the clips and budget bear."""
    frames: int | None = None
    """The longest window trained on."""
    fps: float | None = None
    """Resample clips to this rate. By default their median rate."""
    preset: str | None = None
    """tiny, cpu, small, base, large or echolvfm. By default picked from the hardware and the data."""
    tokenizer: str | None = None
    """A run, a diffusers VAE or a Hub id to use instead of training a tokenizer."""
    minutes: float | None = None
    """Budget for the whole command."""
    steps: int | None = None
    """Budget in updates."""
    tokenizer_steps: int | None = None
    """The tokenizer's updates."""
    checkpoint_every: int | None = None
    """Updates between checkpoints. By default there is one every two minutes."""
    init: str | None = None
    """A model to start from."""
    checkpoint: str | None = None
    """best, last or a step, to start from other weights of the --init run than its published ones."""
    seed: int | None = None
    """Fixes the initial weights and every draw."""
    device: str | None = None
    """cpu, cuda, cuda:1, mps. By default the best there is."""
    dry_run: bool = False
    """Show the split, the clips, and the time, memory and disk that the run needs. It trains nothing."""
    config: Path | None = None
    """A YAML file of settings, or EchoLVFM's saved Hydra config."""
    set: list[str] = field(default_factory=list)
    """KEY=VALUE for any setting, such as flow.type=linear. Repeat it for several."""
