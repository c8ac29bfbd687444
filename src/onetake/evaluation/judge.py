"""Judge a model against real clips, measure by measure, or one set of clips against another."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from onetake.data.batches import spread_evenly
from onetake.data.windows import WindowedClip, cache_key
from onetake.evaluation.copies.searching import find_copies
from onetake.evaluation.generating import generate_like, labels_like, reconstruct
from onetake.evaluation.intervals import FEWEST_PATIENTS
from onetake.evaluation.labels.adherence import Measure, measured
from onetake.evaluation.labels.effect import label_effects
from onetake.evaluation.labels.judging import LabelJudge, class_to_augment, targets_of
from onetake.evaluation.labels.predictors import Predictor
from onetake.evaluation.labels.segmentation import read_segmentation
from onetake.evaluation.real_clips import ClipSet, RealClips, in_two, patients_of
from onetake.evaluation.realism.comparison import Comparison
from onetake.evaluation.realism.completion import score_completion
from onetake.evaluation.realism.network_features import FeatureNetwork
from onetake.evaluation.results import Completion, Evaluation, Steps
from onetake.evaluation.scoring import Measured
from onetake.models import retired
from onetake.pipeline import VideoPipeline
from onetake.system.hardware import check_fits
from onetake.system.progress import bar

STEP_COUNTS = (1, 2, 4, 16)
FEWEST, FEWEST_PER_STAGE = 2, 4  # clips in a set


@dataclass(frozen=True)
class Judge:
    """What cannot be measured becomes a note that says why."""

    count: int
    seed: int
    device: torch.device
    network: FeatureNetwork | None
    measure: Measure | None = None
    predictor: Predictor | None = None
    augment: str | None = None

    def of_clips(self, made: RealClips, real: RealClips) -> Measured:
        found, judged = self._begun(), spread_evenly(made.clips, self.count)
        generated, (reference, others) = made.read(judged), in_two(real.clips)
        found.reference, found.generated_clips = "folder", len(judged)
        comparison = self._comparison(found, real, reference, others)
        readings = comparison.fill(found, {"generated": generated})
        names = [clip.entry.name for clip in judged]
        found.copies = find_copies(replace(real, searches_all=True), generated.pictures, names)
        if len(judged) < len(made.clips):
            found.notes.append(f"{len(judged):,} of {len(made.clips):,} clips were judged. Raise --count.")
        return Measured(found, readings, [])

    def of_model(self, pipe: VideoPipeline, real: RealClips) -> Measured:
        found, targets = self._begun(), targets_of(pipe, real)
        augment = class_to_augment(pipe, real, self.augment) if self.augment else None
        reference, others = real.held_out, real.split("train")
        found.reference, found.generated_clips = "test" if real.split("test") else "val", self.count
        if len(reference) < FEWEST:
            found.reference, (reference, others) = "train", in_two(others)
        reference, others = spread_evenly(reference, self.count), spread_evenly(others, 2 * self.count)
        largest = max(clip.frames * clip.size[0] * clip.size[1] for clip in reference) * real.data.channels
        check_fits(5 * self.count * largest, "That many clips", "Lower --count.")
        found.notes += real.doubts()
        # Only earlier releases trained against a vision transformer, and only they made these networks.
        is_earlier = pipe.generator.RETIRED or isinstance(pipe.tokenizer, retired.TOKENIZERS)
        if is_earlier and self.network and self.network.may_flatter:
            found.trained_against = [self.network.kind]
        if pipe.spec.observe.share == 1:
            found.notes.append("This model always saw a real frame in training, and is given none here.")
        with bar("Evaluating") as advance:
            advance(0, 10, "realism")
            made = generate_like(pipe, reference, self.count, self.seed)
            # Neither set holds a clip that is reconstructed, which would make the two seem too alike.
            comparison = self._comparison(found, real, reference, others[::2])
            originals = real.read(others[1::2])
            decoded = [*reconstruct(pipe.tokenizer, originals.pictures, self.seed)]
            readings = comparison.fill(
                found, {"generated": made, "reconstructed": replace(originals, pictures=decoded)}
            )
            advance(2, 10, "copies")
            found.copies = find_copies(real, made.pictures)
            advance(3, 10, "labels and usefulness")
            if targets:
                found.effects = label_effects(pipe, self.seed, noises=1)
                readings |= LabelJudge(pipe, real, made, self.seed, self.predictor, augment).read()
            if self.measure:
                held_out = real.read(spread_evenly(real.held_out, self.count))
                readings |= measured(self.measure, targets, {"real": held_out, "generated": made})
            advance(7, 10, "masks" if pipe.segmenter else "")
            if pipe.segmenter and (dice := read_segmentation(pipe, real, self.count, self.seed)):
                readings["segmentation",] = dice
            elif pipe.segmenter:
                found.notes.append(
                    f"The segmentation study needs masks of {FEWEST_PATIENTS} held-out patients."
                )
            advance(8, 10, "completion and steps")
            if pipe.spec.observe.share:
                usable = [clip for clip in real.held_out if clip.frames > 1 and clip.size in pipe.sizes]
                found.completion = _completion(
                    pipe, real.read(spread_evenly(usable, max(self.count // 8, FEWEST_PER_STAGE))), self.seed
                )
            found.steps = self._time_steps(pipe, reference, comparison)
            advance(10, 10)
        return Measured(found, readings, targets)

    def of_speed(self, pipe: VideoPipeline) -> Evaluation:
        found = self._begun()
        found.steps = self._time_steps(pipe)
        found.notes.append(
            "This run was trained on latents, so it has no real pictures and only its speed is measured. "
            "Make clips with `sample --tokenizer`, and compare them with real ones by `evaluate --against`."
        )
        return found

    def _begun(self) -> Evaluation:
        return Evaluation(seed=self.seed, device=self.device.type)

    def _comparison(self, found: Evaluation, real: RealClips, *sets: Sequence[WindowedClip]) -> Comparison:
        reference, known = (spread_evenly(each, self.count) for each in sets)
        found.real_clips, found.real_patients = len(reference), len(set(patients_of(reference)))
        found.reference_digest = cache_key(sorted(clip.key for clip in reference))
        return Comparison(real.read(reference), real.read(known), self.network, self.seed)

    def _time_steps(
        self, pipe: VideoPipeline, like: Sequence[WindowedClip] = (), comparison: Comparison | None = None
    ) -> list[Steps]:
        """With each one's kernel distances, if there are real clips."""
        count, timed = min(max(self.count // 4 * bool(like), FEWEST_PER_STAGE), self.count), []
        pipe(seed=self.seed, steps=1)  # the first call is slow
        for steps in STEP_COUNTS:
            started = time.perf_counter()
            made = generate_like(pipe, like, count, self.seed, steps) if like else pipe(count, steps=steps)
            seconds = (time.perf_counter() - started) / count
            kernel = comparison.kernel_distances(made) if comparison and isinstance(made, ClipSet) else {}
            timed.append(Steps(steps=steps, clips=count, seconds_per_clip=seconds, kernel=kernel))
        return timed


def _completion(pipe: VideoPipeline, clips: ClipSet, seed: int) -> list[Completion]:
    def complete(place: int, observed: dict[int, np.ndarray]) -> np.ndarray:
        labels = labels_like(pipe, clips.labels[place])
        frames, height, width, _ = clips.pictures[place].shape
        made = pipe(1, frames, labels, seed, size=(height, width), observed=observed, indices=[place]).frames
        assert made is not None
        return made[0]

    return score_completion(clips.pictures, complete, clips.patients)
