"""Several runs or checkpoints in one table and one figure. Each mapping is from a model's name."""

from collections.abc import Iterator, Mapping

from matplotlib.figure import Figure

from onetake.evaluation.copies.findings import TOO_MANY_COPIES
from onetake.evaluation.intervals import Estimate, proportion
from onetake.evaluation.report.figures import GUIDE, new_figure, with_errors
from onetake.evaluation.report.table import Cell, Table, number
from onetake.evaluation.results import Evaluation


def sentences(models: Mapping[str, Evaluation]) -> Iterator[str]:
    """What limits the comparison, then each model's gravest finding."""
    judged = [found for found in models.values() if found.told or found.realism]
    if len({found.reference_digest for found in judged}) > 1:
        yield "These models were judged against different real clips, sizes or lengths, so compare with care."
    if any(found.reference == "test" for found in judged):
        yield "Choosing a model by its test clips flatters the scores of the one that is chosen."
    first_with: dict[str | None, str] = {}
    for name, found in models.items():
        earlier = first_with.setdefault(found.model_digest, name)
        yield f"{name}: {found.summary[0] if earlier == name else f'The same weights as {earlier}.'}"


def table(models: Mapping[str, Evaluation]) -> Table:
    rows = []
    for place, (name, found) in enumerate(models.items(), 1):
        row: dict[str, Cell] = {"number": place, "model": name}
        row["copies"] = found.copies.verdict if found.copies else "unknown"
        row["flagged"] = number(_flagged(found), ".0%")
        row |= {f"told by {view}": number(sets["generated"], ".0%") for view, sets in found.told.items()}
        distances = (sets["generated"].kernel for sets in found.realism.values())
        row["worst kernel distance"] = number(max(distances, key=lambda each: each.value, default=None))
        row |= {f"{each.label}: skill": number(each.generated.skill) for each in found.adherence}
        for study in found.usefulness_studies:
            row[f"{study.label}: gain in {study.metric}"] = number(study.gains["real"].get(study.metric))
        rows.append(row)
    header = list(dict.fromkeys(title for row in rows for title in row))
    legend = "With 95% intervals. Where copies are unknown, the true share may be above the flagged one."
    return Table("side-by-side", "Side by side", legend, header, [[*map(row.get, header)] for row in rows])


def figure(models: Mapping[str, Evaluation]) -> Figure:
    """Numbered as in the table. The best model is at the lower left. A hollow one's copies are unknown."""
    drawn, axes = new_figure(3.4)
    for place, found in enumerate(models.values(), 1):
        told = max((sets["generated"] for sets in found.told.values()), key=lambda x: x.value, default=None)
        if told and found.copies and (flagged := _flagged(found)):
            (x, x_errors), (y, y_errors) = with_errors([flagged]), with_errors([told])
            face = "none" if found.copies.verdict == "unknown" else None
            axes.errorbar(x, y, y_errors, x_errors, "o", elinewidth=0.8, markerfacecolor=face)
            axes.annotate(str(place), (x[0], y[0]), (4, 4), textcoords="offset points")
    axes.axvline(TOO_MANY_COPIES, **GUIDE)
    axes.set(title="Realism against copies", xlabel="share flagged as copies", ylabel="share told from real")
    return drawn


def _flagged(found: Evaluation) -> Estimate | None:
    clips = found.generated_clips
    return proportion(found.copies.share * clips, clips) if found.copies else None
