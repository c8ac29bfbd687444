"""Scores for `recipe.py`: realism, the label, the spread and copies, against clips kept from training."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import onetake
from onetake.data import phantom
from onetake.data.batches import spread_evenly
from onetake.data.labels import Labels
from onetake.data.windows import WindowedClip
from onetake.evaluation import realism
from onetake.evaluation.adherence import Examples, predicted_adherence
from onetake.evaluation.distances import spread
from onetake.evaluation.network_features import NetworkFeatures
from onetake.media import read_video, write_video
from onetake.models.pixels import from_pictures, to_pictures
from onetake.run.clips import clips_of_run, read_run_config

Labelled = tuple[list[np.ndarray], list[Labels]]


class Judge:
    def __init__(self, run: Path, is_phantom: bool, final: bool, count: int) -> None:
        self.pipe, self.is_phantom, self.final = onetake.load(run), is_phantom, final
        self.real = clips_of_run(run, read_run_config(run, "Delete --out and begin again."), self.pipe)
        training, held_out = self.real.split("train"), self.real.split("val")
        self.training = self._windows(training, count)
        if is_phantom:
            self.clips, self.labels = self._fresh(2 * count)
        else:  # every other held-out clip is kept for the final stage
            self.clips, self.labels = self._windows(held_out[final::2], 2 * count)
        self.screen = self.real.screen(training, held_out) if final else None
        self.network = NetworkFeatures("facebook/dinov2-small", torch.device("cpu"))
        self.features = realism.extract(self.clips, self.network)
        self.anatomy = list(map(phantom.measure, self.clips[:count])) if is_phantom else []

    def floors(self) -> dict[str, dict[str, str]]:
        (clips, labels), tokenizer = self.training, self.pipe.tokenizer
        videos = (tokenizer.decode(tokenizer.encode(from_pictures(clip[None])), len(clip)) for clip in clips)
        return {
            "reconstructed training clips": self.score([to_pictures(each)[0] for each in videos], labels),
            "training clips": self.score(clips, labels),
        }

    def score_model(self, pipe: onetake.VideoPipeline, steps: int) -> dict[str, str]:
        """Clips of the training clips' shapes and labels, from noise alone."""
        clips = [
            pipe(frames=len(like), size=like.shape[1:3], conditions=labels, seed=seed, steps=steps).frames[0]
            for seed, (like, labels) in enumerate(zip(*self.training, strict=True))
        ]
        return self.score(clips, self.training[1])

    def score(self, clips: list[np.ndarray], labels: list[Labels]) -> dict[str, str]:
        features = realism.extract(clips, self.network)
        row = {
            kind: f"{each.value:.2f}" + f" ({each.low:.2f} to {each.high:.2f})" * self.final
            for kind, each in realism.kernel_distances(features, self.features, 0).items()
        }
        if self.is_phantom:
            measured, asked = list(map(phantom.measure, clips)), np.array([each["ef"] for each in labels])
            row["R²"] = f"{1 - np.mean(([each.ef for each in measured] - asked) ** 2) / asked.var():.3f}"
            ratios = phantom.spread_ratios(measured, self.anatomy)
            row[f"spread of {', '.join(ratios)}"] = ", ".join(f"{ratio:.0%}" for ratio in ratios.values())
        else:
            sets = (self.training, (self.clips, self.labels), (clips, labels))
            found = predicted_adherence(
                self.pipe.spec.labels.names[0], *(Examples.of(*each) for each in sets)
            )
            row["label"] = (
                f"{found.generated.accuracy if found.generated.r2 is None else found.generated.r2:.2f}"
            )
            row["spread"] = f"{spread(features['appearance']) / spread(self.features['appearance']):.0%}"
        if self.screen:
            row["copies"] = f"{np.mean(list(map(self.screen.flags, self.screen.nearest(clips)))):.0%}"
        return row

    def _windows(self, clips: Sequence[WindowedClip], most: int) -> Labelled:
        chosen = spread_evenly([(clip, window) for clip in clips for window in range(len(clip.starts))], most)
        pictures = [self.real.cache.window(clip, window).movedim(0, -1).numpy() for clip, window in chosen]
        return pictures, [clip.entry.labels for clip, _ in chosen]

    def _fresh(self, count: int) -> Labelled:
        """New phantom clips, which pass through the codec as the training clips did."""
        rng, clips = np.random.default_rng([2**32, self.final]), []
        efs = rng.uniform(*phantom.EF_RANGE, count)
        with TemporaryDirectory() as scratch:
            for ef, like in zip(efs, self.training[0] * 2, strict=True):
                clip = phantom.draw_clip(rng, ef, len(like), rng.random())
                write_video(Path(scratch, "clip.mp4"), clip, phantom.FPS)
                clips.append(read_video(Path(scratch, "clip.mp4")).frames)
        return clips, [{"ef": ef} for ef in efs]
