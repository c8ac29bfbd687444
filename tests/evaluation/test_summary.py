import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.evaluation.copy_findings import Copies
from onetake.evaluation.effect import Effect
from onetake.evaluation.intervals import Estimate
from onetake.evaluation.results import Adherence, Completion, Evaluation, Fidelity, Likeness, Score
from onetake.evaluation.summary import summarise
from onetake.evaluation.summary.verdicts import Verdict, of_ratio, realism_verdicts


def near(value, margin=0.01):
    return Estimate(value=value, low=value - margin, high=value + margin)


def sets(distance=0.0, margin=0.01, coverage=0.95, spread=1.0, spread_margin=0.05):
    def likeness(kernel, coverage, spread):
        rest = {"frechet": near(1), "density": 1, "spread_interval": near(spread, spread_margin)}
        return Likeness(kernel=kernel, coverage=coverage, spread=spread, **rest)

    return {
        "generated": likeness(near(distance, margin), coverage, spread),
        "real": likeness(near(0), 0.95, 1),
    }


def copies(share, **rest):
    counts = {"calibration_clips": 200, "searched_clips": 900}
    return Copies(share=share, threshold=0.9, calibrated_on_held_out=True, closest=[], **counts, **rest)


def evaluation(realism=None, **rest):
    good = {"independent": sets(), "texture": sets(), "motion": sets()}
    rest = {"reference": "test", "real_clips": 128, "generated_clips": 128, "copies": copies(0.02)} | rest
    return Evaluation(seed=0, device="cpu", realism=good | (realism or {}), **rest)


def said(*arguments, **keywords):
    return " ".join(summarise(evaluation(*arguments, **keywords)))


def test_intervals_that_do_not_overlap_are_a_difference_and_silence_the_good_measures():
    assert "could not be told from real ones" in said()
    summary = summarise(evaluation({"texture": sets(0.06)}))
    assert summary[0] == (
        "Generated clips differ measurably from real ones in texture "
        "(kernel distance 0.06, interval 0.05 to 0.07; real clips 0.00)."
    )
    assert not any("could not be told" in each or "close to" in each for each in summary)
    assert "could not be told" not in said({"motion": sets(0.02, margin=0.2)})


def test_a_seam_alone_condemns_the_clips():
    summary = summarise(evaluation(ratios={"seam": {"generated": near(2.4, 0.2), "real": near(1.05, 0.1)}}))
    assert summary[0].startswith("Generated clips clearly differ from real ones in block seams (2.40 times")


@pytest.mark.parametrize(
    ("value", "margin", "verdict"),
    [
        (1.05, 0.1, Verdict.ALIKE),
        (1.05, 0.3, Verdict.UNDECIDED),
        (1.5, 0.6, Verdict.SEEMS_DIFFERENT),
        (0.9, 0.05, Verdict.DIFFERENT),
        (1.2, 0.05, Verdict.DIFFERENT),
        (0.4, 0.1, Verdict.CLEARLY_DIFFERENT),
    ],
)
def test_a_ratio_is_judged_by_its_interval(value, margin, verdict):
    assert of_ratio(near(value, margin), near(1.1), one_sided=False) == verdict


def test_the_worst_coverage_is_quoted_whichever_spread_is_least():
    summary = summarise(evaluation({"texture": sets(spread=0.9), "motion": sets(coverage=0)}))
    assert summary[0].startswith(
        "Generated clips miss much of the real variety: they cover 0% of the real clips"
    )
    assert "in motion" in summary[0]
    assert "At worst, generated clips cover 90%" in said({"motion": sets(coverage=0.9)})
    assert "have not collapsed" in said({"motion": sets(spread=0.9)})
    assert "have not collapsed" not in said({"motion": sets(spread=0.9, spread_margin=0.2)})


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (copies(0.9), "Too many generated clips look like copies"),
        (copies(0, unsearched=["Five clips are gone."]), "Whether generated clips are copies is unknown"),
        (None, "Whether generated clips are copies is unknown"),
    ],
)
def test_copies_come_before_every_other_fault(found, words):
    assert said({"texture": sets(0.9, coverage=0, spread=0.1)}, copies=found).startswith(words)


def test_a_label_without_effect_comes_before_good_news():
    effects = [Effect(label="ef", observed=False, change=0.1, share=0.001)]
    assert summarise(evaluation(effects=effects))[0] == effects[0].sentence()


@given(*[st.tuples(st.floats(-0.05, 0.4), st.floats(0.001, 0.2))] * 2)
def test_a_network_that_was_trained_against_never_makes_the_verdict_better(others, flattered):
    without = evaluation({"texture": sets(*others)})
    added = evaluation(
        {"texture": sets(*others), "appearance": sets(*flattered)}, trained_against=["appearance"]
    )
    assert min(realism_verdicts(added).values()) <= min(realism_verdicts(without).values())
    assert realism_verdicts(added).get("appearance") != Verdict.ALIKE


def test_it_can_make_it_worse_and_does_not_count_as_a_judge():
    assert "clearly differ from real ones in appearance" in said(
        {"appearance": sets(0.5)}, trained_against=["appearance"]
    )
    found = evaluation({"appearance": sets()}, trained_against=["appearance"])
    assert "No independent network" not in " ".join(summarise(found))
    del found.realism["independent"]
    assert "No independent network" in " ".join(summarise(found))


@pytest.mark.parametrize(
    ("skill", "words"),
    [
        (near(0.85, 0.05), "is followed well"),
        (near(0.85, 0.3), "is at least partly followed"),
        (near(0.5, 0.1), "is only partly followed"),
        (near(0.85, 0.7), "more clips to tell whether 'ef' is followed"),
        (near(0.1, 0.1), "is not followed"),
    ],
)
def test_adherence_follows_its_interval(skill, words):
    real, made = (Score(clips=99, r2=each.value, error=1, skill=each) for each in (near(0.9), skill))
    assert words in said(adherence=[Adherence(label="ef", judge="predictor", real=real, generated=made)])


@pytest.mark.parametrize(("margin", "words"), [(0.5, "first frame beats"), (2, "is not shown to beat")])
def test_completion_follows_its_interval(margin, words):
    model, simple = Fidelity(psnr=31, ssim=0.9), Fidelity(psnr=30, ssim=0.9)
    each = Completion(keep="first", clips=8, model=model, repeat=simple, blend=simple, gain=near(1, margin))
    assert words in said(completion=[each])
