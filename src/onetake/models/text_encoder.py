"""A frozen text encoder from the Hub, which turns a sentence into a vector for each token."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from torch import Tensor

from onetake.errors import ModelError
from onetake.models.weights import weights_digest
from onetake.system.hub import cached_first, loading_transformers

BATCH, MOST_TOKENS, COMMON_TOKENS = 64, 256, 6000


class TextEncoder:
    """It stays on the CPU in fp32, so that a text has the same vector wherever the generator runs."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        from transformers import AutoModel  # takes seconds to import

        if Path(name).expanduser().exists():
            raise ModelError(
                f"The text encoder '{name}' is a folder here, which a model cannot pin. Give its Hub id as "
                "text.encoder, and work where no folder has that name."
            )
        with loading_transformers(f"the text encoder '{name}'"):
            # The Hub's cache keeps a file in a folder that is named after its commit.
            config = cached_first(partial(hf_hub_download, name, "config.json", revision=revision))
            self.revision = Path(config).parent.name
            pinned = {"revision": self.revision, "trust_remote_code": False}
            network = cached_first(partial(AutoModel.from_pretrained, name, dtype=torch.float32, **pinned))
            known = network.config.get_text_config().vocab_size
            self.words = cached_first(partial(_tokenizer, name, known, **pinned))
        if network.config.is_encoder_decoder:  # such as T5
            network = network.get_encoder()
        self.name, self.network = name, getattr(network, "text_model", network).eval()  # such as CLIP's
        self.words.pad_token = self.words.pad_token or self.words.eos_token
        self.digest = weights_digest(
            # A pooler that the files lack is random, and is never used.
            {key: value for key, value in self.network.state_dict().items() if not key.startswith("pooler.")}
        )

    def common_words(self) -> list[str]:
        """From the start of the vocabulary, which lists the commonest first."""
        pieces = self.words.batch_decode([[index] for index in range(min(len(self.words), COMMON_TOKENS))])
        return [word for word in map(str.strip, pieces) if word.isalpha() and len(word) > 1]

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Iterator[Tensor]:
        """Each text's tokens, (L, D)."""
        most = min(self.words.model_max_length, MOST_TOKENS)
        for start in range(0, len(texts), BATCH):
            some = list(texts[start : start + BATCH])
            tokens = self.words(some, padding=True, truncation=True, max_length=most, return_tensors="pt")
            states = self.network(input_ids=tokens.input_ids, attention_mask=tokens.attention_mask)[0]
            yield from (row[kept] for row, kept in zip(states, tokens.attention_mask.bool(), strict=True))


def mean_vector(tokens: Tensor) -> Tensor:
    return F.normalize(tokens.mean(0), dim=0)


def _tokenizer(name: str, known: int, **options: Any) -> Any:
    """Without its files, transformers makes up a tokenizer with a few of the `known` tokens, and no word."""
    from transformers import AutoTokenizer

    words = AutoTokenizer.from_pretrained(name, **options)
    if len(words) < known / 2:
        raise FileNotFoundError("its vocabulary is missing")
    return words
