"""Realism and variety in words. A wide interval is never taken for a good result."""

from collections.abc import Iterator
from statistics import NormalDist

from onetake.evaluation.report.findings import Finding, Gravity, in_words
from onetake.evaluation.results import Evaluation

CHANCE, NEAR_CHANCE, EASILY = 0.5, 0.65, 0.75  # of the classifier's accuracy
TOKENIZERS_SHARE = 2 / 3  # of the classifier's sensitivity index d', from which the tokenizer is the limit
LEAST_SPREAD, TOLERANCE = 0.8, 1.25  # as multiples of the real value
VIEWS = {"frame": "one frame", "motion": "their motion"}
ARTIFACTS = {
    "seam": "Generated clips show seams: the worst has",
    "stutter": "Generated clips stutter: their worst step in time has",
    "flicker": "Generated clips flicker too much or too little, with",
    "travel": "Generated clips move too much or too little, with",
}


def findings(found: Evaluation) -> list[Finding]:
    """The first one leads, and is as grave as the gravest."""
    others = sorted([*_spread(found), *_artifacts(found), *_distances(found)])
    gravity, sentence = _classifier(found)
    if others and others[0].gravity < gravity:
        gravity, sentence = others[0].gravity, f"{others.pop(0).sentence} {sentence}"
    return [Finding(gravity, sentence), *others]


def limiting_network(found: Evaluation) -> str | None:
    """The tokenizer, if its reconstructions of real clips are told nearly as often as generated clips."""
    worst = max(found.told.values(), key=lambda sets: sets["generated"].value, default=None)
    if not worst or "reconstructed" not in worst or worst["generated"].low <= CHANCE:
        return None
    # Accuracy saturates: clips that are told 99% of the time lie twice as far off as those at 88%.
    alone, whole = (
        NormalDist().inv_cdf(min(max(worst[each].value, CHANCE), 0.995))
        for each in ("reconstructed", "generated")
    )
    return "tokenizer" if alone >= TOKENIZERS_SHARE * whole else "generator"


def _classifier(found: Evaluation) -> Finding:
    if not found.told:
        return Finding(Gravity.DOUBT, "How often generated clips are told from real ones was not measured.")
    made = {view: sets["generated"] for view, sets in found.told.items()}
    worst = max(made.values(), key=lambda each: each.low)
    if worst.low > CHANCE:
        gravity = Gravity.FAILURE if worst.value >= EASILY else Gravity.WEAKNESS
        verdict = "Generated clips can be told from real ones"
    elif max(each.high for each in made.values()) > NEAR_CHANCE or not found.has_fair_network:
        gravity, verdict = Gravity.DOUBT, "Whether generated clips can be told from real ones is not settled"
    else:
        gravity, verdict = Gravity.GOOD, "Generated clips could not be told from real ones"
    figures = in_words(f"{each.text('.0%')} by {VIEWS[view]}" for view, each in made.items())
    sentence = f"{verdict}: a simple classifier is right {figures}, where guessing gives 50%."
    if network := limiting_network(found):
        alone = max(found.told.values(), key=lambda sets: sets["generated"].value)["reconstructed"].value
        sentence += f" The {network} is the limit: reconstructed clips give {alone:.0%}."
    return Finding(gravity, sentence)


def _distances(found: Evaluation) -> Iterator[Finding]:
    apart = [
        f"{kind} at {sets['generated'].kernel.text()}"
        for kind, sets in found.realism.items()
        if sets["generated"].kernel.low > max(sets["real"].kernel.high if "real" in sets else 0, 0)
    ]
    if apart:
        yield Finding(Gravity.WEAKNESS, f"The kernel distance shows a difference in {in_words(apart)}.")


def _artifacts(found: Evaluation) -> Iterator[Finding]:
    """Anything from the held-out clips' value, 1, to the training clips' is as it should be."""
    for name, sets in found.ratios.items():
        made, (least, most) = sets["generated"], sorted((1, sets["real"].value if "real" in sets else 1))
        is_low = name in ("flicker", "travel") and made.high < least and made.value < least / TOLERANCE
        if is_low or (made.low > most and made.value > most * TOLERANCE):
            yield Finding(Gravity.WEAKNESS, f"{ARTIFACTS[name]} {made.text()} times the real value.")


def _spread(found: Evaluation) -> Iterator[Finding]:
    spreads = [
        (each.high, kind, each)
        for kind, x in found.realism.items()
        if (each := x["generated"].spread_interval)
    ]
    if spreads and min(spreads)[0] < LEAST_SPREAD:
        _, kind, least = min(spreads)
        yield Finding(
            Gravity.FAILURE,
            f"Generated clips vary too little: in {kind}, {least.text('.0%')} of the real spread.",
        )
