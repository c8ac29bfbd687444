"""For a paper: tables as CSV and LaTeX, figures as PDF and PNG, and the methods with their sources."""

import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from onetake.data.labels.tables import write_table
from onetake.evaluation.labels.judging import UPDATES_PER_COUNT
from onetake.evaluation.realism.classifier import EXAMPLES
from onetake.evaluation.report import side_by_side
from onetake.evaluation.report.figures import figures
from onetake.evaluation.report.findings import in_words
from onetake.evaluation.report.table import Table, as_text, latex_text
from onetake.evaluation.report.tables import REFERENCES, tables
from onetake.evaluation.report.verdict import with_headline
from onetake.evaluation.results import EVALUATION_FILE, Evaluation
from onetake.system.storage import write_json, write_text

DOTS_PER_INCH = 300


def write_evaluation(folder: Path, found: Evaluation, training: Mapping[str, Any] | None) -> None:
    """`training` is what the run knows of itself."""
    write_results(folder, [*with_headline(found), *found.notes], tables(found), figures(found))
    write_json(folder / EVALUATION_FILE, found.model_dump(mode="json"))
    environment = Environment(loader=PackageLoader(__package__, "."), undefined=StrictUndefined)
    environment.filters |= {"tex": lambda value: latex_text(str(value)), "in_words": in_words}
    paragraph = environment.get_template("methods.tex.jinja").render(
        found=found,
        training=training,
        reference=REFERENCES[found.reference],
        version=version("onetake"),
        examples=EXAMPLES,
        updates=UPDATES_PER_COUNT * found.generated_clips // (found.folds or 1),
    )
    write_text(folder / "methods.tex", " ".join(paragraph.split()) + "\n")
    entries = files(__package__).joinpath("references.bib").read_text(encoding="utf-8").split("\n\n")
    cited = [each for each in entries if f"{{{re.split('[{,]', each)[1]}}}" in paragraph]
    write_text(folder / "references.bib", "\n\n".join(cited).replace("VERSION", version("onetake")) + "\n")


def write_side_by_side(folder: Path, models: Mapping[str, Evaluation]) -> None:
    drawn = {"realism-against-copies": side_by_side.figure(models)}
    write_results(folder, list(side_by_side.sentences(models)), [side_by_side.table(models)], drawn)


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
