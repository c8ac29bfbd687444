"""The stage that finds the rest frame, by which a model learns to edit a label of the motion."""

import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.conditioning.patterns import SIDE, strongest_patterns
from onetake.conditioning.rest import RestFrame
from onetake.conditioning.text_reading import MEASURES
from onetake.data.batches import spread_evenly
from onetake.data.latent_cache import LatentClip
from onetake.pipeline import ModelSpec
from onetake.run.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.training.checkpoints import has_checkpoint
from onetake.training.label_reader import Regression, as_targets

FITTED_CLIPS = 384
LEAST_HIDDEN = 0.4  # of a label's variance: what the motion explains and the frame does not


def find_rest_frame(run: Run, products: Products) -> None:
    spec, share = products.spec, run.config.model.edit_share
    assert spec is not None
    can_learn = spec.phases and spec.observe.share and spec.observe.loss == "valid"
    if not (share and can_learn) or spec.observe.rest or has_checkpoint(run.folder, "generator"):
        return
    if not (pattern := run.devices.on_first(lambda: _inherited(run, spec) or _pattern(run, products, spec))):
        return
    observe = spec.observe.model_copy(update={"rest": RestFrame(pattern=pattern, share=share)})
    products.spec = run.record.spec = spec.model_copy(update={"observe": observe})
    run.save_record()
    say("A label or the text shows in the motion alone, so the generator also learns to edit that.")


def _inherited(run: Run, spec: ModelSpec) -> list[float] | None:
    initial = run.initial()
    rest = initial.spec.observe.rest if initial and initial.spec.latent_mean == spec.latent_mean else None
    return rest.pattern if rest else None


def _pattern(run: Run, products: Products, spec: ModelSpec) -> list[float] | None:
    """The strongest pattern of change, signed towards the end that hides most of a label, if one does."""
    if not (spec.labels.names or spec.text):
        return None
    moving = [clip for clip in products.latents if clip.split == "train" and clip.frames > 1]
    clips = spread_evenly(moving, FITTED_CLIPS)
    stills = [run.latents.window(clip, 0, clip.windows // 2)[1] for clip in clips]
    stills = [F.adaptive_avg_pool2d(each, SIDE) for each in stills]
    spec = spec.model_copy(update={"scene": spec.scene and spec.scene.pooled(SIDE)})
    windows, targets = list(map(spec.standardise, stills)), torch.stack([_targets(c, spec) for c in clips])

    def explained(pictures: list[Tensor]) -> Tensor:
        return Regression(torch.stack(pictures).flatten(1), targets).explained

    def hidden(pattern: list[float]) -> float:
        numbers = map(RestFrame(pattern=pattern, share=1).number, windows)
        frames = [spec.standardise(each[:, [n]]) for each, n in zip(stills, numbers, strict=True)]
        return float((by_motion - explained(frames)).max())

    by_motion, strongest = explained([each.std(1) for each in windows]), strongest_patterns(windows, 1)[0]
    most, pattern = max((hidden(each), each) for each in (strongest.tolist(), (-strongest).tolist()))
    return pattern if most >= LEAST_HIDDEN else None


def _targets(clip: LatentClip, spec: ModelSpec) -> Tensor:
    text = torch.full((MEASURES,), torch.nan) if clip.text is None else clip.text[:MEASURES]
    numbers = torch.cat([torch.tensor(spec.labels.encode(clip.labels)), text])
    return as_targets(numbers[None].float(), spec.labels.category_counts + [0] * MEASURES)[0]


REST = Stage("rest", find_rest_frame)
