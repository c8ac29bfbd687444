"""Set generated clips beside real ones, by every measure of realism."""

from collections.abc import Mapping

import numpy as np

from onetake.evaluation.intervals import Estimate, Readings
from onetake.evaluation.real_clips import ClipSet
from onetake.evaluation.realism import features
from onetake.evaluation.realism.artifacts import ratios
from onetake.evaluation.realism.classifier import classify
from onetake.evaluation.realism.distances import Points, likeness
from onetake.evaluation.realism.network_features import FeatureNetwork
from onetake.evaluation.results import Evaluation

BATCH = 16


class Comparison:
    """Against the `reference` clips. `known` are other patients' real clips, for the classifier to learn."""

    def __init__(self, reference: ClipSet, known: ClipSet, network: FeatureNetwork | None, seed: int) -> None:
        self.reference, self.network, self.seed = reference, network, seed
        self.kinds = {network.kind: network.description} if network else {}
        self.kinds |= {"texture": features.TEXTURE, "motion": features.MOTION}
        self.known, self.real = known, self._points(reference)

    def fill(self, found: Evaluation, sets: Mapping[str, ClipSet]) -> Readings:
        """Enter the distances and ratios of each set. Returns the classifier's answers, by view and set."""
        sets = {name: clips for name, clips in {**sets, "real": self.known}.items() if len(clips)}
        points = {name: self._points(clips) for name, clips in sets.items()}
        found.features, found.ratios = self.kinds, ratios(sets, self.reference, self.seed)
        for kind, real in self.real.items():
            by_set = {name: likeness(each[kind], real, self.seed) for name, each in points.items()}
            if by_set["generated"]:
                found.realism[kind] = {name: each for name, each in by_set.items() if each}
        views = {
            "frame": "appearance" if "appearance" in self.kinds else "texture",
            "motion": "video" if "video" in self.kinds else "motion",
        }
        answers: Readings = {}
        known = points.pop("real", None)
        for view, kind in views.items():
            for name, made in points.items():
                if known and (each := classify(made[kind], self.real[kind], known[kind], self.seed)):
                    answers["told", view, name] = each
        return answers

    def kernel_distances(self, clips: ClipSet) -> dict[str, Estimate]:
        found = {
            kind: likeness(each, self.real[kind], self.seed) for kind, each in self._points(clips).items()
        }
        return {kind: each.kernel for kind, each in found.items() if each}

    def _points(self, clips: ClipSet) -> dict[str, Points]:
        """By kind of features. Stills have no row under `motion`."""
        pictures, rows = clips.pictures, {}
        if self.network and len(clips):
            batches = (pictures[at : at + BATCH] for at in range(0, len(pictures), BATCH))
            rows[self.network.kind] = np.vstack([*map(self.network, batches)])
        rows["texture"] = np.array([*map(features.texture, pictures)])
        rows["motion"] = np.array([*map(features.motion, pictures)])
        kept = {kind: np.flatnonzero(np.isfinite(each).all(1)).tolist() for kind, each in rows.items()}
        return {
            kind: Points(rows[kind][places].astype(float), [clips.patients[at] for at in places])
            for kind, places in kept.items()
        }
