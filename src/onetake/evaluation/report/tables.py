"""An evaluation's tables."""

from collections.abc import Iterator

from onetake.evaluation.labels.metrics import ERROR, R2, RECALL
from onetake.evaluation.report.of_labels import ENOUGH_PATIENTS
from onetake.evaluation.report.table import Cell, Number, Table, number
from onetake.evaluation.results import Evaluation, Score

REFERENCES = {
    "test": "held-out test clips",
    "val": "held-out validation clips",
    "train": "training clips",
    "folder": "reference clips",
    None: "clips",
}


def tables_by_topic(found: Evaluation) -> dict[str, list[Table]]:
    """Those that have rows."""
    every = {
        "Realism": [_told(found), _distances(found), _ratios(found)],
        "Labels": [_adherence(found)],
        "Copies": [_copies(found)],
        "Usefulness": [_usefulness(found, by_class=False), _usefulness(found, by_class=True), _masks(found)],
        "Completion and speed": [_completion(found), _steps(found)],
    }
    return {topic: [table for table in each if table.rows] for topic, each in every.items()}


def tables(found: Evaluation) -> list[Table]:
    return [table for each in tables_by_topic(found).values() for table in each]


def set_name(found: Evaluation, name: str) -> str:
    """The set that is stored as `real` holds other real clips than the reference."""
    return name if name != "real" else "training" if found.reference in ("test", "val") else "other real"


def _told(found: Evaluation) -> Table:
    names = dict.fromkeys(name for sets in found.told.values() for name in sets)
    rows = [[name, *(number(sets.get(name), ".0%") for sets in found.told.values())] for name in names]
    legend = (
        f"How often a simple classifier tells these clips from {found.real_clips} "
        f"{REFERENCES[found.reference]}, with 95% intervals. 50% is guessing, and is best."
    )
    return Table("told-apart", "Told from real", legend, ["clips", *(f"by {v}" for v in found.told)], rows)


def _distances(found: Evaluation) -> Table:
    rows: list[list[Cell]] = [
        [kind, set_name(found, name), Number(x.kernel), *map(Number, (x.density, x.coverage, x.spread))]
        for kind, sets in found.realism.items()
        for name, x in sets.items()
    ]
    kinds = " ".join(f"{kind.capitalize()}: {found.features[kind]}." for kind in found.realism)
    legend = (
        f"{found.generated_clips} generated clips against {found.real_clips} {REFERENCES[found.reference]}. "
        f"The distance is best at 0, where less is chance, and the rest at 1. With few real clips, "
        f"compare with the row of the training clips. {kinds}"
    )
    header = ["features", "clips", "kernel distance", "density", "coverage", "spread"]
    return Table("realism", "Distance and variety", legend, header, rows)


def _ratios(found: Evaluation) -> Table:
    names = dict.fromkeys(name for sets in found.ratios.values() for name in sets)
    rows = [[set_name(found, x), *(number(sets.get(x)) for sets in found.ratios.values())] for x in names]
    legend = f"As multiples of the value in the {REFERENCES[found.reference]}, so 1 is as real."
    return Table("seam-and-motion", "Seams and motion", legend, ["clips", *found.ratios], rows)


def _adherence(found: Evaluation) -> Table:
    rows = [
        [each.label, each.judge, *row]
        for each in found.adherence
        for row in _scores(each.generated, each.real)
    ]
    legend = "The label read from a clip, against the one asked for. Held-out clips test the judge."
    header = ["label", "judge", "metric", "generated clips", "held-out clips"]
    return Table("adherence", "Label adherence", legend, header, rows)


def _copies(found: Evaluation) -> Table:
    rows: list[list[Cell]] = []
    if copies := found.copies:
        closest = max((pair.similarity for pair in copies.closest), default=None)
        figures = [Number(copies.share, ".1%"), Number(copies.threshold, ".3f"), number(closest, ".3f")]
        rows = [[copies.verdict, *figures, copies.searched_clips, copies.calibration_clips]]
    legend = "A clip is flagged if it is more like a real clip than 95% of the calibration clips are."
    header = ["copies", "flagged", "threshold", "closest pair", "clips searched", "calibration clips"]
    return Table("copies", "Copies", legend, header, rows)


def _usefulness(found: Evaluation, by_class: bool) -> Table:
    studies = found.usefulness_studies
    arms = dict.fromkeys(arm for study in studies for arm in study.scores)
    rivals = dict.fromkeys(arm for study in studies for arm in study.gains)
    rows: list[list[Cell]] = []
    for study in studies:
        for metric in study.scores["real"]:
            if metric.startswith(RECALL) == by_class:
                figures = [*map(study.scores.get, arms), *map(study.gains.get, rivals)]
                cells = [
                    number((each or {}).get(metric), ".3g" if metric == ERROR else ".2f") for each in figures
                ]
                counts = [study.real_clips, study.synthetic_clips, "yes" if study.fair else "no"]
                rows.append([study.label, metric, *cells, *([] if by_class else counts)])
    header = ["label", "metric", *arms, *(f"both - {arm}" for arm in rivals)]
    if by_class:
        return Table("usefulness-by-class", "Usefulness by class", "Each class's recall.", header, rows)
    legend = (
        f"One predictor, {studies[0].predictor if studies else ''}, is trained on the real training clips, "
        "on synthetic ones and on both, and is tested on held-out patients, whom the 95% intervals resample."
    )
    if any(study.test_patients < ENOUGH_PATIENTS for study in studies):
        legend += f" Under {ENOUGH_PATIENTS} were tested, so these intervals are too narrow to quote."
    return Table("usefulness", "Usefulness", legend, [*header, "real clips", "synthetic clips", "fair"], rows)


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
    rows: list[list[Cell]] = []
    for each in found.steps:
        distances = (number(each.kernel.get(kind)) for kind in kinds)
        rows.append([each.steps, each.clips, Number(each.seconds_per_clip, ".3f"), *distances])
    legend = f"Time ({found.device}), decoding included{', and kernel distances' * bool(kinds)}."
    header = ["steps", "clips", "seconds a clip", *kinds]
    return Table("steps", "Steps", legend, header, rows)


def _scores(*scores: Score | None) -> Iterator[list[Cell]]:
    """A row for each metric, with a cell for each score."""
    columns = [{} if score is None else _metrics(score) for score in scores]
    for metric in columns[0]:
        yield [metric, *(column.get(metric) for column in columns)]


def _metrics(score: Score) -> dict[str, Number | None]:
    if score.accuracy is None:
        return {R2: number(score.skill or score.r2), ERROR: number(score.error, ".3g")}
    return {"accuracy": Number(score.accuracy, ".0%"), "skill": number(score.skill)}
