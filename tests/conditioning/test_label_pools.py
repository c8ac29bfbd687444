"""No stored cell describes fewer than five patients, and drawn labels still follow the data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onetake.conditioning.labels import LabelSchema


def cohort(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "ef": (ef := float(rng.normal(50, 12))),
            "grade": "low" if ef < 42 else "normal",
            "age": float(rng.integers(20, 90)),
            "sex": str(rng.choice(["F", "M"], p=[0.2, 0.8])),
            "site": str(rng.choice(list("ABCD"))),
        }
        for _ in range(count)
    ]


def pooled(rows, patients=None):
    patients = patients or [str(number) for number in range(len(rows))]
    return LabelSchema.of_columns(list(rows[0]), rows).pooled(rows, patients)


def draws(schema, count=1500, **labels):
    rng = np.random.default_rng(1)
    return [schema.complete(labels, rng) for _ in range(count)]


def patients_of_each_cell(schema, rows, patients):
    """Counted anew from the stored table, by the labels that each of its rows covers."""
    cells = [[column.cell(row[column.name]) for column in schema.conditions] for row in rows]
    for stored in schema.cells:
        covered = [np.atleast_1d(each) for each in stored[:-1]]
        yield {who for who, own in zip(patients, cells, strict=True) if all(map(np.isin, own, covered))}


@given(st.integers(1, 90), st.integers(1, 40), st.integers(0, 99))
def test_each_cell_and_bin_covers_five_patients_or_all(clips, people, seed):
    rows, rng = cohort(clips, seed), np.random.default_rng(seed)
    for row in rows[1::4]:
        row[str(rng.choice(list(row)))] = None
    patients = [str(each) for each in rng.integers(people, size=clips)]
    schema = pooled(rows, patients)
    assert sum(row[-1] for row in schema.cells) == clips
    assert min(map(len, patients_of_each_cell(schema, rows, patients))) >= min(5, len(set(patients)))
    edges = schema.column("ef").edges
    known = [(row["ef"], who) for row, who in zip(rows, patients, strict=True) if row["ef"] is not None]
    for low, high in zip(edges, edges[1:] if len(edges) > 2 else [], strict=False):
        assert len({who for ef, who in known if low <= ef <= high}) >= 5
    assert all(None not in row.values() for row in draws(pooled(cohort(clips, seed)), 3))
    assert len(draws(schema, 3, sex=rows[0]["sex"], age=30.0)) == 3


def test_drawn_rows_are_seldom_a_patients_own_and_keep_the_shares_and_the_links():
    rows = cohort(55)
    exact = LabelSchema.of_columns(list(rows[0]), rows)
    own = {tuple(row[:-1]) for row in exact.cells}

    def share_of_real(drawn):
        return np.mean([tuple(c.cell(row[c.name]) for c in exact.conditions) in own for row in drawn])

    drawn = draws(pooled(rows))
    assert share_of_real(draws(exact, 200)) > 0.9
    assert share_of_real(drawn) < 0.4
    for name, value in [("sex", "F"), ("grade", "low"), ("site", "B")]:
        shares = [np.mean([row[name] == value for row in each]) for each in (drawn, rows)]
        assert shares[0] == pytest.approx(shares[1], abs=0.04)
    assert np.mean([row["ef"] for row in drawn]) == pytest.approx(np.mean([row["ef"] for row in rows]), abs=1)
    assert np.mean([row["ef"] < 45 for row in draws(pooled(rows), 300, grade="low")]) > 0.9


def test_a_table_whose_cells_are_all_common_draws_as_before():
    rows = [{name: row[name] for name in ("ef", "sex")} for row in cohort(600)]
    exact = LabelSchema.of_columns(["ef", "sex"], rows)
    assert draws(exact.pooled(), 50) == draws(exact, 50)
