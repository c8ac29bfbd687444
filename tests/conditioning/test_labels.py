import math

import numpy as np
import pytest

from onetake.conditioning.labels import LabelSchema
from onetake.errors import ConfigError, DataError

ROWS = [{"ef": float(ef), "grade": "low" if ef < 40 else "normal"} for ef in range(20, 101)]
SCHEMA = LabelSchema.of_columns(["ef", "grade"], [*ROWS, {"ef": None, "grade": None}])


def test_numbers_are_standardised_categories_numbered_and_blanks_unknown():
    assert SCHEMA.encode({"ef": 80.0, "grade": "normal"}) == pytest.approx([20 / np.std(range(81)), 1])
    assert all(map(math.isnan, SCHEMA.encode({"ef": None})))


def test_requests_are_read_leniently():
    assert SCHEMA.parse({"EF": "55 %", "grade": "LOW"}) == {"ef": 55, "grade": "low"}
    assert SCHEMA.parse({"ef": "n/a", "grade": None}) == {"ef": None, "grade": None}


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"age": 3}, "Known: ef, grade"),
        ({"grade": "high"}, "Known: low, normal"),
        ({"ef": "many"}, r"a number \(20 to 100\)"),
        ({"ef": "inf"}, "a number"),
    ],
)
def test_an_unknown_column_or_category_lists_the_known(asked, message):
    with pytest.raises(ConfigError, match=message):
        SCHEMA.parse(asked)


def test_a_number_outside_the_range_warns_with_the_range(caplog):
    SCHEMA.warn_outside_range([{"ef": 50.0, "grade": "low"}])
    assert not caplog.text
    SCHEMA.warn_outside_range([{"ef": 5.0}])
    assert "20 to 100" in caplog.text


def test_drawn_labels_follow_the_joint_distribution():
    rng = np.random.default_rng(0)
    drawn = [SCHEMA.complete({}, rng) for _ in range(2000)]
    assert np.mean([row["ef"] for row in drawn]) == pytest.approx(60, abs=2)
    assert np.mean([row["grade"] == "low" for row in drawn]) == pytest.approx(20 / 81, abs=0.03)
    assert all((row["ef"] < 40) == (row["grade"] == "low") for row in drawn)
    assert all(SCHEMA.complete({"grade": "low"}, rng)["ef"] <= 40 for _ in range(50))


def test_fine_tuning_keeps_scales_and_the_places_of_categories():
    tuned = LabelSchema.of_columns(["grade", "ef"], [{"ef": 1.0, "grade": "high"}], earlier=SCHEMA)
    assert tuned.conditions[0].categories == ["low", "normal", "high"]
    assert tuned.encode({"ef": 80.0})[1] == SCHEMA.encode({"ef": 80.0})[0]


def test_an_empty_column_is_refused():
    with pytest.raises(DataError, match="No training clip has a value for 'ef'"):
        LabelSchema.of_columns(["ef"], [{"ef": None}])
