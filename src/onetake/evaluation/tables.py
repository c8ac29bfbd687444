"""The findings as tables of text, for the terminal and for the report alike."""

import textwrap
from dataclasses import dataclass

from onetake.evaluation.results import Estimate, Evaluation, Fidelity, Score

WIDTH = 100
REFERENCES = {
    "test": "test clips",
    "val": "validation clips",
    "train": "training clips",
    "folder": "reference clips",
    None: "clips",
}


@dataclass(frozen=True)
class Table:
    title: str
    legend: str
    header: list[str]
    rows: list[list[str]]


def tables(found: Evaluation) -> dict[str, Table]:
    """Those that have rows."""
    every = (_realism, _adherence, _usefulness, _completion, _copies, _steps)
    return {table.title: table for build in every if (table := build(found)).rows}


def as_text(found: Evaluation) -> str:
    blocks = ["\n".join(textwrap.fill(f"- {each}", WIDTH, subsequent_indent="  ") for each in found.summary)]
    for table in tables(found).values():
        rows = [table.header, *table.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        blocks.append("\n".join([textwrap.fill(f"{table.title}. {table.legend}", WIDTH), *lines]))
    return "\n\n".join(blocks)


def _realism(found: Evaluation) -> Table:
    rows = [
        [kind, name, _estimate(each.kernel), _estimate(each.frechet)]
        + [f"{value:.2f}" for value in (each.density, each.coverage, each.spread)]
        for kind, sets in found.realism.items()
        for name, each in sets.items()
    ]
    kinds = " ".join(f"{kind.capitalize()}: {found.features[kind]}." for kind in found.realism)
    legend = (
        f"{found.generated_clips} generated clips against {found.real_clips} {REFERENCES[found.reference]}, "
        f"with 95% intervals. Distances are best at 0 and the rest at 1; the real row shows what to expect. "
        f"{kinds}"
    )
    header = ["features", "clips", "kernel distance", "Fréchet distance", "density", "coverage", "spread"]
    return Table("Realism and diversity", legend, header, rows)


def _adherence(found: Evaluation) -> Table:
    rows = [[each.label, each.judge, _score(each.generated), _score(each.real)] for each in found.adherence]
    legend = "The label read from a clip, against the one asked for. Real clips show how good the judge is."
    return Table("Label adherence", legend, ["label", "judge", "generated clips", "held-out clips"], rows)


def _usefulness(found: Evaluation) -> Table:
    rows = [
        [each.label, str(each.trained_on), _score(each.synthetic), _score(each.real)]
        for each in found.usefulness
    ]
    header = ["label", "clips", "trained on synthetic", "trained on real"]
    return Table("Usefulness", "A predictor's score on real held-out clips.", header, rows)


def _completion(found: Evaluation) -> Table:
    rows = [
        [each.keep, str(each.clips), *map(_fidelity, (each.model, each.repeat, each.blend))]
        for each in found.completion
    ]
    header = ["frames shown", "clips", "model", "repeating", "blending"]
    return Table("Completion", "PSNR and SSIM on the hidden frames.", header, rows)


def _copies(found: Evaluation) -> Table:
    rows = []
    if copies := found.copies:
        similarities = [f"{value:.3f}" for value in (copies.threshold, copies.closest[0].similarity)]
        rows = [
            [f"{copies.share:.1%}", *similarities, str(copies.searched_clips), str(copies.calibration_clips)]
        ]
    legend = "A clip is flagged if it is more like a real clip than 95% of the calibration clips are."
    header = ["flagged", "threshold", "closest pair", "clips searched", "calibration clips"]
    return Table("Copies", legend, header, rows)


def _steps(found: Evaluation) -> Table:
    kinds = list(found.steps[0].kernel) if found.steps else []
    rows = [
        [str(each.steps), str(each.clips), f"{each.seconds_per_clip:.3f}"]
        + [_estimate(each.kernel[kind]) for kind in kinds]
        for each in found.steps
    ]
    legend = f"Time ({found.device}), decoding included{', and kernel distances' * bool(kinds)}."
    return Table("Steps", legend, ["steps", "clips", "seconds a clip", *kinds], rows)


def _estimate(estimate: Estimate) -> str:
    return f"{estimate.value:z.2f} [{estimate.low:z.2f}, {estimate.high:z.2f}]"


def _fidelity(fidelity: Fidelity) -> str:
    return f"{fidelity.psnr:.1f} dB, {fidelity.ssim:.3f}"


def _score(score: Score | None) -> str:
    if score is None:
        return "none"
    if score.accuracy is not None:
        return f"accuracy {score.accuracy:.0%} (commonest {score.majority:.0%})"
    return ("" if score.r2 is None else f"R² {score.r2:.2f}, ") + f"error {score.error:.3g}"
