"""The options of the verbs that use a model. No torch is imported."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(kw_only=True)
class ImportOptions:
    tokenizer: str | None = None
    """The VAE of a model that was imported or trained on latents: a folder or a Hub id."""
    latent_stats: Path | None = None
    """EchoLVFM's scaling .pt, for an imported model."""
    checkpoint: str | None = None
    """best, last or a step, to use other weights of a run than its published ones."""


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
    """How strongly to follow the labels and the prompt. 1 is as trained."""
    seed: int = 0
    """Clip i depends on the seed and on i."""
    with_: list[str] = field(default_factory=list)
    """COLUMN=VALUE, or COLUMN=FIRST:LAST:N for a sweep. Other labels are drawn as in the training data."""
    prompt: str | None = None
    """What the clips should show, for a model that was trained with captions."""
    balance: list[str] = field(default_factory=list)
    """A column whose values each get equally many independent clips. Repeat it for several."""
    from_: Path | None = None
    """A clip to complete, or with --region or --strength to edit. Of a folder, every clip is edited."""
    keep: str | None = None
    """Its frames to show: first (the default), first:N, every:N or I,J,K."""
    region: str | None = None
    """The part of it to draw anew: x,y,width,height or a mask file. The rest is kept exactly, at its size."""
    strength: float | None = None
    """How much an edit changes, from 0 (nothing) to 1 (all). Try 0.5. With --region it is 1 by default."""
    labels: Path | None = None
    """The label table of a --from folder, as for train."""
    masks: str | None = None
    """Where the masks of a --from folder are, as for train."""
    keep_text: bool = False
    """Leave burned-in text in the --from clip. By default it is blanked, unless training kept it."""
    crop: Literal["none"] | None = None
    """none takes the --from clip as it is, without the crop that the model was trained with."""
    loop: bool = False
    """Make each clip's end run into its start."""
    mask: Path | None = None
    """A file of class masks that the clips must fit. Its blank frames are left to the model."""
    no_copies: bool = False
    """Replace clips that look like copies of training clips. MODEL must be a run."""
    publish: list[str] = field(default_factory=list)
    """A column whose values are written as they are, though they may tell who a clip is of."""
    compile: bool = False
    """Use torch.compile, and CUDA graphs on a GPU. It pays only for many clips."""
    format: str = "mp4"
    """mp4, webm, avi, mkv, gif, npy, nii, dcm or tif."""
    device: str = "auto"
    """cpu, cuda, cuda:1, mps. By default the best there is."""
