import numpy as np
import pytest
from scipy import stats

from onetake.evaluation.reader_study.files import Answers, Key, Origin
from onetake.evaluation.reader_study.scoring import fleiss_kappa, score

OTHER = {"real": "generated", "generated": "real"}


def scored(*is_right, clips_per_patient=1):
    """Each argument says for one reader which clips they get right. Even clips are real."""
    clips = [
        Origin(truth="generated", source=at)
        if at % 2
        else Origin(truth="real", source="a.mp4", patient=str(at // 2 // clips_per_patient))
        for at in range(len(is_right[0]))
    ]
    key = Key(model_digest="d", seed=0, notes=[], clips=clips)
    answers = [
        [clip.truth if right else OTHER[clip.truth] for clip, right in zip(clips, row, strict=True)]
        for row in is_right
    ]
    return score(
        key, [Answers(study=key.study, reader=f"r{at}", answers=row) for at, row in enumerate(answers)]
    )


def test_fleiss_kappa_of_a_table_worked_by_hand():
    # Of each clip's 6 ordered pairs of readers, 6, 2, 2 and 6 agree. Chance is (7/12)² + (5/12)² = 74/144.
    agreement, kappa = fleiss_kappa(np.array([[3, 0], [2, 1], [2, 1], [0, 3]]), np.ones((1, 4)))
    assert (agreement[0], kappa[0]) == pytest.approx((2 / 3, (96 - 74) / (144 - 74)))


def test_accuracy_and_its_two_halves():
    found = scored([at % 2 == 0 or at < 20 for at in range(40)])
    assert (found.pooled.real_called_real, found.pooled.generated_called_generated) == (1, 0.5)
    accuracy = found.pooled.accuracy
    assert accuracy.value == 0.75
    assert (accuracy.low, accuracy.high) == pytest.approx(
        stats.beta.ppf([0.025, 0.975], [30, 31], [11, 10]), abs=0.03
    )
    assert found.summary[0].startswith(
        "Readers told generated clips from real ones: on 40 clips, 1 reader was"
    )
    assert (found.agreement, found.kappa) == (None, None)
    assert scored([True] * 10).pooled.accuracy.low == pytest.approx(0.025**0.1)
    assert "took each for the other" in scored([False] * 10).summary[0]


def test_readers_who_answer_alike_and_clips_of_one_patient_add_no_certainty():
    row = np.arange(80) % 16 < 10
    one, five = scored(row), scored(*[row] * 5)
    assert (five.agreement, five.kappa.value) == (1, pytest.approx(1))
    assert five.pooled.accuracy.low == pytest.approx(one.pooled.accuracy.low, abs=0.02)
    by_patient = [at % 2 or at < 40 for at in range(80)]
    assert (
        scored(by_patient, clips_per_patient=10).pooled.accuracy.low
        < scored(by_patient).pooled.accuracy.low - 0.05
    )


def test_only_a_narrow_interval_around_chance_says_that_readers_could_not_tell():
    guesses = np.random.default_rng(0).random((8, 200)) < 0.5
    found = scored(*guesses)
    assert found.summary[0].startswith("Readers could not tell")
    assert found.kappa.low < 0 < found.kappa.high
    assert found.summary[1].startswith("On average, any two of the 8 readers agree")
    assert scored(*guesses[:1, :20]).summary[0].startswith("It takes more clips or readers")
    assert scored(*guesses, np.arange(200) < 140).summary[0].startswith("Some readers, 'r8', told")
    lazy = scored(*[np.arange(400) % 2 == 0] * 2)
    assert lazy.summary[0].startswith("It takes more")
    assert "gave every clip the same answer" in lazy.summary[1]
    assert lazy.kappa is None
