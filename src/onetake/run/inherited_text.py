"""Weights that have learned a name draw it again, however clean the new clips are."""

from collections.abc import Iterator, Sequence

import numpy as np

from onetake.data.batches import spread_evenly
from onetake.data.windows import WindowedClip
from onetake.errors import ModelError
from onetake.media import find_text
from onetake.models.pixels import from_pictures, to_pictures
from onetake.run.opening import Run

_SAMPLES, _RECONSTRUCTIONS, _FRAMES = 8, 3, 5


def refuse_inherited_text(run: Run, clips: Sequence[WindowedClip]) -> None:
    """Before a run first trains, look at what its initial model and its given tokenizer draw."""
    config = run.config
    if not config.data.blanks_text or run.record.spec:
        return
    if (source := config.tokenizer.source or config.init) and any(
        map(find_text, _reconstructions(run, clips))
    ):
        raise _refusal(f"The tokenizer of {source}")
    if config.init and any(map(find_text, _samples(run))):
        raise _refusal(config.init)


def _refusal(culprit: str) -> ModelError:
    return ModelError(
        f"{culprit} draws text that it learned from its own clips, and this run would draw it too. "
        "Train without it, or give --keep-text if that text is harmless."
    )


def _reconstructions(run: Run, clips: Sequence[WindowedClip]) -> Iterator[np.ndarray]:
    """Of clips that show no text, so any that comes back is the tokenizer's own."""
    if (tokenizer := run.tokenizer) is None:
        return
    for clip in spread_evenly(clips, _RECONSTRUCTIONS):
        frames = run.frames.read(clip, 0, _FRAMES).movedim(0, -1).numpy()
        if not find_text(frames):
            latents = tokenizer.encode(from_pictures(frames[None]).to(tokenizer.device))
            yield to_pictures(tokenizer.decode(latents, len(frames), clip.size))[0]


def _samples(run: Run) -> Iterator[np.ndarray]:
    pipe = run.initial()
    if pipe and pipe.spec.burned_in_text != "blanked" and pipe.tokenizer and pipe.spec.decodable:
        frames = pipe(count=_SAMPLES, frames=min(_FRAMES, pipe.spec.window), seed=0).frames
        assert frames is not None
        yield from frames
