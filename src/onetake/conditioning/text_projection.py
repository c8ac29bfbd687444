"""Learn from the training clips what a text says about a clip.

Most of an encoder's output is wording, and a small generator would spend its budget on finding the rest.
So a ridge regression first finds the few measures of a clip that its caption predicts, such as a size or
the strength of a beat. A few attention heads then learn to read them from the text's tokens. Unlike a mean
over the tokens, they pass over the words that say nothing, so a new sentence reads as a known one does.
Each head saturates, so that the words of one grade read alike, though their vectors differ.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from onetake.config.schema import Settings, Share
from onetake.models.resampling import cell_means
from onetake.models.text_encoder import mean_vector

MEASURES, OTHERS = 8, 40  # the most numbers of each kind
OTHERS_SCALE = 0.2
SIDE, LEVELS = 8, 8
MOST_PATTERNS, CLIPS_PER_PATTERN = 12, 24  # of each part of the summaries
RIDGES = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1)  # as shares of the largest squared singular value
LEAST_EXPLAINED = 0.25  # of a measure's variance. One that captions tell less of would only invite copying
HEADS, STEPS, BATCH, LR, BLANKS = 8, 800, 128, 0.1, 32
DECAY, TOKEN_NOISE, FOCUS = 3e-6, 0.08, 0.3  # FOCUS weighs a penalty that keeps each head on one word
GAIN = 2  # on a head's value while it learns, so that it soon saturates
MOST_FILLERS = 12
HELD_OUT, FEWEST_TO_HOLD_OUT = 5, 50  # every fifth caption says when the heads should stop learning


class Affine(Settings):
    """weight @ x + bias. It may have no rows."""

    weight: list[list[float]]
    bias: list[float]

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor) -> Self:
        return cls(weight=weight.double().round(decimals=5).tolist(), bias=bias.tolist())

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, x.new_tensor(self.weight).view(-1, x.shape[-1]), x.new_tensor(self.bias))


class TextProjection(Settings):
    """It holds no caption, and no caption's vector."""

    measures: Affine
    """Of a clip's flattened `summary`. Each has variance 1."""
    heads: Affine
    """Of a token at unit length: each head's score, then each head's value."""
    saturates: bool = False
    """Whether a head's pooled value goes through tanh."""
    expected: Affine
    """Of the heads: the measures of a clip with that text."""
    unexplained: list[Share]
    """The variance of each measure about that."""
    others: Affine
    """Of the tokens' mean: its principal components, for whatever a summary cannot show."""

    @property
    def is_whole(self) -> bool:
        count, maps = len(self.unexplained), (self.measures, self.heads, self.expected, self.others)
        rows = (count, 2 * HEADS, count, min(len(self.others.bias), OTHERS))
        widths = [{len(row) for row in each.weight} for each in maps]
        return (
            all(len(each.weight) == len(each.bias) == n for each, n in zip(maps, rows, strict=True))
            and count <= MEASURES
            and len(widths[0]) <= 1
            and len(widths[1] | widths[3]) == 1
            and widths[2] <= {HEADS}
        )

    def of_text(self, tokens: Tensor) -> Tensor:
        """Tokens (L, D) to (MEASURES + OTHERS,)."""
        scores, values = self.heads(F.normalize(tokens, dim=1)).chunk(2, dim=1)
        pooled = (scores.softmax(0) * values).sum(0)
        return self._joined(self.expected(pooled.tanh() if self.saturates else pooled), mean_vector(tokens))

    def of_clips(self, summaries: Tensor, vectors: Tensor) -> Tensor:
        """The same for training clips, with each caption's `mean_vector`. A clip tells its own measures."""
        return self._joined(self.measures(summaries.flatten(1)), vectors)

    def drawn(self, numbers: Tensor, normal: Tensor, guidance: float) -> Tensor:
        """(B, numbers) for `of_text`'s numbers, from unit normal ones (B, MEASURES).

        With p(y) = N(0, 1) and p(y | text) = N(m, s), classifier-free guidance of weight W has the variance
        s / (W + (1 - W) s). It would also push m outwards, beyond the training clips, which is left out.
        """
        count, variance = len(self.unexplained), numbers.new_tensor(self.unexplained)
        spread = (variance / (guidance + (1 - guidance) * variance)).sqrt()
        return numbers + F.pad(spread * normal[:, :count], (0, len(numbers) - count))

    def _joined(self, measures: Tensor, vectors: Tensor) -> Tensor:
        parts = ((measures, MEASURES), (self.others(vectors), OTHERS))
        return torch.cat([F.pad(numbers, (0, most - numbers.shape[-1])) for numbers, most in parts], dim=-1)


def summary(window: Tensor) -> Tensor:
    """(C, T, H, W) in [-1, 1] to (3, numbers): a histogram, the mean picture, and its spread over time.

    The histogram is the share of a frame below each level, with its mean and its extremes over time. It
    shows how large a thing is and how much that changes, wherever the thing lies.
    """
    small = cell_means(window, 4 * SIDE)
    levels = torch.linspace(-1, 1, 2 * LEVELS + 1)[1::2, None, None, None]
    below = torch.sigmoid((levels - small.flatten(2)) * 2 * LEVELS).mean(3)
    histogram = torch.stack([below.mean(2), below.amax(2), below.amin(2)]).flatten()
    pictures = (cell_means(each, SIDE).flatten() for each in (small.mean(1), small.std(1, correction=0)))
    return pad_sequence([histogram, *pictures], batch_first=True)


def with_fillers(caption: str, fillers: Sequence[str], rng: np.random.Generator) -> str:
    """Random words between its own, since a word's vector depends on the sentence around it.

    The fillers come by falling frequency, and are drawn by Zipf's law.
    """
    words = caption.split()
    for _ in range(rng.integers(MOST_FILLERS + 1) if fillers else 0):
        words.insert(rng.integers(len(words) + 1), fillers[int(len(fillers) ** rng.random()) - 1])
    return " ".join(words)


def fit_projection(
    tokens: Sequence[Tensor], summaries: Tensor, reworded: Sequence[Sequence[Tensor]] = ()
) -> TextProjection:
    """From each training caption's tokens (L, D), and its clip's summary. On the host.

    Each of `reworded` is like `tokens`, for another wording of the captions.
    """
    vectors, summaries = (
        torch.stack([mean_vector(each.float()) for each in tokens]).double(),
        summaries.double(),
    )
    u, singular, vh = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    rank = int((singular > 1e-4).sum())
    u, singular, vh = u[:, :rank], singular[:rank], vh[:rank]
    others = (OTHERS_SCALE * len(u) ** 0.5 * vh / (singular * singular[:1]).sqrt()[:, None])[:OTHERS]

    centred, most = summaries - summaries.mean(0), min(MOST_PATTERNS, max(1, len(u) // CLIPS_PER_PATTERN))
    patterns = torch.block_diag(*(_whitening(part, most) for part in centred.unbind(1)))
    centred = centred.flatten(1)
    patterns = patterns @ _whitening(centred @ patterns)
    weight = (patterns @ _predictable(u, singular, centred @ patterns)).T
    heads, expected, unexplained = _fit_heads([tokens, *reworded], (centred @ weight.T).float())
    return TextProjection(
        measures=Affine.of(weight, -weight @ summaries.mean(0).flatten()),
        heads=heads,
        saturates=True,
        expected=expected,
        unexplained=unexplained.tolist(),
        others=Affine.of(others, -others @ vectors.mean(0)),
    )


def _whitening(centred: Tensor, most: int | None = None) -> Tensor:
    """(F, up to `most`): gives the first principal components' scores, each with variance 1."""
    _, singular, vh = torch.linalg.svd(centred, full_matrices=False)
    is_kept = singular > 1e-4 * singular.norm().clamp(min=1)
    return (vh[is_kept].T / singular[is_kept])[:, :most] * len(centred) ** 0.5


def _predictable(u: Tensor, singular: Tensor, targets: Tensor) -> Tensor:
    """(targets, up to MEASURES): the directions that a ridge regression predicts best for a left-out clip."""
    count, fits = len(u), []
    if not (len(singular) and targets.numel()):
        return targets.new_zeros(targets.shape[1], 0)
    for ridge in RIDGES:
        kept = singular.square() / (singular.square() + ridge * singular[0] ** 2)
        leverage = (u.square() @ kept + 1 / count)[:, None]
        errors = (targets - (u * kept) @ (u.T @ targets)) / (1 - leverage)
        explained, directions = torch.linalg.eigh((targets.T @ targets - errors.T @ errors) / count)
        is_kept = explained >= LEAST_EXPLAINED
        fits.append((explained[is_kept].sum().item(), directions[:, is_kept].flip(1)[:, :MEASURES]))
    return max(fits, key=lambda fit: fit[0])[1]


@torch.enable_grad()
def _fit_heads(wordings: Sequence[Sequence[Tensor]], targets: Tensor) -> tuple[Affine, Affine, Tensor]:
    """The heads, the map from them to `targets` (N, measures), and its error's variance."""
    (clips, count), generator = targets.shape, torch.Generator().manual_seed(0)
    tokens = [F.normalize(each.float(), dim=1).half() for wording in wordings for each in wording]
    rows, targets = torch.arange(len(tokens)), targets.repeat(len(wordings), 1)
    centre = torch.stack([each.float().mean(0) for each in tokens]).mean(0)
    is_held = rows % clips % HELD_OUT == 0
    learned, held = (rows[~is_held], rows[is_held]) if clips >= FEWEST_TO_HOLD_OUT else (rows, rows)
    weight, bias = torch.zeros(2 * HEADS, len(centre)), torch.zeros(count)
    mixing = F.normalize(torch.randn(count, HEADS, generator=generator), dim=1)

    def read(some: Tensor, varied: bool) -> tuple[Tensor, Tensor]:
        """Each measure's squared error, and how widely the heads spread their attention."""
        padded = pad_sequence([tokens[row] for row in some], batch_first=True).float()
        heads, is_token = F.linear(padded - centre, weight), padded.any(2)
        if varied:  # with noise on the tokens, and any number of blank ones, as other wording would have
            blanks = torch.arange(BLANKS) < torch.randint(BLANKS, (len(some), 1), generator=generator)
            heads, is_token = F.pad(heads, (0, 0, 0, BLANKS)), torch.cat([is_token, blanks], dim=1)
            heads = heads + TOKEN_NOISE * weight.norm(dim=1) * torch.randn(heads.shape, generator=generator)
        scores, values = heads.chunk(2, dim=2)
        attention = scores.where(is_token[..., None], -torch.inf).softmax(1)
        errors = F.linear((GAIN * (attention * values).sum(1)).tanh(), mixing, bias) - targets[some]
        return errors.square().mean(0), 1 - attention.square().sum(1).mean()

    best = (torch.ones(count), weight.clone(), mixing.clone(), bias.clone())
    optimizer = torch.optim.Adam([each.requires_grad_() for each in (weight, mixing, bias)])
    for step in range(1, STEPS + 1 if count else 0):
        optimizer.param_groups[0]["lr"] = LR * (1 - step / STEPS)
        errors, spread = read(learned[torch.randperm(len(learned), generator=generator)[:BATCH]], True)
        optimizer.zero_grad()
        (errors.mean() + FOCUS * spread + DECAY * weight.square().sum()).backward()
        optimizer.step()
        if step % 20 == 0 and (errors := read(held, False)[0].detach()).sum() < best[0].sum():
            best = (errors, weight.detach().clone(), mixing.detach().clone(), bias.detach().clone())
    errors, weight, mixing, bias = best
    weight[HEADS:] *= GAIN
    return Affine.of(weight, -weight @ centre), Affine.of(mixing, bias), errors.clamp(max=1)
