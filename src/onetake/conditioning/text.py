"""Text: a frozen encoder's vector, projected to a few numbers that join the labels."""

from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from onetake.conditioning.condition import Condition, Example, Request, Values
from onetake.config.schema import Share
from onetake.errors import ModelError
from onetake.models.text_encoder import TextEncoder

BLUR = 0.2  # noise on a row's numbers, so that a caption's wording does not single out its clip


class Text(Condition):
    """Sampling is given the numbers of `encode`. It holds no caption, and no caption's vector."""

    NAME: ClassVar[str] = "prompt"
    COLUMN: ClassVar[str] = "(text)"
    encoder: str
    revision: str
    digest: str
    """Of the encoder's weights."""
    share: Share
    """Of the training rows with a caption, those that were given it."""
    projection: list[list[float]]
    offset: list[float]
    """numbers = projection @ vector + offset"""

    @property
    def label_columns(self) -> dict[str, int]:
        return {self.COLUMN: -len(self.offset)}

    def encode(self, prompt: str) -> Tensor:
        encoder = open_encoder(self.encoder, self.revision)
        self.check_encoder(encoder)
        return self.project(encoder([prompt]))[0]

    def check_encoder(self, encoder: TextEncoder) -> None:
        if encoder.digest != self.digest:
            raise ModelError(
                f"The text encoder '{self.encoder}' has other weights than this model was trained with. "
                f"Delete it from the Hub's cache, so that revision {self.revision} is downloaded again."
            )

    def project(self, vectors: Tensor) -> Tensor:
        return vectors @ torch.tensor(self.projection).T + torch.tensor(self.offset)

    def of_example(self, example: Example, earlier: Values, rng: np.random.Generator) -> Tensor:
        if example.clip.text is None or rng.random() >= self.share:
            return torch.full((len(self.offset),), torch.nan)
        return example.clip.text + BLUR * torch.from_numpy(rng.standard_normal(len(self.offset), np.float32))

    def of_request(self, request: Request, earlier: Values) -> Tensor:
        numbers = request.given.get(self.NAME, torch.full((len(self.offset),), torch.nan))
        return numbers.to(request.noise.device).expand(len(request.noise), -1)

    def tells_labels(self, value: Tensor) -> bool:
        return not value[0].isnan()

    def dropped(self, values: Tensor) -> Tensor:
        return torch.full_like(values, torch.nan)


open_encoder = lru_cache(maxsize=1)(TextEncoder)
