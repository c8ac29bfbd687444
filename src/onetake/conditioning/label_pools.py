"""Pool the rows of a label table, so that nothing stored of it describes fewer than five patients.

This is k-anonymity by Mondrian's median splits (LeFevre, DeWitt and Ramakrishnan 2006). `cells` is (N, L):
for each clip and column the index of its category, value or bin, or -1 for a blank. `patients` is (N,).
"""

from collections.abc import Iterator

import numpy as np

from onetake.conditioning.label_column import LabelColumn

FEWEST_PATIENTS = 5
FITTING_ROUNDS = 30


def with_full_bins(
    column: LabelColumn, cells: np.ndarray, patients: np.ndarray
) -> tuple[LabelColumn, np.ndarray]:
    """A continuous column with its bins joined until each has enough patients, and its new cells."""
    bins, ends = len(column.edges) - 1, [0]
    for end in range(1, bins):
        sides = ((ends[-1] <= cells) & (cells < end), cells >= end)
        if all(len(set(patients[side])) >= FEWEST_PATIENTS for side in sides):
            ends.append(end)
    counts = np.bincount(cells[cells >= 0], minlength=bins)
    if len(ends) == np.count_nonzero(counts) and len(set(patients[cells >= 0])) >= FEWEST_PATIENTS:
        return column, cells
    means = column.bin_means or column.estimated_bin_means(counts)
    joined = np.add.reduceat(counts * means, ends) / np.add.reduceat(counts, ends)
    edges = [column.edges[end] for end in (*ends, bins)]
    column = column.model_copy(
        update={"edges": edges, "bin_means": joined.tolist(), "whole": column.is_whole}
    )
    return column, np.searchsorted(ends, cells, side="right") - 1


def pools(cells: np.ndarray, patients: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each pool. Of the columns' median splits, it takes the one that leaves least variety."""
    waiting = [np.arange(len(cells))]
    while waiting:
        rows = waiting.pop()
        by_column = [rows[column.argsort(kind="stable")] for column in cells[rows].T]
        halves = [
            np.split(ordered, [cut])
            for place, ordered in enumerate(by_column)
            if (cut := _median_cut(cells[ordered, place], patients[ordered]))
        ]
        if halves:
            waiting += min(halves, key=lambda sides: sum(_variety(cells[side]) for side in sides))[::-1]
        else:
            yield rows


def _median_cut(ascending: np.ndarray, patients: np.ndarray) -> int | None:
    if len(ascending) < 2 * FEWEST_PATIENTS or ascending[0] == ascending[-1]:
        return None
    firsts, lasts = (np.sort(np.unique(each, return_index=True)[1]) for each in (patients, patients[::-1]))
    if len(firsts) < FEWEST_PATIENTS:
        return None
    cuts = np.flatnonzero(np.diff(ascending)) + 1
    cuts = cuts[(cuts > firsts[FEWEST_PATIENTS - 1]) & (len(ascending) - cuts > lasts[FEWEST_PATIENTS - 1])]
    return int(cuts[np.abs(2 * cuts - len(ascending)).argmin()]) if len(cuts) else None


def _variety(cells: np.ndarray) -> float:
    """The log of the number of combinations that a pool of these rows could give, for each row."""
    distinct = np.count_nonzero(np.diff(np.sort(cells, axis=0), axis=0), axis=0) + 1
    return len(cells) * float(np.log(distinct).sum())


def fitted_weights(
    size: int, cells: np.ndarray, patients: np.ndarray, members: list[np.ndarray]
) -> list[float]:
    """For one column: weights by which draws within the pools give each cell its share of all clips.

    They come from iterative proportional fitting. A cell of too few patients gets a fixed small share.
    """
    known = cells >= 0
    subjects = np.bincount(np.unique(np.c_[cells, patients][known], axis=0)[:, 0], minlength=size)
    small = FEWEST_PATIENTS / 2 * len(cells) / len(set(patients))
    wanted = np.where(subjects >= FEWEST_PATIENTS, np.bincount(cells[known], minlength=size), small)
    pairs = [(number, cell) for number, rows in enumerate(members) for cell in set(cells[rows]) - {-1}]
    pool, cell = np.array(pairs, dtype=int).reshape(-1, 2).T
    counts, weights = np.array([len(rows) for rows in members]), np.ones(size)
    for _ in range(FITTING_ROUNDS):
        drawn = counts[pool] * weights[cell] / np.bincount(pool, weights[cell])[pool]
        reached = np.bincount(cell, drawn, size)
        weights = np.divide(weights * wanted, reached, out=weights, where=reached > 0)
        weights = (weights / weights.max()).clip(min=1e-3)
    return weights.round(3).tolist()
