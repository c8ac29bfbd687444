"""In words: are the labels followed, and do synthetic clips help a predictor?"""

from collections.abc import Iterator

from onetake.evaluation.intervals import Estimate
from onetake.evaluation.labels.metrics import RECALL
from onetake.evaluation.report.findings import Finding, Gravity, LabelFinding, in_words, of_labels
from onetake.evaluation.results import Adherence, Evaluation, Score, SegmentationStudy, UsefulnessStudy

GOOD_SKILL, SOME_SKILL = 0.8, 0.3
ENOUGH_PATIENTS = 10
USABLE_DICE = 0.5
ARMS = {
    "real": "from real training clips",
    "both": "with synthetic ones added",
    "repeated": "with its real clips repeated",
    "self-training": "by self-training",
}


def adherence(found: Evaluation) -> list[Finding]:
    """One finding for each label. The user's function judges it if there is one."""
    ignored = {each.label: each for each in found.effects if each.is_none and not each.observed}
    judged = {each.label: _adherence(each) for each in found.adherence}
    for name, effect in ignored.items():
        if name not in judged or judged[name].gravity <= Gravity.DOUBT:
            figures = f"changing it changes a clip by {effect.share:.0%} of its contrast."
            judged[name] = LabelFinding(f"'{name}'", Gravity.FAILURE, "is ignored", figures)
    return of_labels(list(judged.values()), "The label ")


def usefulness(found: Evaluation) -> list[Finding]:
    studies = [*map(_usefulness, found.usefulness_studies), *_segmentation(found.segmentation)]
    return of_labels(studies, "The predictor of ")


def _adherence(each: Adherence) -> LabelFinding:
    judge = "your function" if each.judge == "measure" else "a predictor that learned from real clips"
    label, made, own = f"'{each.label}'", each.generated.skill, each.real and each.real.skill
    figures = f"{judge} finds {_said(each.generated)} on generated clips"
    if not (each.real and own):
        return LabelFinding(
            label, Gravity.DOUBT, "cannot be judged", f"{figures}, but no held-out clip tests it."
        )
    if own.value < SOME_SKILL or own.low <= 0:
        reason = f"{judge} cannot read it from held-out clips ({_said(each.real)}), so no effect is shown."
        return LabelFinding(label, Gravity.DOUBT, "cannot be judged", reason)
    if made and made.high < SOME_SKILL * own.value:
        gravity, verdict = Gravity.FAILURE, "is not followed"
    elif not made or made.low < SOME_SKILL * own.value:
        gravity, verdict = Gravity.DOUBT, "takes more clips to judge"
    elif made.high < GOOD_SKILL * own.value:
        gravity, verdict = Gravity.WEAKNESS, "is only partly followed"
    elif made.low < GOOD_SKILL * own.value:
        gravity, verdict = Gravity.DOUBT, "is at least partly followed"
    else:
        gravity, verdict = Gravity.GOOD, "is followed well"
    return LabelFinding(label, gravity, verdict, f"{figures}, and {_said(each.real)} on held-out ones.")


def _usefulness(study: UsefulnessStudy) -> LabelFinding:
    metric, label = study.metric, f"'{study.label}'" + f" = {study.augmented}" * bool(study.augmented)
    scores = {arm: study.scores[arm][metric] for arm in ARMS if metric in study.scores.get(arm, {})}
    gain = study.gains["real"].get(metric)
    has_learned = any(scores[arm].low > study.chance for arm in ("real", "both") if arm in scores)
    gravity, verdict = _verdict(gain, has_learned, study.test_patients, study.fair)
    rivals = (gains.get(metric) for arm, gains in study.gains.items() if arm != "real")
    if gravity == Gravity.GOOD and not all(each and each.low > 0 for each in rivals):
        gravity, verdict = Gravity.DOUBT, f"{verdict}, but might gain as much without a generator"
    change = f"changes by {gain.text()}" if gain else "is undefined"
    figures = f"on {_tested(study)} its {metric} {change}."
    if scores:
        figures += f" It is {in_words(f'{each.value:z.2f} {ARMS[arm]}' for arm, each in scores.items())}."
    if study.augmented and (recall := RECALL + study.augmented) in study.scores["real"]:
        figures += f" The recall is {in_words(f'{study.scores[arm][recall].value:.0%}' for arm in scores)}."
    return LabelFinding(label, gravity, verdict, figures)


def _segmentation(study: SegmentationStudy | None) -> Iterator[LabelFinding]:
    if study:
        scores = {"real": study.real, "both": study.both}
        figures = (
            f"on {_tested(study)} its Dice changes by {study.gain.text('.3f')}. "
            f"It is {in_words(f'{each.value:.2f} {ARMS[arm]}' for arm, each in scores.items())}."
        )
        has_learned = max(study.real.value, study.both.value) >= USABLE_DICE
        yield LabelFinding("masks", *_verdict(study.gain, has_learned, study.test_patients, True), figures)


def _verdict(gain: Estimate | None, has_learned: bool, patients: int, is_fair: bool) -> tuple[Gravity, str]:
    """Only the gain that the sentence quotes decides."""
    if patients < ENOUGH_PATIENTS:
        return Gravity.DOUBT, "has too few patients for a verdict"
    if not (gain and has_learned):
        return Gravity.DOUBT, "learns too little for a verdict"
    if gain.high < 0:
        return Gravity.WEAKNESS, "is harmed by synthetic clips"
    if gain.low <= 0:
        return Gravity.DOUBT, "is not shown to gain from synthetic clips"
    if not is_fair:
        return Gravity.DOUBT, "may gain only because the generator saw more real clips"
    return Gravity.GOOD, "gains from synthetic clips"


def _tested(study: UsefulnessStudy | SegmentationStudy) -> str:
    """Where no patient is known, each clip counts as one."""
    return (
        f"{study.test_patients} held-out {'patients' if study.test_patients < study.test_clips else 'clips'}"
    )


def _said(score: Score) -> str:
    if score.accuracy is not None:
        return f"{score.accuracy:.0%} accuracy"
    return f"an error of {score.error:.3g}" if score.r2 is None else f"R² {score.r2:z.2f}"
