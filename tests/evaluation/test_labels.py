import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from onetake.data import phantom
from onetake.errors import ConfigError
from onetake.evaluation.intervals import PerClip
from onetake.evaluation.labels.adherence import measured, score, with_truth
from onetake.evaluation.labels.guessing import with_guesses
from onetake.evaluation.labels.metrics import Target
from onetake.evaluation.labels.predictors import Predictors
from onetake.evaluation.labels.usefulness import score_study, train_arms, train_augmented_arms
from onetake.evaluation.real_clips import ClipSet

CPU = torch.device("cpu")
NUMBER, CLASS = Target("y", "continuous"), Target("y", "binary", ("a", "b"))
FACTS = {"predictor": "", "augmented": "", "real_clips": 0, "synthetic_clips": 0, "fair": True}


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
    recalls = metrics.recall_score(drawn, drawn_scores.argmax(1), average=None)
    expected |= {f"recall of {level}": recall for level, recall in enumerate(recalls)}
    found = Target("y", "ordinal", tuple(levels)).metrics(truth, numbers[:, None], counts[None] / 1.0)
    found |= Target("y", "categorical", tuple(levels)).metrics(truth, scores, counts[None] / 1.0)
    found |= NUMBER.metrics(truth, numbers[:, None], counts[None] / 1.0)
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected)


def test_the_levels_of_a_score_count_by_their_rank():
    target, rng = Target("y", "ordinal", (0.0, 1.0, 2.0, 10.0)), np.random.default_rng(0)
    truth = rng.choice(target.levels, 200)
    said = np.where(truth < 10, rng.choice(target.levels[:3], 200), truth)
    found = np.array([target.prediction(each, "measure") for each in said])
    kappa = target.metrics(np.array([*map(target.encode, truth)]), found, np.ones((1, 200)))["weighted kappa"]
    assert kappa[0] == pytest.approx(metrics.cohen_kappa_score(truth, said, weights="quadratic"))


def test_a_resample_of_one_value_has_no_score():
    truth, weights = np.array([0, 0, 1]), np.array([[1.0, 2, 0]])
    found = CLASS.metrics(truth, np.eye(2)[truth], weights)
    assert np.isnan([found["AUC"], found["balanced accuracy"], found["recall of b"]]).all()
    assert np.isnan(NUMBER.metrics(truth + 0.1, truth[:, None] + 0.2, weights)["R²"])


def test_one_network_reads_a_number_and_a_class_from_motion_and_nothing_from_a_random_column(phantoms):
    targets = [
        Target("ef", "continuous"),
        Target("pump", "binary", ("strong", "weak")),
        Target("dice", "continuous"),
    ]
    dice = np.random.default_rng(1).random(320)  # seed 0 drew the ejection fractions
    rows = [
        {"ef": ef, "pump": "weak" if ef < 47 else "strong", "dice": x}
        for ef, x in zip(phantoms[1], dice, strict=True)
    ]
    for row in rows[:200:2]:
        row["pump"] = None
    clips = Predictors(targets, 6, 150, 0, CPU)
    clips.add(phantoms[0], rows, keep_pictures=False)
    found = clips.network(clips.truth, [np.arange(200)])(np.arange(200, 320))
    ef, pump, random = (
        score(target, with_truth([None] * 120, truth, {"found": read}), 0)
        for target, truth, read in zip(targets, clips.truth[200:].T, found, strict=True)
    )
    assert ef.r2 > 0.7
    assert pump.accuracy > 0.8
    assert random.skill.low < 0


def test_a_measuring_function_may_answer_in_three_ways(phantoms):
    clips = ClipSet(phantoms[0][:3], [None] * 3, [{"ef": ef} for ef in phantoms[1][:3]])
    target = Target("ef", "continuous")
    for measure in (phantom.measure, lambda c: phantom.measure(c).ef, lambda c: vars(phantom.measure(c))):
        (read,) = measured(measure, [target], {"generated": clips}).values()
        assert score(target, read, 0).error < 3
    for measure, words in (
        (lambda c: {"EF": 1}, r"no value for any .* ef"),
        (lambda c: "high", "give a number"),
    ):
        with pytest.raises(ConfigError, match=words):
            measured(measure, [target], {"generated": clips})


def numbered(target, values):
    """Each clip is one pixel that holds its row."""
    clips = Predictors([target], 1, 0, 0, CPU)
    pictures = [np.full((1, 1, 1, 1), row, np.uint8) for row in range(len(values))]
    clips.add(pictures, [{"y": value} for value in values], keep_pictures=True)
    return clips


def recording(clips, taught):
    def predictor(pictures, values, label):
        taught.append(sorted(zip([each.item() for each in pictures], values, strict=True)))
        pictures[0] += 1  # as an augmentation in place would
        return lambda clip: "b"

    return lambda truth, parts: clips.own(predictor, truth, parts)


def test_each_arm_learns_from_its_own_clips_and_self_training_from_guesses():
    clips, taught = numbered(CLASS, ["a", "b", None, None, "a", "a"]), []
    train = recording(clips, taught)
    arms = train_arms(
        train, train(clips.truth, [np.arange(2)]), [CLASS], clips.truth, np.arange(4), np.arange(4, 6)
    )
    real, made = [(0, "a"), (1, "b")], [(4, "a"), (5, "a")]
    assert dict(zip(arms, taught, strict=True)) == {
        "real": real,
        "synthetic": made,
        "both": real + made,
        "self-training": [*real, (2, "b"), (3, "b")],
    }


def test_only_the_surest_guesses_of_each_class_are_kept_and_no_given_label_changes():
    chances = np.array([0.1, 0.9, 0.6, 0.45, 0.2])  # of the first class
    truth, found = np.array([[0.0], *[[np.nan]] * 4]), np.column_stack([chances, 1 - chances])
    guessed = with_guesses(
        lambda rows: [found], [Target("y", "binary", ("a", "b"))], truth, np.arange(5), 0.5
    )
    np.testing.assert_array_equal(guessed[:, 0], [0, 0, np.nan, np.nan, 1])


def test_a_rare_class_is_filled_up_with_synthetic_clips_or_with_as_many_repeats():
    clips, taught = numbered(CLASS, "aaabbb"), []
    arms = train_augmented_arms(
        recording(clips, taught), None, clips.truth, np.arange(4), np.array([3]), np.arange(4, 6)
    )
    assert list(arms) == ["real", "repeated", "both"]
    assert [[row for row, _ in each] for each in taught] == [[0, 1, 2, 3, 3, 3], [0, 1, 2, 3, 4, 5]]


def test_naming_the_rare_class_every_time_raises_its_recall_and_is_no_gain():
    truth = np.array([0.0] * 90 + [1] * 10)
    arms = {"real": np.eye(2)[(np.arange(100) >= 95) * 1], "both": np.eye(2)[np.ones(100, int)]}
    study = score_study(
        CLASS, with_truth(list(map(str, range(100))), truth, arms, **FACTS | {"augmented": "b"}), 0
    )
    assert [study.scores[arm]["recall of b"].value for arm in arms] == [0.5, 1]
    assert study.gains["real"][study.metric].value == pytest.approx(20 / 110 - 10 / 15)


def test_arms_that_agree_on_ten_clips_are_not_shown_to_be_equal():
    truth = np.arange(20) % 2
    read = with_truth(
        [*map(str, range(20))], truth, dict.fromkeys(("real", "both"), np.eye(2)[truth]), **FACTS
    )
    gain = score_study(CLASS, read, 0).gains["real"]["recall of b"]
    assert (gain.value, gain.high) == (0, pytest.approx(1 - 0.025**0.1))


def test_the_interval_of_a_gain_holds_the_truth_when_errors_go_by_patient():
    rng, patients, held = np.random.default_rng(0), [f"p{row // 4}" for row in range(80)], []
    for seed in range(120):
        truth = rng.normal(size=20).repeat(4)
        arms = {
            arm: (truth + rng.normal(0, std, 20).repeat(4))[:, None]
            for arm, std in (("real", 1), ("both", 0.5))
        }
        gain = score_study(NUMBER, with_truth(patients, truth, arms, **FACTS), seed).gains["real"][
            "mean absolute error"
        ]
        held.append(gain.low <= -0.5 * np.sqrt(2 / np.pi) <= gain.high)
    assert np.mean(held) >= 0.9


def test_folds_are_pooled_clip_by_clip():
    def fold(patients, hits, **facts):
        truth = np.arange(len(patients)) % 2 / 1.0
        found = np.eye(2)[(truth if hits else 1 - truth).astype(int)]
        return with_truth(patients, truth, {"real": found, "both": found}, **FACTS | facts)

    study = score_study(CLASS, PerClip.joined([fold("abcdef", True, fair=False), fold("gg", False)]), 0)
    assert (study.test_patients, study.fair, study.scores["real"]["balanced accuracy"].value) == (
        7,
        False,
        0.75,
    )


@pytest.mark.parametrize("answer", [0.7, "c", None, {"a": float("nan")}, {}])
def test_an_own_predictors_mistakes_are_named(answer):
    clips = numbered(CLASS, "ab")
    with pytest.raises(ConfigError, match="For 'y', `predictor` must give one of"):
        clips.own(lambda *_: lambda clip: answer, clips.truth, [np.arange(2)])(np.arange(2))
    with pytest.raises(ConfigError, match="must return a function"):
        clips.own(lambda *_: answer, clips.truth, [np.arange(2)])
