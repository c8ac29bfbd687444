"""What a stage of training declares, and what the stages hand on to one another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from onetake.conditioning.masks import Masks
from onetake.conditioning.text import Text
from onetake.data.caches.latents import LatentClip
from onetake.data.windows import WindowedClip
from onetake.evaluation.report import Curve
from onetake.models.generators.gaussian import Gaussian
from onetake.models.generators.sketcher import Sketcher
from onetake.models.segmenter import Segmenter
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.run.setup.opening import Run
from onetake.training.checkpoints import positions


@dataclass
class Products:
    """Each stage reads what earlier ones left here, and adds its own."""

    clips: list[WindowedClip]  # none if the data is latents
    tokenizer: Tokenizer | None
    latents: list[LatentClip] = field(default_factory=list)
    spec: ModelSpec | None = None
    masks: Masks | None = None
    outlined: list[WindowedClip] = field(default_factory=list)  # the clips with a mask that shows something
    text: Text | None = None
    captions: dict[str, Tensor] = field(default_factory=dict)  # each one's vector
    segmenter: Segmenter | None = None
    gaussian: Gaussian | None = None
    sketcher: Sketcher | None = None
    pipe: VideoPipeline | None = None


@dataclass(frozen=True)
class Stage:
    name: str
    """It names the stage's checkpoints and metrics, and seeds its randomness, so it must never change."""
    run: Callable[[Run, Products], None]
    """Does what is left to do. After a stop, every stage is run again."""
    plan: Callable[[Run], str] | None = None
    """Its line in the plan that is printed at the start. An empty one is left out."""
    curves: Sequence[Curve] = ()
    summary: Callable[[Sequence[Mapping[str, Any]]], list[str]] | None = None
    """Sentences for the report, from its rows of metrics that have held-out figures."""
    most_clips: int = 0
    """For a dry run's forecast: the most clips that it reads before its first update."""


def seconds_of_later(run: Run, stages: Sequence[Stage], stage: Stage) -> float:
    """What the stages after this one have used in earlier commands."""
    reached, later = positions(run.folder / "checkpoints"), stages[stages.index(stage) + 1 :]
    return sum(reached[each.name].spent for each in later if each.name in reached)
