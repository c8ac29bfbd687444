import numpy as np
import pytest

from onetake.conditioning.labels import LabelSchema
from onetake.data import phantom
from onetake.errors import ConfigError
from onetake.evaluation.adherence import Examples, measured_adherence, predicted_adherence, usefulness
from onetake.evaluation.predictor import predict, score
from onetake.evaluation.results import Evaluation
from onetake.evaluation.summary import summarise


@pytest.fixture(scope="module")
def sets(phantoms):
    """Training, held-out and obedient clips, and the last again with other clips' labels."""
    clips, fractions = phantoms
    labels = [{"ef": ef, "pump": "weak" if ef < 47 else "strong"} for ef in fractions]
    parts = [Examples.of(clips[part], labels[part]) for part in np.s_[:80, 80:120, 120:180]]
    return *parts, Examples(parts[2].inputs, parts[2].labels[::-1])


def test_r2_is_not_a_squared_correlation():
    found = score([2.0, 3.0, 4.0, None], [1.0, 2.0, 3.0, 9.0])
    assert (found.clips, found.r2, found.error) == (3, pytest.approx(1 - 1 / (2 / 3)), 1)
    assert score([1.0, 2.0], [5.0, 5.0]).r2 is None
    found = score(list("abba"), list("abbb"))
    assert (found.accuracy, found.majority) == (0.75, 0.75)


def test_predictor_recovers_a_linear_map_and_does_not_fit_noise():
    rng = np.random.default_rng(0)
    known, asked = rng.normal(size=(2, 60, 40))
    weights = rng.normal(size=40)
    np.testing.assert_allclose(
        predict(known, (known @ weights + 7).tolist(), asked), asked @ weights + 7, atol=0.02
    )
    assert np.std(predict(known, rng.normal(size=60).tolist(), asked)) < 0.5


def test_obedient_clips_score_high_and_mislabelled_ones_low(sets):
    training, held_out, obedient, mislabelled = sets
    good, bad = (predicted_adherence("ef", training, held_out, made) for made in (obedient, mislabelled))
    assert min(good.real.r2, good.generated.r2) > 0.9
    assert bad.generated.r2 < 0
    for result, words in ((good, "followed well"), (bad, "not followed")):
        assert words in " ".join(summarise(Evaluation(seed=0, device="cpu", adherence=[result])))
    assert predicted_adherence("pump", training, held_out, obedient).generated.accuracy > 0.8

    good, bad = (usefulness("ef", training, held_out, made) for made in (obedient, mislabelled))
    assert good.trained_on == 60
    assert good.synthetic.r2 > 0.85 > 0.3 > bad.synthetic.r2
    assert bad.real == good.real


def test_a_judge_that_cannot_read_real_clips_gives_no_verdict(sets):
    training, _, obedient, mislabelled = sets
    result = predicted_adherence("ef", training, mislabelled, obedient)
    assert "is unknown" in summarise(Evaluation(seed=0, device="cpu", adherence=[result]))[0]


def test_a_measuring_function_may_answer_in_three_ways(phantoms):
    pairs = [(clip, {"ef": ef}) for clip, ef in zip(phantoms[0][:3], phantoms[1], strict=False)]
    schema = LabelSchema.of_columns(["ef"], [labels for _, labels in pairs])
    for measure in (phantom.measure, lambda c: phantom.measure(c).ef, lambda c: vars(phantom.measure(c))):
        (result,) = measured_adherence(measure, schema, [], pairs)
        assert (result.real, result.generated.clips) == (None, 3)
        assert result.generated.error < 3
    with pytest.raises(ConfigError, match=r"no value for any .* ef"):
        measured_adherence(lambda clip: {"EF": 1}, schema, [], pairs)
    with pytest.raises(ConfigError, match="must give a number"):
        measured_adherence(lambda clip: "high", schema, [], pairs)
