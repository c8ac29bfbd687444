"""The findings in plain sentences. They go into model cards, so they hold no file name and no path."""

from collections.abc import Iterator

from onetake.evaluation.copy_findings import copy_sentences
from onetake.evaluation.results import Adherence, Estimate, Evaluation, Score

ENOUGH_CLIPS = 100
ENOUGH_TO_COVER = 20  # among fewer real clips, anything lies within some neighbourhood
LEAST_SPREAD = 0.8
CLOSE = 0.1  # kernel distance above that of real clips
GOOD_SKILL, SOME_SKILL = 0.8, 0.3
DIFFER = "Generated clips clearly differ from"


def summarise(found: Evaluation) -> list[str]:
    parts = (_realism, _diversity, _labels, _usefulness, _completion, _copies, _speed, _caveats)
    return [sentence for part in parts for sentence in part(found)]


def _realism(found: Evaluation) -> Iterator[str]:
    verdicts: dict[str, list[str]] = {}
    blamed = []
    for kind, sets in found.realism.items():
        made, real = sets["generated"].kernel, sets["real"].kernel if "real" in sets else None
        beside = f", real clips {real.value:z.2f}" if real else ""
        figures = f"{kind} (kernel distance {made.value:z.2f}{beside})"
        verdicts.setdefault(verdict := _verdict(made, real), []).append(figures)
        if verdict == DIFFER and "reconstructed" in sets:
            floor = max(real.value, 0) if real else 0
            if sets["reconstructed"].kernel.low - floor > (made.value - floor) / 2:
                blamed.append(kind)
    for verdict, kinds in verdicts.items():
        yield f"{verdict} real ones in {_listed(kinds)}."
    if blamed:
        yield f"The tokenizer alone causes over half of the gap in {_listed(blamed)}."


def _verdict(made: Estimate, real: Estimate | None) -> str:
    """A wide interval is never taken for a good result."""
    floor, ceiling = (max(real.value, 0), max(real.high, 0)) if real else (0, 0)
    if made.value > floor + CLOSE:
        return DIFFER if made.low > ceiling else "Generated clips seem to differ from"
    if made.low > ceiling:
        return "Generated clips are close to"
    if made.high - min(made.value, 0) > CLOSE:  # an estimate below 0 is luck
        return "It takes more clips to tell whether generated ones match"
    return "Generated clips could not be told from"


def _diversity(found: Evaluation) -> Iterator[str]:
    if found.realism:
        kind, sets = min(found.realism.items(), key=lambda item: item[1]["generated"].spread)
        made = sets["generated"]
        verdict = "vary too little" if made.spread < LEAST_SPREAD else "have not collapsed to a few"
        covered = f" and cover {made.coverage:.0%} of the real clips" * (found.real_clips >= ENOUGH_TO_COVER)
        yield (
            f"Generated clips {verdict}: in {kind}, where they vary least, they have {made.spread:.0%} "
            f"of the real spread{covered}."
        )


def _labels(found: Evaluation) -> Iterator[str]:
    # Where both have judged a label, the user's function is later in the list and replaces the predictor.
    for each in {each.label: each for each in found.adherence}.values():
        yield _adherence(each)


def _adherence(each: Adherence) -> str:
    judge = "the predictor" if each.judge == "predictor" else "the measuring function"
    if each.real is None or (own := _skill(each.real)) is None:
        return (
            f"For '{each.label}', {judge} finds {_said(each.generated)} on generated clips, "
            "but no held-out clips can show whether it is right."
        )
    if own < SOME_SKILL:
        return (
            f"Whether '{each.label}' is followed is unknown: {judge} cannot read it from real clips "
            f"({_said(each.real)})."
        )
    share = (_skill(each.generated) or 0) / own
    verdict = "followed well" if share >= GOOD_SKILL else "partly followed"
    return (
        f"The label '{each.label}' is {verdict if share >= SOME_SKILL else 'not followed'}: {judge} finds "
        f"{_said(each.generated)} on generated clips and {_said(each.real)} on real ones."
    )


def _usefulness(found: Evaluation) -> Iterator[str]:
    for each in found.usefulness:
        if (_skill(each.real) or 0) >= SOME_SKILL:
            yield (
                f"Trained on synthetic clips alone, a predictor of '{each.label}' reaches "
                f"{_said(each.synthetic)} on real ones, against {_said(each.real)} from as many real clips."
            )


def _completion(found: Evaluation) -> Iterator[str]:
    for each in found.completion:
        shown, simple = ("the first frame", "repeating it")
        if each.keep != "first":
            shown, simple = ("every fourth frame", "blending them")
        verdict = "beats" if each.model.psnr > each.blend.psnr else "does not beat"
        yield (
            f"Completing a clip from {shown} {verdict} {simple} "
            f"({each.model.psnr:.1f} dB against {each.blend.psnr:.1f})."
        )


def _copies(found: Evaluation) -> Iterator[str]:
    if found.copies:
        yield from copy_sentences(found.copies, found.reference == "folder")


def _speed(found: Evaluation) -> Iterator[str]:
    if found.steps:
        first, last = found.steps[0], found.steps[-1]
        yield (
            f"A clip takes {first.seconds_per_clip:.2g} s in one step "
            f"and {last.seconds_per_clip:.2g} s in {last.steps} ({found.device})."
        )


def _caveats(found: Evaluation) -> Iterator[str]:
    if not found.realism:
        yield "Realism and diversity were not measured."
    elif min(found.real_clips, found.generated_clips) < ENOUGH_CLIPS:
        yield (
            f"These scores are rough, the Fréchet distances above all: they rest on {found.real_clips} real "
            f"and {found.generated_clips} generated clips, and need {ENOUGH_CLIPS} of each."
        )
    if found.reference == "train":
        yield "The real clips in this comparison were trained on, which flatters the model."


def _skill(score: Score) -> float | None:
    """0 for a constant guess and 1 for a perfect one."""
    if score.accuracy is None or score.majority is None:
        return score.r2
    return (score.accuracy - score.majority) / (1 - score.majority) if score.majority < 1 else None


def _said(score: Score) -> str:
    if score.accuracy is not None:
        return f"{score.accuracy:.0%} accuracy"
    return f"an error of {score.error:.3g}" if score.r2 is None else f"R² {score.r2:.2f}"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
