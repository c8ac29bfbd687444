"""What `--out` writes: tables as CSV and LaTeX, and figures as PDF and PNG."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from onetake.data.labels.tables import write_table
from onetake.evaluation.results import EVALUATION_FILE, Evaluation
from onetake.evaluation.showing import side_by_side
from onetake.evaluation.showing.figures import figures
from onetake.evaluation.showing.table import Table, as_text
from onetake.evaluation.showing.tables import tables
from onetake.system.storage import new_folder, write_json, write_text

DOTS_PER_INCH = 300


def write_evaluations(out: Path, models: Mapping[str, Evaluation]) -> None:
    """Several models get a folder each, numbered as in the tables that compare them."""
    with new_folder(out) as folder:
        for place, found in enumerate(models.values(), 1):
            own = folder / f"model-{place}" if len(models) > 1 else folder
            drawn = {name: each for group in figures(found).values() for name, each in group.items()}
            write_results(own, [*found.summary, *found.notes], tables(found), drawn)
            write_json(own / EVALUATION_FILE, found.model_dump(mode="json"))
        if len(models) > 1:
            drawn = {"realism-against-copies": side_by_side.figure(models)}
            write_results(folder, list(side_by_side.sentences(models)), side_by_side.tables(models), drawn)


def write_results(
    folder: Path, sentences: Sequence[str], shown: Sequence[Table], drawn: Mapping[str, Figure]
) -> None:
    write_text(folder / "summary.txt", as_text(sentences, shown) + "\n")
    for table in shown:
        write_table(folder / f"{table.name}.csv", table.as_records())
        write_text(folder / f"{table.name}.tex", table.as_latex())
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
        for name, figure in drawn.items():
            figure.savefig(folder / f"{name}.pdf")
            figure.savefig(folder / f"{name}.png", dpi=DOTS_PER_INCH)
