"""From an estimate and its interval to a verdict. A wide interval is never taken for a good result."""

from enum import IntEnum

from onetake.evaluation.intervals import Estimate
from onetake.evaluation.results import Evaluation

FAR = 0.1  # kernel distance above that of real clips
TOLERANCE = 1.25  # of a ratio, either way


class Verdict(IntEnum):
    """The worst first."""

    CLEARLY_DIFFERENT = 0
    DIFFERENT = 1
    SEEMS_DIFFERENT = 2
    UNDECIDED = 3
    ALIKE = 4

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


def realism_verdicts(found: Evaluation) -> dict[str, Verdict]:
    """By measure. A network that the model was trained against can object, but cannot approve."""
    verdicts = {}
    for kind, sets in found.realism.items():
        verdict = of_distance(sets["generated"].kernel, sets["real"].kernel if "real" in sets else None)
        if verdict != Verdict.ALIKE or kind not in found.trained_against:
            verdicts[kind] = verdict
    for measure, ratios in found.ratios.items():
        verdicts[measure] = of_ratio(ratios["generated"], ratios.get("real"), one_sided=measure == "seam")
    return verdicts


def of_distance(made: Estimate, real: Estimate | None) -> Verdict:
    floor, ceiling = (max(real.value, 0), max(real.high, 0)) if real else (0, 0)
    is_wide = made.high - min(made.value, 0) > FAR  # an estimate below 0 is luck
    return _verdict(made.low > ceiling, made.value > floor + FAR, is_wide)


def of_ratio(made: Estimate, real: Estimate | None, *, one_sided: bool) -> Verdict:
    """Anything from the held-out clips' value, 1, to the training clips' is as it should be."""
    least, most = sorted((1, real.value if real else 1))
    is_apart, is_far, is_wide = made.low > most, made.value > most * TOLERANCE, made.high > TOLERANCE
    if not one_sided:
        is_apart |= made.high < least
        is_far |= made.value < least / TOLERANCE
        is_wide |= made.low < 1 / TOLERANCE
    return _verdict(is_apart, is_far, is_wide)


def _verdict(is_apart: bool, is_far: bool, is_wide: bool) -> Verdict:
    if is_apart:
        return Verdict.CLEARLY_DIFFERENT if is_far else Verdict.DIFFERENT
    if is_far:
        return Verdict.SEEMS_DIFFERENT
    return Verdict.UNDECIDED if is_wide else Verdict.ALIKE
