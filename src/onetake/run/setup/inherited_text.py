"""Refuse initial weights that draw burned-in text: they would go on drawing it after fine-tuning."""

import numpy as np
from torch import Tensor

from onetake.data.windows import WindowedClip
from onetake.errors import ModelError
from onetake.media import find_text
from onetake.models.pixels import to_pictures, to_unit_range
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline.gate import draws_text
from onetake.run.setup.opening import Run


def refuse_inherited_text(run: Run, clip: WindowedClip) -> None:
    """Before a run first trains, look at what its given tokenizer and its initial model draw."""
    config = run.config
    if not config.data.blanks_text or run.record.spec:
        return
    if run.tokenizer and find_text(_own_picture(run.tokenizer, run.frames.read(clip, 0, 1))):
        raise _refusal(f"The tokenizer of {config.tokenizer.source or config.init}")
    pipe = run.initial()
    is_suspect = pipe and pipe.spec.decodable and pipe.spec.burned_in_text != "blanked"
    if pipe and is_suspect and draws_text(pipe):
        raise _refusal(str(config.init))


def _own_picture(tokenizer: Tokenizer, frame: Tensor) -> np.ndarray:
    """Decoded from latents that are the same everywhere, so whatever it shows comes from the weights."""
    latents = tokenizer.encode(to_unit_range(frame[None].to(tokenizer.device)))
    return to_pictures(tokenizer.decode(latents.mean(dim=(3, 4), keepdim=True).expand_as(latents)))[0]


def _refusal(culprit: str) -> ModelError:
    return ModelError(
        f"{culprit} draws text that it learned from its own clips, and this run would draw it too. "
        "Train without it, or give --keep-text if that text is harmless."
    )
