"""Text, as a few numbers that join the labels.

As in unCLIP (Ramesh et al. 2022), a training row is given measures of its own clip, and sampling draws them
for the prompt. Exact measures are learned far sooner than words, each of which covers a range.
"""

from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onetake.conditioning.condition import Condition, Example, Request, Values, low_digits
from onetake.conditioning.text_projection import MEASURES, OTHERS, TextProjection
from onetake.config.schema import Share
from onetake.data.randomness import normal
from onetake.errors import ModelError
from onetake.models.text_encoder import TextEncoder

BLUR = 0.2  # noise on a row's other numbers, so that a caption's wording does not single out its clip
LEAST_GUIDANCE = 20  # of the measures, times the one asked for. Less gives sizes that other words describe
FIRST_DIGITS = 8209  # where in the noise the draw of the measures starts to read


class Text(Condition):
    """Sampling is given the numbers of `encode`."""

    NAME: ClassVar[str] = "prompt"
    COLUMN: ClassVar[str] = "(text)"
    encoder: str
    revision: str
    digest: str
    """Of the encoder's weights."""
    share: Share
    """Of the training rows with a caption, those that were given it."""
    reading: TextProjection | None = None
    """None until a run has fitted it."""

    @property
    def label_columns(self) -> dict[str, int]:
        return {self.COLUMN: -(MEASURES + OTHERS)}

    def encode(self, prompt: str) -> Tensor:
        assert self.reading
        return self.reading.of_text(next(self.checked_encoder()([prompt])))

    def checked_encoder(self) -> TextEncoder:
        encoder = open_encoder(self.encoder, self.revision)
        if encoder.digest != self.digest:
            raise ModelError(
                f"The text encoder '{self.encoder}' has other weights than this model was trained with. "
                f"Delete it from the Hub's cache, so that revision {self.revision} is downloaded again."
            )
        return encoder

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        if example.clip.text is None or rng.random() >= self.share:
            return torch.full((MEASURES + OTHERS,), torch.nan)
        return example.clip.text + BLUR * F.pad(torch.from_numpy(normal(rng, OTHERS)), (MEASURES, 0))

    def of_request(self, request: Request, earlier: Values) -> Tensor:
        noise = request.noise
        if self.NAME not in request.given:
            return noise.new_full((len(noise), MEASURES + OTHERS), torch.nan)
        assert self.reading
        uniforms = low_digits(noise, FIRST_DIGITS, MEASURES).clamp(1e-3, 1 - 1e-3)
        numbers, guidance = request.given[self.NAME].to(noise.device), LEAST_GUIDANCE * request.guidance
        return self.reading.drawn(numbers, 2**0.5 * torch.erfinv(2 * uniforms - 1), guidance)

    def implies_labels(self, value: Tensor) -> bool:
        return not value[0].isnan()

    def dropped(self, values: Tensor) -> Tensor:
        return torch.full_like(values, torch.nan)


open_encoder = lru_cache(maxsize=1)(TextEncoder)
