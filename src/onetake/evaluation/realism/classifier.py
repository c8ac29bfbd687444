"""How often a simple classifier tells generated clips from real ones: a classifier two-sample test.

It learns from a few examples, as a reader would. With many it would be right every time about every
generator, and could rank none.
"""

from itertools import compress

import numpy as np
from sklearn.linear_model import RidgeClassifier

from onetake.data.randomness import rng_at
from onetake.evaluation.intervals import Bootstrap, Estimate, PerClip, units_of
from onetake.evaluation.realism.distances import Points

EXAMPLES, FEWEST_EXAMPLES, DRAWS = 16, 3, 40  # examples of each kind
PENALTY = 0.1  # for each feature


def classify(made: Points, real: Points, known_real: Points, seed: int) -> PerClip | None:
    """How often each clip of `made` and `real` is called rightly, over many draws of the examples.

    Real examples come from `known_real`. No clip is asked of a classifier that saw its patient in `made`.
    """
    count = min(EXAMPLES, len(known_real.rows), len(made.rows) // 2)
    if count < FEWEST_EXAMPLES or len(real.rows) < 2:
        return None
    spread = known_real.rows.std(0)
    scale = spread + spread.mean() / 4 + 1e-6  # a feature that hardly varies must not decide alone
    asked, known = np.vstack([made.rows, real.rows]) / scale, known_real.rows / scale
    is_made, unit = np.arange(len(asked)) < len(made.rows), units_of(made.patients)
    hits = np.full((DRAWS, len(asked)), np.nan)
    for draw in range(DRAWS):
        rng = rng_at(seed, "classifier", draw)
        shown = np.argsort(rng.permutation(unit.max() + 1)[unit], kind="stable")[:count]
        examples = np.vstack([asked[shown], known[rng.permutation(len(known))[:count]]])
        classifier = RidgeClassifier(PENALTY * len(scale)).fit(examples, np.arange(2 * count) < count)
        hits[draw] = classifier.predict(asked) == is_made
        hits[draw, np.flatnonzero(np.isin(unit, unit[shown]))] = np.nan
    shares = np.ma.masked_invalid(hits).mean(0).filled(np.nan)
    return PerClip([*made.patients, *real.patients], {"hits": shares, "is_made": is_made})


def told_apart(found: PerClip, seed: int) -> Estimate | None:
    """The balanced accuracy. 50% is guessing."""
    hits, is_made = found.columns["hits"], found.columns["is_made"]
    made, real = (
        Bootstrap(list(compress(found.patients, side)), seed, name)
        for name, side in (("made", is_made), ("real", ~is_made))
    )
    accuracy = (made.mean(hits[is_made]) + real.mean(hits[~is_made])) / 2
    return made.share(accuracy, round(4 * is_made.sum() * (~is_made).mean()), real)
