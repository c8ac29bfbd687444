"""Several runs or checkpoints in one table and one figure. Each mapping is from a model's name."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from onetake.evaluation.copy_findings import TOO_MANY_COPIES
from onetake.evaluation.intervals import Estimate, proportion
from onetake.evaluation.results import Evaluation
from onetake.evaluation.showing.figures import GUIDE, figure_text, find_fonts, new_figure, with_errors
from onetake.evaluation.showing.table import Cell, Table, number
from onetake.evaluation.summary.verdicts import Verdict, realism_verdicts

MARKERS = "osD^vP<X>"


def sentences(models: Mapping[str, Evaluation]) -> Iterator[str]:
    """What limits the comparison, then each model's gravest finding."""
    judged = [found for found in models.values() if found.realism]
    if len({found.reference_digest for found in judged}) > 1:
        yield "These models were judged against different real clips, sizes or lengths, so compare with care."
    if any(found.reference == "test" for found in judged):
        yield "Choosing a model by its test clips flatters the scores of the one that is chosen."
    first_with: dict[str | None, str] = {}
    for name, found in models.items():
        earlier = first_with.setdefault(found.model_digest, name)
        yield f"{name}: {found.summary[0] if earlier == name else f'The same weights as {earlier}.'}"


def tables(models: Mapping[str, Evaluation]) -> list[Table]:
    return [table for table in (_verdicts(models), _measures(models), _usefulness(models)) if table.rows]


def figure(models: Mapping[str, Evaluation]) -> Figure:
    """Realism against copies. The best model lies at the lower left."""
    drawn, axes = new_figure(3.4 + 0.2 * len(models))
    for place, (name, found) in enumerate(models.items()):
        worst, flagged = _worst_distance(found), _flagged(found)
        style: dict[str, Any] = {
            "color": f"C{place}",
            "marker": MARKERS[place % len(MARKERS)],
            "linestyle": "none",
        }
        if is_unknown := _copies(found) == "unknown":
            style["markerfacecolor"] = "none"
        # Numbered as in the tables. The end of a long path is what tells runs apart.
        short = name if len(name) <= 36 else f"…{name[-35:]}"
        label = f"{place + 1}. {figure_text(short)}{' (copies unknown)' * is_unknown}"
        if worst and flagged:
            (x, x_errors), (y, y_errors) = with_errors([flagged]), with_errors([worst[1]])
            axes.errorbar(x, y, y_errors, x_errors, elinewidth=0.8, label=label, **style)
        else:
            axes.errorbar([], [], label=textwrap.fill(f"{label}: not measured", 56), **style)
    axes.axvline(TOO_MANY_COPIES, **GUIDE)
    axes.annotate(
        " too many", (TOO_MANY_COPIES, 1), xycoords=("data", "axes fraction"), va="top", color="0.4"
    )
    axes.axhline(0, **GUIDE)
    axes.set_xlim(0, min(max(axes.get_xlim()[1], 1.5 * TOO_MANY_COPIES), 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params(axis="x", steps=[1, 2, 5, 10], nbins=6)
    axes.set(title="Realism against copies", xlabel="flagged as copies", ylabel="worst kernel distance")
    for text in drawn.legend(frameon=False, loc="outside lower left", fontsize="small").get_texts():
        find_fonts(text)
    return drawn


def _copies(found: Evaluation) -> str:
    return found.copies.verdict if found.copies else "unknown"


def _flagged(found: Evaluation) -> Estimate | None:
    clips = found.generated_clips
    return proportion(round(found.copies.share * clips), clips) if found.copies else None


def _worst_distance(found: Evaluation) -> tuple[str, Estimate] | None:
    distances = [(kind, sets["generated"].kernel) for kind, sets in found.realism.items()]
    return max(distances, key=lambda item: item[1].value, default=None)


def _realism(found: Evaluation) -> str | None:
    if not found.realism:
        return None
    measure, verdict = min(realism_verdicts(found).items(), key=lambda item: item[1])
    return verdict.words if verdict >= Verdict.UNDECIDED else f"{verdict.words} ({measure})"


def _verdicts(models: Mapping[str, Evaluation]) -> Table:
    rows: list[list[Cell]] = []
    for place, (name, found) in enumerate(models.items(), 1):
        kind, distance = _worst_distance(found) or (None, None)
        rows.append(
            [
                place,
                name,
                _copies(found),
                number(_flagged(found), ".0%"),
                _realism(found),
                number(distance),
                kind,
            ]
        )
    legend = (
        "With 95% intervals. Realism is the verdict of the worst measure. Where copies are unknown, "
        "the true share may be higher than the flagged one."
    )
    header = ["number", "model", "copies", "flagged", "realism", "worst kernel distance", "in"]
    return Table("side-by-side", "Side by side", legend, header, rows)


def _measures(models: Mapping[str, Evaluation]) -> Table:
    columns = []
    for found in models.values():
        made = {kind: sets["generated"] for kind, sets in found.realism.items()}
        column = {f"kernel distance: {kind}": number(each.kernel) for kind, each in made.items()}
        column |= {name: number(sets["generated"]) for name, sets in found.ratios.items()}
        column["least spread"] = number(min((each.spread for each in made.values()), default=None))
        column["least coverage"] = number(min((each.coverage for each in made.values()), default=None))
        columns.append(column)
    names = dict.fromkeys(name for column in columns for name, cell in column.items() if cell)
    rows: list[list[Cell]] = [[name, *(column.get(name) for column in columns)] for name in names]
    legend = "Distances are best at 0, and the rest at 1."
    for place, found in enumerate(models.values(), 1):
        if found.trained_against:
            legend += f" Model {place} may have been trained against {', '.join(found.trained_against)}."
    header = ["measure", *(f"model {place}" for place in range(1, len(models) + 1))]
    return Table("side-by-side-realism", "Each measure", legend, header, rows)


def _usefulness(models: Mapping[str, Evaluation]) -> Table:
    rows: list[list[Cell]] = []
    for place, found in enumerate(models.values(), 1):
        for study in found.usefulness_studies:
            whole = study.amounts[-1]
            scores = (number(each[study.metric]) for each in (whole.real, study.synthetic, whole.both))
            rows.append(
                [study.label, study.metric, place, *scores, "no" if whole.generator_saw_more else "yes"]
            )
    legend = (
        "A predictor's score on held-out patients, after training on the real clips, on synthetic ones and "
        "on both. A row is not fair if the generator saw more real clips than the predictor, or may have."
    )
    header = ["label", "metric", "model", "real", "synthetic", "both", "fair"]
    return Table(
        "side-by-side-usefulness", "Usefulness", legend, header, sorted(rows, key=lambda row: str(row[0]))
    )
