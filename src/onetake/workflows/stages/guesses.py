"""The stage that guesses missing labels, so that the generator learns a label from every clip."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onetake.data.batches import spread_evenly
from onetake.data.windows import WindowedClip, cache_key
from onetake.evaluation.labels.guessing import UNLABELLED_SHARE, guess
from onetake.evaluation.labels.metrics import Target
from onetake.evaluation.labels.network import MOST_FRAMES
from onetake.evaluation.labels.predictors import Predictors
from onetake.evaluation.real_clips import RealClips, patients_of
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.system.storage import write_json

GUESSES_FILE = "guesses.json"
FEWEST_LABELLED, MOST_CLIPS = 30, 8192
MOST_UPDATES, UPDATES_PER_MINUTE = 768, 80


def guess_labels(run: Run, products: Products) -> None:
    assert products.spec is not None
    clips = spread_evenly([clip for clip in products.clips if clip.entry.split == "train"], MOST_CLIPS)
    rows = [clip.entry.labels for clip in clips]
    targets = [
        Target.of(column, [clip.entry.labels for clip in products.clips])
        for column in products.spec.labels.conditions
        if FEWEST_LABELLED
        <= sum(row[column.name] is not None for row in rows)
        <= (1 - UNLABELLED_SHARE) * len(rows)
    ]
    if targets and run.config.model.guess_labels:
        # These get guesses too, since they choose the sketcher's weights.
        held_out = spread_evenly([clip for clip in products.clips if clip.entry.split == "val"], MOST_CLIPS)
        guesses = run.devices.on_first(lambda: _guesses(run, clips, held_out, targets))
        products.latents = [
            replace(clip, labels={**clip.labels, **guesses.get(clip.name, {})}) for clip in products.latents
        ]


def has_guesses(run: Path) -> bool:
    return (run / GUESSES_FILE).exists() and bool(json.loads((run / GUESSES_FILE).read_bytes())["clips"])


def _guesses(
    run: Run, training: list[WindowedClip], held_out: list[WindowedClip], targets: Sequence[Target]
) -> dict[str, Any]:
    """By clip and label. They are stored, so that a run goes on with the guesses that it began with."""
    config, path, clips = run.config, run.folder / GUESSES_FILE, training + held_out
    key = cache_key([(clip.entry.name, clip.key, dict(clip.entry.labels)) for clip in clips])
    if path.exists() and (stored := json.loads(path.read_bytes())).get("key") == key:
        return stored["clips"]
    updates = int(UPDATES_PER_MINUTE * config.minutes) if config.minutes else config.train.steps or 1
    frames = min(MOST_FRAMES, max(clip.frames for clip in clips))
    held = Predictors(targets, frames, min(updates, MOST_UPDATES), config.seed, run.devices.device)
    held.add(RealClips([], run.frames, config.data).pictures(clips), [c.entry.labels for c in clips], False)
    truth, reasons = guess(held, patients_of(training))
    guesses: dict[str, Any] = {}
    for target, column, reason in zip(targets, truth.T, reasons, strict=True):
        filled = [
            (clip.entry.name, target.decode(value))
            for clip, value in zip(clips, column, strict=True)
            if clip.entry.labels[target.name] is None and math.isfinite(value)
        ]
        for name, label in filled:
            guesses.setdefault(name, {})[target.name] = label
        done = f"Guessed '{target.name}' for {len(filled):,} clips that lack it. See {path}."
        say(f"The blanks of '{target.name}' stay unknown, since {reason}." if reason else done)
    write_json(path, {"key": key, "clips": guesses})
    return guesses


GUESSES = Stage("guesses", guess_labels)
