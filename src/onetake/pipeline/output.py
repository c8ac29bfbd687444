"""What calling a model returns."""

import base64
import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from torch import Tensor

from onetake.data.labels import Label, Labels
from onetake.media import write_video
from onetake.media.overlay import overlay

if TYPE_CHECKING:
    from onetake.pipeline.video_pipeline import VideoPipeline

MOST_SHOWN, SHOWN_WIDTH = 16, 192


@dataclass(frozen=True)
class Call:
    """What the card of saved clips must know of the call that made them."""

    pipe: "VideoPipeline"
    request: dict[str, Any]
    real: str  # what the clips have of a real one: none, all, frames, region (all but that), or edit
    has_given_masks: bool
    is_screened: bool


@dataclass(frozen=True)
class VideoOutput:
    frames: np.ndarray | None
    """uint8 (N, T, H, W, C). None if the model has no tokenizer."""
    latents: Tensor | None
    """(N, C, T, H, W), if the model has no tokenizer."""
    conditions: list[dict[str, Label]]
    """Each clip's labels, given or drawn."""
    fps: float | None
    indices: list[int] = field(default_factory=list)
    """Each clip's noise. With the seed and the labels, it makes that clip again."""
    masks: np.ndarray | None = None
    """uint8 (N, T, H, W) of class numbers. None if the model was trained without masks."""
    call: ClassVar[Call | None] = None  # no field, since a copy or a pickle must not hold the model
    write: ClassVar[Callable[..., list[Path]]]  # set by the layer that writes folders of samples

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "call"}

    def save(
        self, folder: str | Path, format: str = "mp4", *, publish: str | Sequence[str] = ()
    ) -> list[Path]:
        """Write the clips, their masks, `labels.csv` and a card into a new folder, as `sample` does."""
        return self.write(Path(folder).expanduser(), format, publish)

    def _repr_html_(self) -> str | None:
        """For a notebook: the first clips, playing above their labels."""
        if self.frames is None:
            return None
        shown = overlay(self.frames[:MOST_SHOWN], None if self.masks is None else self.masks[:MOST_SHOWN])
        figures = "".join(
            f'<figure style="margin:4px;width:{SHOWN_WIDTH}px"><video src="{video_uri(clip, self.fps)}" '
            f'width="{SHOWN_WIDTH}" autoplay loop muted playsinline></video>'
            f"<figcaption>{html.escape(describe_labels(labels))}</figcaption></figure>"
            for clip, labels in zip(shown, self.conditions, strict=False)
        )
        count = len(self.frames)
        more = f"<p>The first {MOST_SHOWN} of {count:,} clips.</p>" if count > MOST_SHOWN else ""
        return f'<div style="display:flex;flex-wrap:wrap">{figures}</div>{more}'


Make = Callable[..., VideoOutput]
"""make(conditions=..., indices=...)"""
Screen = Callable[[Make, Sequence[np.ndarray]], Make]
"""Wraps a `Make` so that it returns no copy of a training clip, nor of the frames given."""


def describe_label(label: Label) -> str:
    return "unknown" if label is None else label if isinstance(label, str) else f"{label:g}"


def describe_labels(labels: Labels) -> str:
    return ", ".join(f"{name}: {describe_label(label)}" for name, label in labels.items())


def video_uri(frames: np.ndarray, fps: float | None) -> str:
    with TemporaryDirectory() as folder:
        write_video(path := Path(folder, "clip.mp4"), frames, fps)
        return f"data:video/mp4;base64,{base64.b64encode(path.read_bytes()).decode()}"
