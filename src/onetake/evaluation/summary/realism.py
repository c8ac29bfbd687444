"""Realism and diversity in words. The worst measure decides each."""

from collections.abc import Iterator

from onetake.evaluation.distances import NEIGHBOURS
from onetake.evaluation.intervals import proportion
from onetake.evaluation.results import Evaluation
from onetake.evaluation.summary.finding import Finding, Gravity, interval, listed
from onetake.evaluation.summary.verdicts import Verdict, realism_verdicts

ENOUGH_TO_COVER = 20  # among fewer real clips, anything lies within some neighbourhood
LEAST_SHARE = 0.8  # of the real clips' spread, and of their coverage
WEIGHT_FREE = ("texture", "motion")
SPOKEN = {
    "independent": "appearance to an independent network",
    "seam": "block seams",
    "travel": "the amount of movement",
}
SENTENCES = {
    Verdict.CLEARLY_DIFFERENT: (Gravity.FAILURE, "Generated clips clearly differ from real ones in"),
    Verdict.DIFFERENT: (Gravity.WEAKNESS, "Generated clips differ measurably from real ones in"),
    Verdict.SEEMS_DIFFERENT: (Gravity.WEAKNESS, "Generated clips seem to differ from real ones in"),
    Verdict.UNDECIDED: (
        Gravity.DOUBT,
        "It takes more clips to tell whether generated ones match real ones in",
    ),
    Verdict.ALIKE: (Gravity.GOOD, "Generated clips could not be told from real ones in"),
}


def findings(found: Evaluation) -> Iterator[Finding]:
    if found.realism:
        yield from _realism(found)
        yield _spread(found)
        if found.real_clips >= ENOUGH_TO_COVER:
            yield _coverage(found)


def _realism(found: Evaluation) -> Iterator[Finding]:
    verdicts = realism_verdicts(found)
    worst = min(verdicts.values())
    for verdict, (gravity, opening) in SENTENCES.items():
        # Measures that found nothing are no comfort beside one that found a difference.
        measures = [_figures(found, name) for name, each in verdicts.items() if each == verdict]
        if measures and (verdict == worst or verdict < Verdict.UNDECIDED):
            yield gravity, f"{opening} {listed(measures)}."
    clear = [kind for kind in found.realism if verdicts.get(kind) == Verdict.CLEARLY_DIFFERENT]
    if blamed := [SPOKEN.get(kind, kind) for kind in clear if _is_the_tokenizers(found, kind)]:
        yield Gravity.WEAKNESS, f"The tokenizer alone causes over half of the gap in {listed(blamed)}."
    if set(found.realism) <= {*WEIGHT_FREE, *found.trained_against}:
        yield (
            Gravity.DOUBT,
            "No independent network judged realism, so a fault in appearance could be missed.",
        )


def _figures(found: Evaluation, name: str) -> str:
    if name in found.ratios:
        made = found.ratios[name]["generated"]
        figures = f"{made.value:.2f} times the real value, interval {interval(made)}"
    else:
        sets = found.realism[name]
        made = sets["generated"].kernel
        beside = f"; real clips {sets['real'].kernel.value:z.2f}" if "real" in sets else ""
        figures = f"kernel distance {made.value:z.2f}, interval {interval(made)}{beside}"
    return f"{SPOKEN.get(name, name)} ({figures})"


def _is_the_tokenizers(found: Evaluation, kind: str) -> bool:
    sets = found.realism[kind]
    floor = max(sets["real"].kernel.value, 0) if "real" in sets else 0
    gap = sets["generated"].kernel.value - floor
    return "reconstructed" in sets and sets["reconstructed"].kernel.low - floor > gap / 2


def _spread(found: Evaluation) -> Finding:
    made = {kind: sets["generated"] for kind, sets in found.realism.items()}
    kind = min(made, key=lambda kind: made[kind].spread)
    if made[kind].spread < LEAST_SHARE:
        gravity, verdict = Gravity.FAILURE, "Generated clips vary too little"
    elif all(each.spread_interval and each.spread_interval.low >= LEAST_SHARE for each in made.values()):
        gravity, verdict = Gravity.GOOD, "Generated clips have not collapsed to a few"
    else:
        gravity, verdict = Gravity.DOUBT, "It takes more clips to tell whether generated ones vary enough"
    figures = f"where they vary least, they have {made[kind].spread:.0%} of the real spread"
    return gravity, f"{verdict}: in {SPOKEN.get(kind, kind)}, {figures}."


def _coverage(found: Evaluation) -> Finding:
    # Even real clips cover only so much: a ball holds none of N others with about this chance.
    reachable = 1 - (found.real_clips / (found.real_clips + found.generated_clips)) ** NEIGHBOURS
    made = {kind: sets["generated"].coverage for kind, sets in found.realism.items()}
    expected = {
        kind: min(sets["real"].coverage, reachable) if "real" in sets else reachable
        for kind, sets in found.realism.items()
    }
    shares = {kind: proportion(round(made[kind] * found.real_clips), found.real_clips) for kind in made}
    short = [kind for kind in made if shares[kind].high < LEAST_SHARE * expected[kind]]
    kind = min(short or made, key=made.__getitem__)
    if short:
        gravity, verdict = Gravity.FAILURE, "Generated clips miss much of the real variety: they cover"
    else:
        is_enough = all(shares[kind].low >= LEAST_SHARE * expected[kind] for kind in made)
        gravity, verdict = Gravity.GOOD if is_enough else Gravity.DOUBT, "At worst, generated clips cover"
    figures = f"{made[kind]:.0%} of the real clips, in {SPOKEN.get(kind, kind)}"
    return gravity, f"{verdict} {figures}, where other real clips would cover {expected[kind]:.0%}."
