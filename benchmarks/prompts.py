"""How often a phantom run with captions gives the size and contraction that a prompt asks for.

    python benchmarks/masks.py write phantom
    onetake train phantom --out runs/text --caption caption --minutes 10 --set masks.time_share=0
    python benchmarks/prompts.py runs/text

Each has three grades, which adjoin, so chance gets both right in one clip of nine.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from harness import print_table

import onetake
from onetake.data.phantom import EF_RANGE, draw_with_masks, measure
from onetake.data.phantom_captions import grades

# No training caption has one of these sentences, or one of the new words.
SENTENCES = (
    "please show a heart that is {size}, whose contraction is {contraction}",
    "{contraction} systolic function; the chamber is {size}",
    "findings: {size} cavity and {contraction} pumping action",
    "a cine loop of one {size} ventricle. Its squeeze seems {contraction}",
)
WORDS = {
    "new sentences": (
        (("small", "undersized"), ("medium-sized", "normal-sized"), ("large", "dilated")),
        (("weak", "poor"), ("moderate", "fair"), ("strong", "vigorous")),
    ),
    "new sentences and new words": (
        (("tiny", "miniature"), ("of intermediate size", "regular-sized"), ("huge", "massive")),
        (("feeble", "impaired"), ("middling", "acceptable"), ("powerful", "energetic")),
    ),
}


def measured(clips: list[np.ndarray]) -> np.ndarray:
    return np.array([(each.area, each.ef) for each in map(measure, clips)])


def hits(clips: list[np.ndarray], asked: list[tuple[int, int]], bias: np.ndarray) -> list[str]:
    found = np.array([grades(*each) for each in measured(clips) - bias])
    right, opposite = found == asked, (np.abs(found - asked) == 2).any(1)
    return [f"{share:.0%}" for share in (*right.mean(0), right.all(1).mean(), opposite.mean())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--guidance", type=float, nargs="+", default=[1, 4])
    parser.add_argument("--count", type=int, default=8, help="clips for each of a row's 72 prompts")
    options = parser.parse_args()
    pipe, rng = onetake.load(options.run, device="cpu"), np.random.default_rng(2**32)
    efs = rng.uniform(*EF_RANGE, 144)
    real, masks = map(
        list, zip(*(draw_with_masks(rng, ef, pipe.spec.window, rng.random()) for ef in efs), strict=True)
    )
    true = np.column_stack([np.sum(np.equal(masks, 1), (2, 3)).max(1), efs])
    bias = (measured(real) - true).mean(0)  # the judge draws the chamber's edge inside the mask's
    rows = [["real clips: the judge's ceiling", "", *hits(real, [grades(*each) for each in true], bias)]]
    for (wording, (sizes, contractions)), guidance in product(WORDS.items(), options.guidance):
        clips, asked = [], []
        for seed, (size, contraction, sentence, word) in enumerate(
            product(range(3), range(3), SENTENCES, (0, 1))
        ):
            prompt = sentence.format(size=sizes[size][word], contraction=contractions[contraction][word])
            clips += list(pipe(options.count, prompt=prompt, guidance=guidance, seed=seed).frames)
            asked += [(size, contraction)] * options.count
        rows.append([wording, f"{guidance:g}", *hits(clips, asked, bias)])
    print_table(["wording", "guidance", "size", "contraction", "both", "an opposite grade"], rows)


if __name__ == "__main__":
    main()
