"""Gather a model's real and synthetic clips, and have them read: for adherence and for usefulness."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np

from onetake.data.batches import spread_evenly
from onetake.data.labels import Label
from onetake.errors import ConfigError, DataError
from onetake.evaluation.generating import generate_like
from onetake.evaluation.intervals import FEWEST_PATIENTS, Readings
from onetake.evaluation.labels.adherence import with_truth
from onetake.evaluation.labels.guessing import labelled
from onetake.evaluation.labels.metrics import Target
from onetake.evaluation.labels.network import DESCRIPTION, MOST_FRAMES
from onetake.evaluation.labels.predictors import Predictor, Predictors, Read
from onetake.evaluation.labels.usefulness import train_arms, train_augmented_arms
from onetake.evaluation.real_clips import ClipSet, RealClips, patients_of
from onetake.pipeline import VideoPipeline
from onetake.pipeline.output import describe_label
from onetake.system.hardware import check_fits

# These grow with `--count`: the most real clips of a kind, the synthetic ones, and an arm's updates.
# With fewer synthetic clips the network learns them by heart, and the study understates their use.
REAL_PER_COUNT, SYNTHETIC_PER_COUNT, UPDATES_PER_COUNT = 8, 16, 6
FEWEST_TO_LEARN = 4


def targets_of(pipe: VideoPipeline, real: RealClips) -> list[Target]:
    rows = [clip.entry.labels for clip in real.clips]
    for column in pipe.spec.labels.conditions:
        values = (row.get(column.name) for row in rows)
        if any(each is not None and isinstance(each, str) != bool(column.categories) for each in values):
            raise DataError(f"'{column.name}' has numbers where the model has words, or words for numbers.")
    return [Target.of(column, rows) for column in pipe.spec.labels.conditions]


def class_to_augment(pipe: VideoPipeline, real: RealClips, asked: str) -> tuple[str, Label]:
    name, equals, value = asked.partition("=")
    if not equals:
        raise ConfigError(f"--augment takes COLUMN=VALUE, such as view=A, not '{asked}'.")
    column = pipe.spec.labels.column(name.strip())
    if (label := column.parse(value)) not in column.levels:
        raise ConfigError(
            f"--augment takes a class, and '{column.name}' has {column.describe()}, with no '{value}'."
        )
    known = [each for clip in real.split("train") if (each := clip.entry.labels.get(column.name)) is not None]
    if label not in known or len(known) < FEWEST_TO_LEARN:
        raise ConfigError(f"Too few training clips have {asked} to compare with. Leave --augment out.")
    return column.name, label


class LabelJudge:
    """It holds the training clips, the held-out ones and the synthetic ones, and `rows` are places there."""

    def __init__(
        self,
        pipe: VideoPipeline,
        real: RealClips,
        made: ClipSet,  # the seed's first clips
        seed: int,
        predictor: Predictor | None,
        augment: tuple[str, Label] | None,
    ) -> None:
        self.pipe, self.made, self.seed, self.predictor, self.augment = pipe, made, seed, predictor, augment
        most = REAL_PER_COUNT * len(made)
        kinds = defaultdict(list)  # limited apart, so that no rare class or scarce label is thinned out
        for clip in real.split("train"):
            labels = clip.entry.labels
            kinds[augment and labels.get(augment[0]) == augment[1], {*labels.values()} <= {None}].append(clip)
        self.training = [clip for some in kinds.values() for clip in spread_evenly(some, most)]
        is_whole = all(len(some) <= most or is_bare for (_, is_bare), some in kinds.items())
        self.is_fair = is_whole and not (real.unsearched or real.earlier or real.searches_all)
        test = spread_evenly(real.held_out, most)
        if predictor:
            clips = len(self.training) + len(test) + SYNTHETIC_PER_COUNT * len(made)
            needed = 2 * clips * max(x.nbytes for x in made.pictures)
            check_fits(needed, "Training your own predictor", "Lower --count.")
        known = Counter(k for clip in self.training for k, v in clip.entry.labels.items() if v is not None)
        self.targets = [each for each in targets_of(pipe, real) if known[each.name] >= FEWEST_TO_LEARN]
        frames = min(MOST_FRAMES, max(map(len, made.pictures)))
        self.clips = Predictors(self.targets, frames, UPDATES_PER_COUNT * len(made), seed, pipe.device)
        self.rows, self.tested = (
            self.clips.add(real.pictures(each), [clip.entry.labels for clip in each], bool(predictor))
            for each in (self.training, test)
        )
        self.patients = patients_of(test)

    def read(self) -> Readings:
        """Nothing for a label that too few training clips have."""
        if not self.targets:
            return {}
        generated = self.clips.add(self.made.pictures, self.made.labels, bool(self.predictor))
        has_study = len(set(self.patients)) >= FEWEST_PATIENTS
        synthetic = self._synthetic(generated) if has_study else generated
        truth = self.clips.truth
        judge, found = self.clips.network(truth, [labelled(truth, self.rows)]), Readings()
        sets = {"real": (self.tested, self.patients), "generated": (generated, self.made.patients)}
        for name, (rows, patients) in sets.items():
            for place, read in enumerate(judge(rows) if len(rows) else ()):
                key = ("adherence", self.targets[place].name, "predictor", name)
                found[key] = with_truth(patients, truth[rows, place], {"found": read})
        return found | (self._usefulness(judge, synthetic) if has_study else {})

    def _synthetic(self, generated: np.ndarray) -> np.ndarray:
        """The rows of the study's synthetic clips. They are made `--count` at a time, to spare memory."""
        count, labels = len(generated), dict([self.augment]) if self.augment else None
        parts, wanted = [generated], SYNTHETIC_PER_COUNT * count
        if self.augment:  # as many as the commonest class has, and at least twice as many as it had
            sizes = Counter(clip.entry.labels.get(self.augment[0]) for clip in self.training)
            own = sizes[self.augment[1]]
            parts, wanted = [], max(2 * own, *(sizes[each] for each in sizes if each is not None)) - own
        for first in range(sum(map(len, parts)), wanted, count):
            more = generate_like(
                self.pipe, self.training, min(count, wanted - first), self.seed, None, first, labels
            )
            parts.append(self.clips.add(more.pictures, more.labels, bool(self.predictor)))
        return np.concatenate(parts)

    def _usefulness(self, judge: Read, synthetic: np.ndarray) -> Readings:
        truth, train, studied = self.clips.truth, self.clips.network, range(len(self.targets))
        if self.predictor:
            train = partial(self.clips.own, self.predictor)
            judge = train(truth, [labelled(truth, self.rows)])
        if self.augment:
            place = [target.name for target in self.targets].index(self.augment[0])
            own = self.rows[truth[self.rows, place] == self.targets[place].encode(self.augment[1])]
            arms = train_augmented_arms(train, judge, truth, self.rows, own, synthetic)
            studied = range(place, place + 1)
        else:
            arms = train_arms(train, judge, self.targets, truth, self.rows, synthetic)
        answers = {arm: read(self.tested) for arm, read in arms.items()}
        return {
            ("usefulness", self.targets[place].name): with_truth(
                self.patients,
                truth[self.tested, place],
                {arm: each[place] for arm, each in answers.items()},
                predictor="your own model" if self.predictor else DESCRIPTION,
                augmented=describe_label(self.augment[1]) if self.augment else "",
                real_clips=int(np.isfinite(truth[self.rows, place]).sum()),
                synthetic_clips=len(synthetic),
                fair=self.is_fair,
            )
            for place in studied
        }
