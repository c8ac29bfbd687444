"""Randomness as a function of position, so that resuming needs no saved generator."""

import hashlib

import numpy as np


def rng_at(*position: int | str) -> np.random.Generator:
    """A stream of its own for each position, such as (seed, "generator", step, row)."""
    digest = hashlib.blake2b(repr(position).encode(), digest_size=8).digest()
    return np.random.default_rng(int.from_bytes(digest) >> 1)


def normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)
