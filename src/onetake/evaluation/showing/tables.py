"""An evaluation's tables."""

import math
from collections.abc import Iterator

from onetake.evaluation.results import Evaluation, Score
from onetake.evaluation.showing.table import Cell, Number, Table, number
from onetake.evaluation.usefulness.metrics import ERROR, R2

REFERENCES = {
    "test": "test clips",
    "val": "validation clips",
    "train": "training clips",
    "folder": "reference clips",
    None: "clips",
}


def tables(found: Evaluation) -> list[Table]:
    """Those that have rows."""
    usefulness = _usefulness_study if found.usefulness_studies else _usefulness
    every = (_copies, _realism, _ratios, _effects, _adherence, usefulness, _masks, _completion, _steps)
    return [table for build in every if (table := build(found)).rows]


def kind_name(found: Evaluation, kind: str) -> str:
    return f"{kind} (trained against)" if kind in found.trained_against else kind


def _copies(found: Evaluation) -> Table:
    rows: list[list[Cell]] = []
    if copies := found.copies:
        closest = max((pair.similarity for pair in copies.closest), default=None)
        figures = [Number(copies.share, ".1%"), Number(copies.threshold, ".3f"), number(closest, ".3f")]
        rows = [[copies.verdict, *figures, copies.searched_clips, copies.calibration_clips]]
    legend = "A clip is flagged if it is more like a real clip than 95% of the calibration clips are."
    header = ["copies", "flagged", "threshold", "closest pair", "clips searched", "calibration clips"]
    return Table("copies", "Copies", legend, header, rows)


def _realism(found: Evaluation) -> Table:
    rows: list[list[Cell]] = [
        [
            kind_name(found, kind),
            name,
            *map(Number, (each.kernel, each.frechet)),
            *map(Number, (each.density, each.coverage, each.spread)),
        ]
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
    return Table("realism", "Realism and diversity", legend, header, rows)


def _ratios(found: Evaluation) -> Table:
    names = dict.fromkeys(name for sets in found.ratios.values() for name in sets)
    rows: list[list[Cell]] = [
        [name, *(number(sets.get(name)) for sets in found.ratios.values())] for name in names
    ]
    legend = (
        f"As multiples of the value in the {REFERENCES[found.reference]}, so 1 is as real, with 95% "
        "intervals. Seam: the step across the worst line of the block grid, over the steps beside it. "
        "Flicker: change between neighbouring frames. Travel: coarse change over 8 frames."
    )
    return Table("seam-and-motion", "Seam and amount of motion", legend, ["clips", *found.ratios], rows)


def _effects(found: Evaluation) -> Table:
    rows: list[list[Cell]] = [
        [
            each.label,
            "the first frame" if each.observed else "no frame",
            Number(each.change, ".1f"),
            Number(each.share, ".0%"),
            "almost none" if each.is_none else "yes",
        ]
        for each in found.effects
    ]
    legend = (
        "How much a clip changes when only the label does: in levels of 255, and as a share of its contrast."
    )
    return Table(
        "label-effects", "Label effects", legend, ["label", "given", "change", "share", "effect"], rows
    )


def _adherence(found: Evaluation) -> Table:
    rows = [
        [each.label, each.judge, *row]
        for each in found.adherence
        for row in _scores(each.generated, each.real)
    ]
    legend = "The label read from a clip, against the one asked for. Real clips show how good the judge is."
    header = ["label", "judge", "metric", "generated clips", "held-out clips"]
    return Table("adherence", "Label adherence", legend, header, rows)


def _usefulness_study(found: Evaluation) -> Table:
    rows: list[list[Cell]] = []
    for study in found.usefulness_studies:
        for metric, alone in study.synthetic.items():
            spec = _three_digits(alone.value) if metric == ERROR else ".2f"
            for amount in study.amounts:
                scores = (amount.real.get(metric), alone, amount.both.get(metric), amount.gain.get(metric))
                fair = "no" if amount.generator_saw_more else "yes"
                cells = [amount.patients, amount.clips, *(number(each, spec) for each in scores), fair]
                rows.append([study.label, metric, *cells])
    sets = " ".join(
        f"'{each.label}': {each.synthetic_clips:,} synthetic clips; tested on {each.test_clips:,} clips of "
        f"{each.test_patients:,} patients."
        for each in found.usefulness_studies
    )
    legend = (
        f"One predictor, {found.usefulness_studies[0].predictor}, trained on real clips, on synthetic ones "
        f"and on both, and tested on held-out patients, whom the 95% intervals resample. {sets} A row is not "
        "fair if the generator saw more real clips than the row has, or may have: its gain then overstates "
        "what synthetic clips would add to so little data."
    )
    header = ["label", "metric", "patients", "clips", "real", "synthetic", "both", "both - real", "fair"]
    return Table("usefulness", "Usefulness", legend, header, rows)


def _usefulness(found: Evaluation) -> Table:
    """All that the first release stored, and all that a run with very few patients allows."""
    rows = [
        [each.label, each.trained_on, *row]
        for each in found.usefulness
        for row in _scores(each.synthetic, each.real)
    ]
    header = ["label", "clips", "metric", "trained on synthetic", "trained on real"]
    legend = (
        "A predictor's score on real held-out clips. The generator may have seen more real clips than it did."
    )
    return Table("usefulness", "Usefulness", legend, header, rows)


def _masks(found: Evaluation) -> Table:
    rows: list[list[Cell]] = []
    legend = ""
    if study := found.segmentation:
        rows = [
            ["real", study.real_pairs, Number(study.real, ".3f")],
            ["synthetic", study.synthetic_pairs, Number(study.synthetic, ".3f")],
            ["both", study.real_pairs + study.synthetic_pairs, Number(study.both, ".3f")],
            ["both - real", None, Number(study.gain, ".3f")],
        ]
        legend = (
            f"A small U-Net, trained for {study.steps:,} updates on frames with their masks, and tested on "
            f"{study.test_clips:,} held-out clips of {study.test_patients:,} patients, whom the 95% "
            "intervals resample. The model's own segmenter, which drew the synthetic masks, has "
            f"{study.model.value:.3f}."
        )
    return Table("segmentation", "Segmentation", legend, ["trained on", "pairs", "Dice"], rows)


def _completion(found: Evaluation) -> Table:
    rows: list[list[Cell]] = []
    for each in found.completion:
        ways = (each.model, each.repeat, each.blend)
        rows.append([each.keep, each.clips, "PSNR (dB)", *(Number(way.psnr, ".1f") for way in ways)])
        rows.append([each.keep, each.clips, "SSIM", *(Number(way.ssim, ".3f") for way in ways)])
    header = ["frames shown", "clips", "metric", "model", "repeating", "blending"]
    return Table("completion", "Completion", "Likeness to the hidden frames. Higher is better.", header, rows)


def _steps(found: Evaluation) -> Table:
    kinds = list(found.steps[0].kernel) if found.steps else []
    rows: list[list[Cell]] = [
        [
            each.steps,
            each.clips,
            Number(each.seconds_per_clip, ".3f"),
            *(number(each.kernel.get(kind)) for kind in kinds),
        ]
        for each in found.steps
    ]
    legend = f"Time ({found.device}), decoding included{', and kernel distances' * bool(kinds)}."
    header = ["steps", "clips", "seconds a clip", *(kind_name(found, kind) for kind in kinds)]
    return Table("steps", "Steps", legend, header, rows)


def _three_digits(typical: float) -> str:
    """One format for a column in the label's own units."""
    return f".{max(2 - math.floor(math.log10(typical or 1)), 0)}f"


def _scores(*scores: Score | None) -> Iterator[list[Cell]]:
    """A row for each metric, with a cell for each score."""
    columns = [{} if score is None else _metrics(score) for score in scores]
    for metric in columns[0]:
        yield [metric, *(column.get(metric) for column in columns)]


def _metrics(score: Score) -> dict[str, Number | None]:
    if score.accuracy is None:
        return {R2: number(score.skill or score.r2), ERROR: number(score.error, ".3g")}
    return {"accuracy": Number(score.accuracy, ".0%"), "commonest category": number(score.majority, ".0%")}
