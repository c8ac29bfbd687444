"""The findings in plain sentences. They go into model cards, so they hold no file name and no path."""

from collections.abc import Iterator

from onetake.evaluation.copy_findings import copy_sentences
from onetake.evaluation.intervals import FEWEST_PATIENTS
from onetake.evaluation.results import Evaluation
from onetake.evaluation.summary import labels, realism
from onetake.evaluation.summary.finding import Finding, Gravity, with_interval

ENOUGH_CLIPS = 100
USABLE_DICE, ENOUGH_OF_REAL = 0.5, 0.9


def summarise(found: Evaluation) -> list[str]:
    """The gravest finding comes first, and good news after every doubt."""
    parts = (_copies, realism.findings, labels.findings, _segmentation, _completion, _caveats, _speed)
    findings = [finding for part in parts for finding in part(found)]
    return [sentence for _, sentence in sorted(findings, key=lambda finding: finding[0])]


def _copies(found: Evaluation) -> Iterator[Finding]:
    if found.copies:
        gravity = Gravity.DOUBT if found.copies.verdict == "few" else Gravity.PRIVACY
        for sentence in copy_sentences(found.copies, found.reference == "folder"):
            yield gravity, sentence
    elif found.model_digest or found.reference:
        yield Gravity.PRIVACY, "Whether generated clips are copies is unknown: they could not be screened."


def _segmentation(found: Evaluation) -> Iterator[Finding]:
    if not (study := found.segmentation):
        return
    real, synthetic = study.real.value, study.synthetic.value
    figures = (
        f"On held-out patients, a segmenter has Dice {with_interval(study.synthetic)} after training on "
        f"synthetic pairs, and {with_interval(study.real)} on real ones."
    )
    if real < USABLE_DICE:
        yield Gravity.DOUBT, f"{figures} It learned too little to judge the masks by."
        return
    is_good = synthetic >= ENOUGH_OF_REAL * real
    yield Gravity.GOOD if is_good else Gravity.WEAKNESS, f"{figures} That is {synthetic / real:.0%} of it."
    gravity, verdict = Gravity.DOUBT, "is not shown to help"
    if study.gain.low > 0:
        gravity, verdict = Gravity.GOOD, "helps"
    elif study.gain.high < 0:
        gravity, verdict = Gravity.WEAKNESS, "harms"
    change = with_interval(study.gain, ".3f")
    yield gravity, f"Adding synthetic pairs to the real ones {verdict}: Dice changes by {change}."


def _completion(found: Evaluation) -> Iterator[Finding]:
    for each in found.completion:
        shown, simple = ("the first frame", "repeating it")
        if each.keep != "first":
            shown, simple = ("every fourth frame", "blending them")
        if each.model.psnr <= each.blend.psnr:
            gravity, verdict = Gravity.WEAKNESS, "does not beat"
        elif each.gain and each.gain.low > 0:
            gravity, verdict = Gravity.GOOD, "beats"
        else:
            gravity, verdict = Gravity.DOUBT, "is not shown to beat"
        figures = f"{each.model.psnr:.1f} dB against {each.blend.psnr:.1f}"
        yield gravity, f"Completing a clip from {shown} {verdict} {simple} ({figures})."


def _caveats(found: Evaluation) -> Iterator[Finding]:
    caveats = []
    if not found.realism:
        caveats.append("Realism and diversity were not measured.")
    elif min(found.real_clips, found.generated_clips) < ENOUGH_CLIPS:
        caveats.append(
            f"These scores are rough, the Fréchet distances above all: they rest on {found.real_clips} real "
            f"and {found.generated_clips} generated clips, and need {ENOUGH_CLIPS} of each."
        )
    if found.realism and found.real_patients and found.real_patients < FEWEST_PATIENTS:
        caveats.append("The real clips show only one or two patients, so every interval is too narrow.")
    if found.reference == "train":
        caveats.append("The real clips in this comparison were trained on, which flatters the model.")
    if found.reference == "val":
        caveats.append(
            "The held-out clips also served to choose the weights, which flatters a little. "
            "A test split would not."
        )
    yield from ((Gravity.DOUBT, caveat) for caveat in caveats)


def _speed(found: Evaluation) -> Iterator[Finding]:
    if found.steps:
        first, last = found.steps[0], found.steps[-1]
        times = (
            f"{first.seconds_per_clip:.2g} s in one step and {last.seconds_per_clip:.2g} s in {last.steps}"
        )
        yield Gravity.GOOD, f"A clip takes {times} ({found.device})."
