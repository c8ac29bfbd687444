"""Readers' accuracy and their agreement. 50% is guessing."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel

from onetake.evaluation.intervals import Bootstrap, Estimate, divide, proportion
from onetake.evaluation.reader_study.files import STUDY_FORMAT_VERSION, Answers, Key
from onetake.evaluation.report.findings import in_words
from onetake.evaluation.report.table import Cell, Number, Table, number

CHANCE, MARGIN = 0.5, 0.1  # readers "could not tell" only if the whole interval is this near to chance


class Accuracy(BaseModel):
    answers: int
    accuracy: Estimate
    real_called_real: float
    generated_called_generated: float


class Scores(BaseModel):
    format_version: int = STUDY_FORMAT_VERSION
    study: str
    model_digest: str
    summary: list[str] = []
    clips: int
    readers: dict[str, Accuracy]
    pooled: Accuracy
    agreement: float | None = None  # the share of pairs of readers that answer a clip alike
    kappa: Estimate | None = None  # Fleiss'; None for one reader, or if all answers are the same


def score(key: Key, readers: Sequence[Answers]) -> Scores:
    is_real = np.array([clip.truth == "real" for clip in key.clips])
    called_real = np.array([[answer == "real" for answer in each.answers] for each in readers])
    is_right = called_real == is_real  # (readers, clips)
    clips = Bootstrap([clip.patient for clip in key.clips], "clips")

    def accuracy(rows: np.ndarray) -> Accuracy:
        return Accuracy(
            answers=rows.size,
            accuracy=_accuracy(rows, clips),
            real_called_real=rows[:, is_real].mean(),
            generated_called_generated=rows[:, ~is_real].mean(),
        )

    each_reader = {each.reader: accuracy(row[None]) for each, row in zip(readers, is_right, strict=True)}
    scores = Scores(
        study=key.study,
        model_digest=key.model_digest,
        clips=len(key.clips),
        readers=each_reader,
        pooled=accuracy(is_right),
    )
    if len(readers) > 1:
        votes = np.stack([called_real.sum(0), (~called_real).sum(0)], axis=1)
        agreement, kappa = fleiss_kappa(votes, clips.weights)
        scores.agreement, scores.kappa = float(agreement[0]), clips.interval(kappa)
    scores.summary = [*_sentences(scores, is_right), *key.notes]
    return scores


def fleiss_kappa(votes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Agreement P and (P - Pe) / (1 - Pe), from votes (clips, answers) and weights (resamples, clips)."""
    readers, total = votes[0].sum(), weights.sum(1)
    agreement = weights @ (votes * (votes - 1)).sum(1) / (readers * (readers - 1) * total)
    by_chance = ((weights @ votes / (readers * total[:, None])) ** 2).sum(1)
    return agreement, divide(agreement - by_chance, 1 - by_chance)


def _accuracy(is_right: np.ndarray, clips: Bootstrap) -> Estimate:
    """Answers are not independent: readers share clips, and clips share patients. So both are resampled."""
    readers = Bootstrap([None] * len(is_right), "readers").weights
    shares = (readers @ is_right * clips.weights).sum(1) / (len(is_right) * clips.weights.sum(1))
    return clips.share(shares, is_right.size) or proportion(is_right.sum(), is_right.size)


def _is_off_chance(estimate: Estimate) -> bool:
    """Answers that are wrong more often than chance also tell the two sets apart."""
    return not estimate.low <= CHANCE <= estimate.high


def _sentences(scores: Scores, is_right: np.ndarray) -> Iterator[str]:
    pooled, count = scores.pooled.accuracy, len(scores.readers)
    # One sharp reader is enough to show a difference. Bonferroni's correction allows for luck among many.
    sharp = [
        f"'{name}'"
        for (name, each), row in zip(scores.readers.items(), is_right, strict=True)
        if _is_off_chance(each.accuracy)
        and _is_off_chance(proportion(int(row.sum()), len(row), 1 - 0.05 / count))
    ]
    monotone = [
        f"'{name}'"
        for name, each in scores.readers.items()
        if {each.real_called_real, each.generated_called_generated} == {0, 1}
    ]
    if _is_off_chance(pooled):
        swapped = ", though they took each for the other" * (pooled.value < CHANCE)
        verdict = f"Readers told generated clips from real ones{swapped}"
    elif sharp:
        verdict = f"Some readers, {in_words(sharp)}, told generated clips from real ones"
    elif not monotone and pooled.low >= CHANCE - MARGIN and pooled.high <= CHANCE + MARGIN:
        verdict = "Readers could not tell generated clips from real ones"
    else:
        verdict = "It takes more clips or readers to say whether generated clips can be told from real ones"
    readers = "1 reader was" if count == 1 else f"{count} readers were"
    right = pooled.text(".0%")
    yield f"{verdict}: on {scores.clips} clips, {readers} right in {right}. Guessing gives 50%."
    if monotone:
        yield f"{in_words(monotone)} gave every clip the same answer, which always scores 50%."
    if scores.agreement is not None:
        kappa = f"is {scores.kappa.text()}, where 0 is chance" if scores.kappa else "is undefined"
        who = "The two readers" if count == 2 else f"On average, any two of the {count} readers"
        yield f"{who} agree on {scores.agreement:.0%} of the clips. Fleiss' kappa {kappa}."


def score_tables(scores: Scores) -> list[Table]:
    several = len(scores.readers) > 1
    rows: list[list[Cell]] = []
    for name, each in [*scores.readers.items(), *[("all readers", scores.pooled)] * several]:
        shares = (each.accuracy, each.real_called_real, each.generated_called_generated)
        rows.append([name, each.answers, *(Number(share, ".0%") for share in shares)])
    header = ["reader", "answers", "accuracy", "real called real", "generated called generated"]
    legend = f"{scores.clips} clips, half of them real. The 95% intervals resample patients and readers."
    tables = [Table("readers", "Reader study", legend, header, rows)]
    if several:
        row: list[Cell] = [len(scores.readers), number(scores.agreement, ".0%"), number(scores.kappa)]
        legend = "How often two readers answer a clip alike, and Fleiss' kappa with its 95% interval."
        tables.append(Table("agreement", "Agreement", legend, ["readers", "agreement", "kappa"], [row]))
    return tables
