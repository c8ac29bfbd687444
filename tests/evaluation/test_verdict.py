import pytest

from onetake.evaluation.copies.findings import Copies
from onetake.evaluation.intervals import Estimate
from onetake.evaluation.labels.effect import Effect
from onetake.evaluation.report.verdict import after_evaluation, summarise, topics
from onetake.evaluation.results import Adherence, Evaluation, Score, UsefulnessStudy


def near(value, margin=0.01):
    return Estimate(value=value, low=value - margin, high=value + margin)


def copies(share, **rest):
    rest = {"calibration_clips": 200, "searched_clips": 900, "threshold": 0.9} | rest
    return Copies(share=share, calibrated_on_held_out=True, closest=[], **rest)


def told(accuracy, margin=0.05):
    return {"frame": {"generated": near(accuracy, margin)}, "motion": {"generated": near(0.5, 0.05)}}


def adherence(made, margin, real=0.9, label="ef"):
    real, made = (
        Score(clips=99, r2=x.value, error=1, skill=x) for x in (near(real, 0.1), near(made, margin))
    )
    return [Adherence(label=label, judge="predictor", real=real, generated=made)]


def study(real, gain, rival=None, **rest):
    """Another metric always says that synthetic clips harm."""
    scores = {
        "real": {"weighted kappa": real},
        "both": {"weighted kappa": near(real.value + gain.value, 0.1)},
    }
    gains = {"real": {"weighted kappa": gain, "R²": near(-0.3)}}
    gains |= {"self-training": {"weighted kappa": rival}} if rival else {}
    counts = {"real_clips": 9, "synthetic_clips": 9, "test_clips": 80, "test_patients": 15, "fair": True}
    named = {"label": "grade", "predictor": "", "metric": "weighted kappa", "chance": 0}
    return [UsefulnessStudy(scores=scores, gains=gains, **named, **counts | rest)]


def evaluation(**rest):
    good = {"reference": "test", "copies": copies(0.02), "told": told(0.5), "features": {"appearance": ""}}
    return Evaluation(seed=0, device="cpu", **good | rest)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "No fault was found"),
        ({"features": {"texture": ""}}, "too thin"),
        ({"trained_against": ["appearance"]}, "too thin"),
        ({"told": told(0.55, 0.15)}, "too thin"),
        ({"told": told(0.65)}, "have weaknesses"),
        ({"ratios": {"stutter": {"generated": near(2.4, 0.2), "real": near(1.05, 0.1)}}}, "have weaknesses"),
        (
            {"ratios": {"flicker": {"generated": near(1.4, 0.1), "real": near(1.35, 0.1)}}},
            "No fault was found",
        ),
        ({"told": told(0.9)}, "not yet a stand-in"),
        ({"adherence": adherence(0.1, 0.1)}, "not yet a stand-in"),
        ({"usefulness_studies": study(near(0.5), near(0, 0.1))}, "No fault was found"),
        ({"told": told(0.9), "copies": copies(0.5)}, "Do not share this model or its clips: too many"),
        ({"copies": copies(0, unsearched=["Gone."])}, "Do not share this model or its clips yet"),
        ({"copies": copies(0.5, calibration_clips=40, calibration_patients=2)}, "is unknown"),
    ],
)
def test_the_gravest_finding_decides(changes, words):
    assert words in after_evaluation(evaluation(**changes)).verdict


@pytest.mark.parametrize(
    ("found", "words"),
    [(copies(0.9), "Too many generated clips"), (None, "Whether generated clips are copies")],
)
def test_copies_come_before_every_other_fault(found, words):
    assert summarise(evaluation(told=told(0.99), copies=found))[0].startswith(words)


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (adherence(0.85, 0.05), "is followed well"),
        (adherence(0.85, 0.3), "is at least partly followed"),
        (adherence(0.5, 0.1), "is only partly followed"),
        (adherence(0.85, 0.7), "takes more clips to judge"),
        (adherence(0.1, 0.1), "is not followed"),
        (adherence(0.9, 0.1, real=0.05), "cannot be judged"),
    ],
)
def test_adherence_follows_its_interval(found, words):
    assert topics(evaluation(adherence=found))["Labels"][0].sentence.startswith(f"The label 'ef' {words}")


def test_each_label_has_one_finding_and_all_share_one_line():
    found = adherence(0.1, 0.1) + [each for name in "abcde" for each in adherence(0.85, 0.05, label=name)]
    effects = [Effect(label="ef", observed=False, change=0.1, share=0.001)]
    line, *each = topics(evaluation(adherence=found, effects=effects))["Labels"]
    assert (
        line.sentence
        == "The label 'ef' is ignored. The label 'a' is followed well, and the same holds for 4 more."
    )
    assert len(each) == 6


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (
            study(near(0.03, 0.2), Estimate(value=-0.01, low=-0.12, high=0.06)),
            "learns too little for a verdict",
        ),
        (study(near(0.5), near(-0.01, 0.1)), "is not shown to gain"),
        (study(near(0.5), near(-0.2, 0.1)), "is harmed by synthetic clips"),
        (study(near(0.5), near(0.2, 0.1)), "gains from synthetic clips:"),
        (study(near(0.5), near(0.2, 0.1), near(0.02, 0.1)), "gain as much without a generator"),
        (study(near(0.5), near(0.2, 0.1), fair=False), "only because the generator saw more"),
        (study(near(0.5), near(0.2, 0.1), test_patients=9), "too few patients"),
    ],
)
def test_the_gain_that_is_quoted_decides_usefulness(found, words):
    (finding,) = topics(evaluation(usefulness_studies=found))["Usefulness"]
    assert words in finding.sentence
    assert f"weighted kappa changes by {found[0].gains['real']['weighted kappa'].text()}" in finding.sentence
