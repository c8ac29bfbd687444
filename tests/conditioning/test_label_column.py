from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.conditioning.labels import LabelSchema
from onetake.errors import ConfigError

RNG = np.random.default_rng(0)
SEVERITY = RNG.choice(4, 300, p=[0.35, 0.3, 0.2, 0.15]).astype(float)
BINARY = (RNG.random(300) < 0.3).astype(float)
SKEWED = RNG.lognormal(0, 1, 300)


def schema_of(**columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return LabelSchema.of_columns(list(columns), rows)


def as_version_1(values):
    """What that format stored of a number."""
    edges = np.quantile(values, np.linspace(0, 1, 9))
    cells = Counter(np.searchsorted(edges[1:-1], values, side="right").tolist())
    column = {"name": "x", "edges": edges.tolist(), "mean": values.mean(), "std": values.std()}
    return LabelSchema.model_validate({"conditions": [column], "cells": sorted(cells.items())})


def draw(schema, count=4000, **given):
    rng = np.random.default_rng(1)
    return np.array([schema.complete(given, rng)["x"] for _ in range(count)])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (SEVERITY, "ordinal"),
        (SEVERITY / 2, "ordinal"),
        (BINARY, "binary"),
        (["yes", "no"], "binary"),
        (["a", "b", "c"], "categorical"),
        (SKEWED, "continuous"),
        ((10 * SKEWED).round(), "continuous"),
        ([31.5, 48.2, 55.0, 61.7], "continuous"),
    ],
)
def test_a_label_has_the_kind_of_its_values(values, kind):
    assert schema_of(x=values).conditions[0].kind == kind


@pytest.mark.parametrize("values", [SEVERITY, BINARY])
@pytest.mark.parametrize("make", [lambda values: schema_of(x=values), as_version_1], ids=["new", "stored"])
def test_scores_are_drawn_as_often_as_they_occur(make, values):
    schema = make(values)
    assert list(schema.conditions[0].levels) == sorted(set(values))
    drawn = draw(schema)
    assert set(drawn) == set(values)
    for level in set(values):
        assert np.mean(drawn == level) == pytest.approx(np.mean(values == level), abs=0.025)


@pytest.mark.parametrize("values", [SKEWED, -SKEWED])
@pytest.mark.parametrize("make", [lambda values: schema_of(x=values), as_version_1], ids=["new", "stored"])
def test_a_long_tail_does_not_bias_the_draws(make, values):
    drawn = draw(make(values))
    assert drawn.mean() == pytest.approx(values.mean(), abs=0.05 * values.std())
    assert np.median(drawn) == pytest.approx(np.median(values), abs=0.05 * values.std())


def test_a_value_that_many_clips_share_is_drawn_as_often():
    drawn = draw(schema_of(x=SKEWED * BINARY))
    assert np.mean(drawn == 0) == pytest.approx(np.mean(BINARY == 0), abs=0.025)


def test_scores_follow_their_joint_distribution():
    schema = schema_of(x=SEVERITY, lines=(SEVERITY >= 2).astype(float))
    assert set(draw(schema, 200, lines=1.0)) == {2, 3}
    assert set(draw(schema, 200, lines=0.0)) == {0, 1}


@given(st.lists(st.integers(-40, 40), min_size=1, max_size=60), st.sampled_from([1, 0.37]))
def test_draws_stay_in_the_range_and_whole_numbers_stay_whole(numbers, scale):
    values = np.array(numbers) * float(scale)
    for schema in (schema_of(x=values), as_version_1(values)):
        drawn = draw(schema, 20)
        assert values.min() - 1e-4 <= drawn.min() <= drawn.max() <= values.max() + 1e-4
    assert scale != 1 or not (draw(schema_of(x=values), 20) % 1).any()


def test_a_score_that_never_occurs_warns(caplog):
    schema_of(x=SEVERITY).warn_outside_range([{"x": 2.0}, {"x": 0.5}])
    assert caplog.messages == ["No training clip has x=0.5. They have 0, 1, 2, 3."]


def test_balance_takes_every_combination_and_names_those_never_seen(caplog):
    schema = schema_of(x=SEVERITY, lines=(SEVERITY >= 2).astype(float), ef=SKEWED)
    assert schema.rows_for([{}], ["X"], 8) == [{"x": level} for level in (0, 1, 2, 3)]
    assert schema.rows_for([{"ef": 1}, {"ef": 2}], "ef", 4) == [{"ef": 1}, {"ef": 2}]
    assert not caplog.text
    assert len(schema.rows_for([{}], ["x", "lines"], 8)) == 8
    assert "4 of the 8 combinations of labels, such as x=0.0, lines=1.0" in caplog.text
    for asked, balance, count, words in [
        ({}, "x", 10, "such as 12"),
        ({}, "ef", 8, "continuous.*--with ef="),
        ({"x": 1}, "x", 8, "both balanced and given"),
        ({}, "age", 8, "no condition 'age'"),
    ]:
        with pytest.raises(ConfigError, match=words):
            schema.rows_for([asked], balance, count)


def test_nearly_unique_categories_are_private():
    schema = schema_of(comment=[f"seen on day {i // 2}" for i in range(12)], view=["A", "B", "C"] * 4)
    assert schema.private_names == ["comment"]
    published = schema.anonymous([])
    assert [each.categories for each in published.conditions] == [list("123456"), list("ABC")]
    assert published.private_names == []
    assert schema.anonymous(["comment"]).conditions[0].categories[0] == "seen on day 0"
