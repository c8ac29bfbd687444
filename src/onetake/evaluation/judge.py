"""The stages of judging a run."""

import time
from collections.abc import Sequence

import numpy as np

from onetake.data.batches import spread_evenly
from onetake.data.labels import Labels
from onetake.data.windows import cache_key
from onetake.errors import DataError
from onetake.evaluation.adherence import (
    Examples,
    Measure,
    measured_adherence,
    predicted_adherence,
    usefulness,
)
from onetake.evaluation.completion import score_completion
from onetake.evaluation.effect import label_effects
from onetake.evaluation.generating import generate_like, reconstruct
from onetake.evaluation.network_features import NetworkFeatures
from onetake.evaluation.patients import held_out_clips, patients_of
from onetake.evaluation.ratios import Statistics, ratios
from onetake.evaluation.real_clips import RealClips
from onetake.evaluation.realism import FEWEST, Features, compare, extract, kernel_distances
from onetake.evaluation.results import Evaluation, Steps
from onetake.evaluation.segmentation import study_segmentation
from onetake.evaluation.usefulness.learners import Predictor
from onetake.evaluation.usefulness.of_run import study_usefulness
from onetake.pipeline import VideoPipeline
from onetake.system.hardware import check_fits
from onetake.system.progress import bar

STEP_COUNTS = (1, 2, 4, 16)
PREDICTOR_CLIPS = 1024
FEWEST_PER_STAGE = 4


class RunJudge:
    """Fills in `found`. What cannot be measured on this run becomes a note that says why."""

    def __init__(
        self,
        found: Evaluation,
        pipe: VideoPipeline,
        real: RealClips,
        count: int,
        network: NetworkFeatures,
    ) -> None:
        self.found, self.pipe, self.real, self.count, self.network = found, pipe, real, count, network
        self.training = real.split("train")
        self.held_out = spread_evenly(held_out_clips(real), count)
        if len(self.held_out) >= FEWEST:
            found.reference = "test" if real.split("test") else "val"
            self.reference, self.others = self.held_out, spread_evenly(self.training, count)
        else:
            some = spread_evenly(self.training, 2 * count)
            found.reference, self.reference, self.others = "train", some[::2], some[1::2]
        found.real_clips, found.generated_clips = len(self.reference), count
        found.real_patients = len(set(patients_of(self.reference)))
        found.reference_digest = cache_key(sorted(clip.key for clip in self.reference))

    def judge(self, measure: Measure | None, predictor: Predictor | None) -> None:
        self._check_labels()
        self.found.notes += self.real.doubts()
        if self.pipe.spec.observe.share == 1:
            self._note("This model always saw a real frame in training. Only completion gives it one here.")
        largest = max(clip.frames * clip.size[0] * clip.size[1] for clip in self.reference)
        check_fits(3 * self.count * largest * self.real.data.channels, "That many clips", "Lower --count.")
        with bar("Evaluating") as advance:
            advance(0, 10, "sampling")
            made, labels = generate_like(self.pipe, self.reference, self.count, self.found.seed)
            advance(1, 10, "labels")
            self._labels(made, labels, measure)
            self._effects()
            advance(2, 10, "realism")
            reference = extract(self.real.pictures(self.reference), self.network)
            self._realism(made, reference)
            advance(4, 10, "completion and copies")
            self._completion()
            self._copies(made)
            advance(5, 10, "usefulness")
            if self.pipe.spec.labels.conditions:
                study_usefulness(self.found, self.pipe, self.real, self.network, predictor)
            if self.pipe.segmenter:
                advance(6, 10, "segmentation")
                study_segmentation(self.found, self.pipe, self.real)
            advance(8, 10, "steps")
            self.found.steps = [self._at_steps(steps, reference) for steps in STEP_COUNTS]
            advance(10, 10)

    def _note(self, text: str) -> None:
        self.found.notes.append(text)

    def _check_labels(self) -> None:
        for column in self.pipe.spec.labels.conditions:
            values = (clip.entry.labels.get(column.name) for clip in self.real.clips)
            if any(each is not None and isinstance(each, str) != bool(column.categories) for each in values):
                raise DataError(
                    f"'{column.name}' has changed between numbers and words since the training. "
                    "Put the table back as it was."
                )

    def _realism(self, made: Sequence[np.ndarray], reference: Features) -> None:
        # Other clips than the reference are reconstructed: a set that held its originals would seem too near.
        others, patients = list(self.real.pictures(self.others)), patients_of(self.others)
        sets = {
            "generated": (made, None),
            "reconstructed": (list(reconstruct(self.pipe.tokenizer, others, self.found.seed)), patients),
            "real": (others, patients),
        }
        features = {name: extract(clips, self.network) for name, (clips, _) in sets.items()}
        self.found.realism = compare(features, reference, self.found.seed)
        real = Statistics.of(self.real.pictures(self.reference), patients_of(self.reference))
        statistics = {name: Statistics.of(*each) for name, each in sets.items()}
        self.found.ratios = ratios(statistics, real, self.found.seed)
        if not self.found.realism:
            self._note("Realism and diversity need more real clips than this run has.")
        elif "motion" not in self.found.realism:
            self._note("Motion is not judged, since the real clips are stills.")

    def _labels(self, made: Sequence[np.ndarray], labels: Sequence[Labels], measure: Measure | None) -> None:
        schema, found = self.pipe.spec.labels, self.found
        if not schema.conditions:
            self._note("This model takes no labels, so adherence and usefulness are not measured.")
            return
        training, held_out = (
            Examples.of(self.real.pictures(clips), [clip.entry.labels for clip in clips], patients_of(clips))
            for clips in (spread_evenly(self.training, PREDICTOR_CLIPS), self.held_out)
        )
        sets = (training, held_out, Examples.of(made, labels))
        for name in schema.names:
            if adherence := predicted_adherence(name, *sets):
                found.adherence.append(adherence)
            else:
                self._note(f"Too few clips have the label '{name}' for a predictor to learn it.")
            if useful := usefulness(name, *sets):
                found.usefulness.append(useful)
        if measure:
            real = zip(self.real.pictures(self.held_out), held_out.labels, strict=True)
            generated = zip(made, labels, strict=True)
            found.adherence += measured_adherence(measure, schema, real, generated, held_out.patients)

    def _effects(self) -> None:
        self.found.effects = label_effects(self.pipe, self.found.seed)
        if self.pipe.spec.observe.share and self.pipe.spec.window > 1:
            picture = next(self.real.pictures(self.reference[:1]))[0]
            self.found.effects += label_effects(self.pipe, self.found.seed, observed={0: picture})

    def _completion(self) -> None:
        spec = self.pipe.spec
        usable = [clip for clip in self.held_out if clip.frames > 1 and clip.size in self.pipe.sizes]
        if not spec.observe.share:
            self._note("Completion is not measured, since this model was trained without observed frames.")
            return
        if not usable:
            self._note("Completion is not measured: it needs held-out clips of several frames.")
            return
        clips = spread_evenly(usable, max(self.count // 8, FEWEST_PER_STAGE))

        def complete(place: int, observed: dict[int, np.ndarray]) -> np.ndarray:
            clip = clips[place]
            output = self.pipe(
                frames=clip.frames,
                conditions=spec.labels.within_range(clip.entry.labels),
                seed=self.found.seed,
                size=clip.size,
                observed=observed,
                indices=[place],
            )
            assert output.frames is not None
            return output.frames[0]

        self.found.completion = score_completion(
            list(self.real.pictures(clips)), complete, patients_of(clips)
        )

    def _copies(self, made: Sequence[np.ndarray]) -> None:
        self.found.copies = self.real.find_copies(made)
        if not self.found.copies:
            self._note("A model trained on one clip can only copy it, so copies were not screened.")

    def _at_steps(self, steps: int, reference: Features) -> Steps:
        count = min(max(self.count // 4, FEWEST_PER_STAGE), self.count)
        started = time.perf_counter()
        made, _ = generate_like(self.pipe, self.reference, count, self.found.seed, steps)
        seconds = (time.perf_counter() - started) / count
        kernel = kernel_distances(extract(made, self.network), reference, self.found.seed)
        return Steps(steps=steps, clips=count, seconds_per_clip=seconds, kernel=kernel)


def time_steps(pipe: VideoPipeline, seed: int, count: int) -> list[Steps]:
    """For a model whose quality cannot be judged."""
    pipe(seed=seed, steps=1)  # the first call is slow
    timed = []
    for steps in STEP_COUNTS:
        started = time.perf_counter()
        pipe(count, seed=seed, steps=steps)
        seconds = (time.perf_counter() - started) / count
        timed.append(Steps(steps=steps, clips=count, seconds_per_clip=seconds, kernel={}))
    return timed
