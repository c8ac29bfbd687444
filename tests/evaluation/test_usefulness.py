import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from onetake.errors import ConfigError
from onetake.evaluation.copy_findings import Copies
from onetake.evaluation.network_features import NetworkFeatures
from onetake.evaluation.results import Evaluation
from onetake.evaluation.summary import summarise
from onetake.evaluation.usefulness.arms import Cohort, study_label
from onetake.evaluation.usefulness.learners import FrozenFeatures, OwnModel, TrainingSet
from onetake.evaluation.usefulness.metrics import Target


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_weighted_metrics_equal_scikit_learns_on_repeated_clips(seed, classes):
    rng = np.random.default_rng(seed)
    truth, counts = np.arange(24) % classes, np.append(np.ones(4, int), rng.integers(0, 4, 20))
    scores = rng.integers(1, 4, (24, classes)) / 1.0  # with ties
    scores /= scores.sum(1, keepdims=True)
    numbers, levels = truth + rng.normal(size=24), list(range(classes))
    drawn, drawn_scores, drawn_numbers = (each.repeat(counts, axis=0) for each in (truth, scores, numbers))
    rounded = drawn_numbers.round().clip(0, classes - 1)
    expected = {
        "R²": metrics.r2_score(drawn, drawn_numbers),
        "mean absolute error": metrics.mean_absolute_error(drawn, drawn_numbers),
        "weighted kappa": metrics.cohen_kappa_score(drawn, rounded, labels=levels, weights="quadratic"),
        "balanced accuracy": metrics.balanced_accuracy_score(drawn, drawn_scores.argmax(1)),
        "AUC": metrics.roc_auc_score(
            drawn, drawn_scores if classes > 2 else drawn_scores[:, 1], multi_class="ovr"
        ),
    }
    found = {}
    for kind, predicted in (("continuous", numbers), ("ordinal", numbers), ("categorical", scores)):
        found |= Target("y", kind, levels).metrics(truth, predicted, counts[None] / 1.0)
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected)


def test_a_resample_of_one_value_has_no_score():
    truth, weights = np.array([0, 0, 1]), np.array([[1.0, 2, 0]])
    assert np.isnan(
        list(Target("y", "binary", [0, 1]).metrics(truth, np.eye(2)[truth], weights).values())
    ).all()
    assert np.isnan(Target("y", "continuous", []).metrics(truth + 0.1, truth + 0.2, weights)["R²"])


def labels_of(ef):
    grade = float(np.digitize(ef, [34, 47, 61]))
    return {"ef": ef, "grade": grade, "weak": float(ef < 47), "pump": "abcd"[int(grade)]}


def cohort_of(labels, training, test, generator_clips):
    """Real patients have two clips each, and the clips after the test ones are synthetic."""
    patients = [f"p{row // 2}" if row < training + test else None for row in range(len(labels))]
    synthetic = range(training + test, len(labels))
    return Cohort(
        labels, patients, range(training), synthetic, range(training, training + test), generator_clips
    )


def verdict(study):
    few = Copies(
        share=0,
        threshold=0.9,
        calibration_clips=100,
        calibrated_on_held_out=True,
        searched_clips=900,
        closest=[],
    )
    found = summarise(Evaluation(seed=0, device="cpu", usefulness_studies=[study], copies=few))
    return next(sentence for sentence in found if "predictor" in sentence)


@pytest.fixture(scope="module")
def frozen(phantoms):
    """40 training, 60 test and 80 "synthetic" clips, which here are real ones."""
    learner = FrozenFeatures(phantoms[0][:180], 40, NetworkFeatures())
    learner.draws = 2
    return learner, [labels_of(ef) for ef in phantoms[1][:180]]


@pytest.mark.parametrize(
    ("name", "kind", "names", "least"),
    [
        ("ef", "continuous", ["R²", "mean absolute error"], 0.8),
        ("grade", "ordinal", ["weighted kappa", "mean absolute error"], 0.8),
        ("weak", "binary", ["AUC", "balanced accuracy"], 0.9),
        ("pump", "categorical", ["balanced accuracy", "AUC"], 0.4),
    ],
)
def test_faithful_clips_teach_each_kind_of_label(frozen, name, kind, names, least):
    learner, labels = frozen
    study = study_label(name, kind, cohort_of(labels, 40, 60, 40), learner, 0)
    assert (list(study.synthetic), study.metric) == (names, names[0])
    assert (study.test_patients, study.test_clips, study.synthetic_clips) == (30, 60, 80)
    amounts = [(each.patients, each.clips, each.generator_saw_more) for each in study.amounts]
    assert amounts == [(2, 4, True), (5, 10, True), (10, 20, True), (20, 40, False)]
    assert study.synthetic[study.metric].value > least
    assert study.amounts[0].gain[study.metric].value > 0  # they add to 4 real clips
    for each in study.amounts:
        assert each.gain[names[0]].value == pytest.approx(
            each.both[names[0]].value - each.real[names[0]].value
        )


def test_mislabelled_clips_are_found_to_harm(frozen):
    learner, labels = frozen
    study = study_label("ef", "continuous", cohort_of(labels[:100] + labels[:99:-1], 40, 60, 40), learner, 0)
    assert study.synthetic["R²"].high < 0.3
    assert verdict(study).startswith(
        "Adding synthetic clips harms a predictor of 'ef': on 30 held-out patients"
    )


def test_a_weak_ordinal_predictor_still_uses_the_levels(frozen):
    rng = np.random.default_rng(0)
    values, patients = rng.integers(0, 3, 100).astype(float).tolist(), list(map(str, range(100)))
    rows = np.arange(100)
    found = frozen[0].predict(Target("y", "ordinal", [0, 1, 2]), TrainingSet(rows, values, patients), rows)
    assert (found.mean(), found.std()) == pytest.approx((np.mean(values), np.std(values)))


def numbered(count):
    return [np.full((1, 1, 1, 1), row, np.uint8) for row in range(count)]


def test_each_arm_learns_from_whole_patients_and_never_from_the_test_clips():
    labels, arms = [{"y": float(row)} for row in range(90)], []

    def predictor(clips, values, label):
        rows = [clip.item() for clip in clips]
        assert (values, label) == (rows, "y")
        arms.append(set(rows))
        clips[0] += 1  # as an augmentation in place would
        return lambda clip: clip.item() + 100 / len(rows)

    study = study_label(
        "y", "continuous", cohort_of(labels, 40, 20, 40), OwnModel(numbered(90), predictor), 0
    )
    synthetic, real, both = arms[0], arms[1::2], arms[2::2]
    assert synthetic == set(range(60, 90))
    assert real[0] < real[1] < real[2] < real[3] == set(range(40))
    assert both == [rows | synthetic for rows in real]
    assert all(row ^ 1 in rows for rows in real for row in rows)
    error = "mean absolute error"
    assert [each.real[error].value for each in study.amounts] == pytest.approx([25, 10, 5, 2.5])
    assert study.amounts[-1].gain[error].value == pytest.approx(100 / 70 - 100 / 40)
    assert verdict(study).startswith("Adding synthetic clips helps")

    for seen in (41, None):  # the generator had a clip more than the real arm, or an unknown history
        study = study_label(
            "y", "continuous", cohort_of(labels, 40, 20, seen), OwnModel(numbered(90), predictor), 0
        )
        assert verdict(study).startswith("Synthetic clips may only seem to help")
    study = study_label(
        "y", "continuous", cohort_of(labels, 40, 18, 40), OwnModel(numbered(90), predictor), 0
    )
    assert verdict(study).startswith("It takes more patients")


def test_an_own_model_gives_classes_or_probabilities_and_mistakes_are_named():
    cohort = cohort_of([{"y": "ab"[row % 2]} for row in range(30)], 10, 10, 10)

    def studied(model):
        return study_label("y", "binary", cohort, OwnModel(numbered(30), lambda *_: model), 0).synthetic

    assert studied(lambda clip: "ba"[clip.item() % 2])["balanced accuracy"].value == 0
    timid = studied(lambda clip: {"a": 0.9 - clip.item() % 2 / 10, "b": 0.1 + clip.item() % 2 / 10})
    assert (timid["AUC"].value, timid["balanced accuracy"].value) == (1, 0.5)
    for answer in (0.7, "c", None, {"a": float("nan")}, [0.5, 0.5], {}):
        with pytest.raises(ConfigError, match="must give one of its values, such as 'a'"):
            studied(lambda clip, answer=answer: answer)
    with pytest.raises(ConfigError, match="must return a function"):
        studied(None)


def test_a_label_that_too_few_have_is_left_out():
    learner = OwnModel(numbered(30), lambda *_: pytest.fail("nothing is to be trained"))
    for value in (lambda row: None if 14 <= row < 20 else float(row), lambda row: 1.0):
        cohort = cohort_of([{"y": value(row)} for row in range(30)], 10, 10, 10)
        assert study_label("y", "continuous", cohort, learner, 0) is None
