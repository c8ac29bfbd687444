"""Realism and diversity: sets of clips beside real ones, on each kind of features."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np

from onetake.data.randomness import rng_at
from onetake.evaluation import features
from onetake.evaluation.distances import (
    density_and_coverage,
    frechet_distance,
    kernel_distance,
    spread,
    spread_ratio,
)
from onetake.evaluation.intervals import Estimate
from onetake.evaluation.network_features import NetworkFeatures
from onetake.evaluation.results import Likeness

Features = dict[str, np.ndarray]  # by kind, (clips, width)

BATCH = 16
FEWEST = 2  # clips in a set


def extract(clips: Iterable[np.ndarray], network: NetworkFeatures | None, batch: int = BATCH) -> Features:
    """Stills have no row under `motion`."""
    rows: dict[str, list[np.ndarray]] = defaultdict(list)
    remaining = iter(clips)
    while some := list(islice(remaining, batch)):
        for kind, found in (network(some) if network else {}).items():
            rows[kind].extend(found)
        rows["texture"].extend(map(features.texture, some))
        rows["motion"].extend(row for row in map(features.motion, some) if row is not None)
    return {kind: np.array(found, dtype=float) for kind, found in rows.items() if found}


def describe_kinds(network: NetworkFeatures) -> dict[str, str]:
    learned = {kind: each.description for kind, each in network.networks.items()}
    return learned | {"texture": features.TEXTURE, "motion": features.MOTION}


def compare(sets: Mapping[str, Features], real: Features, seed: int) -> dict[str, dict[str, Likeness]]:
    """By kind, then by set. Without a set named `real`, one half of the real clips meets the other."""
    found = {}
    for kind in _shared_kinds(sets["generated"], real):
        pairs = {name: (each.get(kind, ()), real[kind]) for name, each in sets.items()}
        pairs.setdefault("real", (real[kind][::2], real[kind][1::2]))
        found[kind] = {
            name: _likeness(np.asarray(made), reference, seed)
            for name, (made, reference) in pairs.items()
            if min(len(made), len(reference)) >= FEWEST
        }
    return found


def kernel_distances(made: Features, real: Features, seed: int) -> dict[str, Estimate]:
    return {
        kind: kernel_distance(*_in_real_spreads(made[kind], real[kind]), rng_at(seed, "bootstrap"))
        for kind in _shared_kinds(made, real)
    }


def _shared_kinds(made: Features, real: Features) -> list[str]:
    return [kind for kind in real if min(len(real[kind]), len(made.get(kind, ()))) >= FEWEST]


def _in_real_spreads(made: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    unit = spread(real) or 1.0
    return made / unit, real / unit


def _likeness(made: np.ndarray, real: np.ndarray, seed: int) -> Likeness:
    scaled = _in_real_spreads(made, real)
    density, coverage = density_and_coverage(*scaled)
    return Likeness(
        kernel=kernel_distance(*scaled, rng_at(seed, "bootstrap")),
        frechet=frechet_distance(made, real, rng_at(seed, "bootstrap")),
        density=density,
        coverage=coverage,
        spread=spread(scaled[0]),
        spread_interval=spread_ratio(made, real, rng_at(seed, "bootstrap")),
    )
