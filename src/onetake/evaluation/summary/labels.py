"""In words: do labels have an effect, are they followed, and can a predictor learn from the clips?"""

from collections.abc import Iterator

from onetake.evaluation.results import Adherence, Evaluation, Score, UsefulnessStudy
from onetake.evaluation.summary.finding import Finding, Gravity, with_interval
from onetake.evaluation.usefulness.metrics import ERROR

GOOD_SKILL, SOME_SKILL = 0.8, 0.3
ENOUGH_PATIENTS = 10


def findings(found: Evaluation) -> Iterator[Finding]:
    for effect in found.effects:
        lacking = Gravity.WEAKNESS if effect.observed else Gravity.FAILURE
        yield lacking if effect.is_none else Gravity.GOOD, effect.sentence()
    measured = {each.label for each in found.adherence if each.judge == "measure"}
    for each in found.adherence:
        # Beside the user's function, the predictor is worth a sentence only if it can read the label.
        if each.judge == "measure" or each.label not in measured or _can_judge(each):
            yield _adherence(each)
    for study in found.usefulness_studies:
        yield _usefulness(study, is_copied=found.copies is None or found.copies.verdict != "few")


def _can_judge(each: Adherence) -> bool:
    skill = each.real.skill if each.real else None
    return skill is not None and skill.value >= SOME_SKILL and skill.low > 0


def _adherence(each: Adherence) -> Finding:
    judge = "the predictor" if each.judge == "predictor" else "the measuring function"
    finds, label = f"{judge} finds {_said(each.generated)} on generated clips", f"'{each.label}'"
    if each.real is None or each.real.skill is None:
        return Gravity.DOUBT, f"For {label}, {finds}, but no held-out clips can show whether it is right."
    if not _can_judge(each):
        reason = f"{judge} cannot read it from real clips ({_said(each.real)})"
        return Gravity.DOUBT, f"Whether {label} is followed is unknown: {reason}."
    made, own = each.generated.skill, each.real.skill.value
    if made and made.high < SOME_SKILL * own:
        gravity, verdict = Gravity.FAILURE, f"The label {label} is not followed"
    elif not made or made.low < SOME_SKILL * own:
        gravity, verdict = Gravity.DOUBT, f"It takes more clips to tell whether {label} is followed"
    elif made.high < GOOD_SKILL * own:
        gravity, verdict = Gravity.WEAKNESS, f"The label {label} is only partly followed"
    elif made.low < GOOD_SKILL * own:
        gravity, verdict = Gravity.DOUBT, f"The label {label} is at least partly followed"
    else:
        gravity, verdict = Gravity.GOOD, f"The label {label} is followed well"
    return gravity, f"{verdict}: {finds} and {_said(each.real)} on real ones."


def _usefulness(study: UsefulnessStudy, is_copied: bool) -> Finding:
    """From all the real data only: at smaller amounts, the generator brings in the patients left out."""
    whole, metric, predictor = study.amounts[-1], study.metric, f"a predictor of '{study.label}'"
    harms = any(each.low > 0 if name == ERROR else each.high < 0 for name, each in whole.gain.items())
    if study.test_patients < ENOUGH_PATIENTS:
        gravity, verdict = (
            Gravity.DOUBT,
            f"It takes more patients to tell whether synthetic clips help {predictor}",
        )
    elif harms:
        gravity, verdict = Gravity.WEAKNESS, f"Adding synthetic clips harms {predictor}"
    elif whole.gain[metric].low <= 0 or whole.both[metric].low <= study.chance:
        gravity, verdict = Gravity.DOUBT, f"Adding synthetic clips is not shown to help {predictor}"
    elif whole.generator_saw_more:
        gravity, verdict = Gravity.DOUBT, f"Synthetic clips may only seem to help {predictor}"
    else:
        gravity, verdict = Gravity.GOOD, f"Adding synthetic clips helps {predictor}"
    sentence = (
        f"{verdict}: on {study.test_patients} held-out patients its {metric} is "
        f"{with_interval(whole.real[metric])} from {whole.clips:,} real clips, "
        f"{with_interval(study.synthetic[metric])} from {study.synthetic_clips:,} synthetic ones and "
        f"{with_interval(whole.both[metric])} from both."
    )
    if whole.real[metric].low <= study.chance:
        sentence += " From real clips alone it is not shown to beat chance."
    if whole.generator_saw_more:
        sentence += " The generator may have seen more real clips than the predictor did."
    if is_copied:
        sentence += " Copies among the synthetic clips would flatter their score."
    return gravity, sentence


def _said(score: Score) -> str:
    if score.accuracy is not None:
        return f"{score.accuracy:.0%} accuracy"
    return f"an error of {score.error:.3g}" if score.r2 is None else f"R² {score.r2:z.2f}"
