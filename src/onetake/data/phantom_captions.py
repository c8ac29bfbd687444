"""Captions for the phantom: its chamber's size and contraction, each in three grades and many wordings."""

import re

import numpy as np

# Between the grades. Each takes about a third of the clips.
AREA_EDGES = (434, 488)  # pixels, at the chamber's largest
EF_EDGES = (38, 57)

_SIZES = (
    ("small", "little", "undersized", "compact", "smaller than usual", "shrunken"),
    ("medium-sized", "average-sized", "normal-sized", "mid-sized", "ordinary in size"),
    ("large", "big", "enlarged", "dilated", "larger than usual", "oversized"),
)
_CONTRACTIONS = (  # as an adjective and as an adverb
    (("weak", "weakly"), ("poor", "poorly"), ("faint", "faintly"), ("sluggish", "sluggishly")),
    (("moderate", "moderately"), ("fair", "fairly"), ("adequate", "adequately"), ("passable", "passably")),
    (("strong", "strongly"), ("vigorous", "vigorously"), ("forceful", "forcefully"), ("brisk", "briskly")),
)
_ORGANS = ("ventricle", "chamber", "heart", "left ventricle", "cavity")
_MOTIONS = (
    ("contraction", "contracts"),
    ("squeeze", "squeezes"),
    ("pumping", "pumps"),
    ("beat", "beats"),
    ("wall motion", "moves"),
)
_SENTENCES = (
    "a {size} {organ} with {adjective} {noun}",
    "a {size}, {adjective} {organ}",
    "the {organ} is {size} and {verb} {adverb}",
    "{adjective} {noun} of a {size} {organ}",
    "{size} {organ}, {adjective} {noun}",
    "ultrasound of a {size} {organ} that {verb} {adverb}",
    "this {organ} {verb} {adverb}, and it looks {size}",
    "the {noun} is {adjective}. The {organ} appears {size}",
    "an echo clip showing {adjective} {noun} in a {size} {organ}",
)


def grades(area: float, ef: float) -> tuple[int, int]:
    """Of size and of contraction, each 0, 1 or 2."""
    return int(np.digitize(area, AREA_EDGES)), int(np.digitize(ef, EF_EDGES))


def draw_caption(rng: np.random.Generator, area: float, ef: float) -> str:
    size, contraction = grades(area, ef)
    (adjective, adverb), (noun, verb) = rng.choice(_CONTRACTIONS[contraction]), rng.choice(_MOTIONS)
    words = {"size": rng.choice(_SIZES[size]), "organ": rng.choice(_ORGANS)}
    sentence = rng.choice(_SENTENCES).format(
        **words, adjective=adjective, adverb=adverb, noun=noun, verb=verb
    )
    return re.sub(r"\ba (?=[aeiou])", "an ", sentence)
