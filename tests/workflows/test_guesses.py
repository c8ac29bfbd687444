"""Training guesses a missing label only where the clips show it, and its blanks are just missing."""

import json

import numpy as np

import onetake
from onetake.workflows.stages.generator import GeneratorTask

RNG = np.random.default_rng(0)
IS_BRIGHT, IS_STRIPED = RNG.random((2, 180)) < 0.5
VIDEOS = (RNG.integers(0, 40, (180, 1, 16, 16, 1)) + 90 * IS_BRIGHT[:, None, None, None, None]).astype(
    np.uint8
)
VIDEOS[IS_STRIPED, :, ::4] += 100
SHADES, DICE = np.where(IS_BRIGHT, "bright", "dark").tolist(), RNG.choice(["odd", "even"], 180).tolist()
LABELS = {
    "shade": [each if at % 2 else None for at, each in enumerate(SHADES)],
    "dice": [each if at % 2 else None for at, each in enumerate(DICE)],
    "stripes": [each if striped else None for each, striped in zip(SHADES, IS_STRIPED, strict=True)],
}


def test_the_generator_learns_from_right_guesses_and_from_no_others(tmp_path, capsys, monkeypatch):
    told, build = {}, GeneratorTask.__init__

    def watched(task, *arguments):
        build(task, *arguments)
        told.update({int(clip.name[:6]): clip.labels for clip in task.clips})

    monkeypatch.setattr(GeneratorTask, "__init__", watched)
    options = {"preset": "tiny", "size": 16, "steps": 100, "tokenizer_steps": 2, "device": "cpu"}
    settings = {"detail.time_share": 0, "sketch.time_share": 0, "train.keep": "last"}
    run = onetake.train(VIDEOS, tmp_path, labels=LABELS, condition=[*LABELS], set=settings, **options)
    printed = " ".join(capsys.readouterr().err.split())
    assert "'dice' stay unknown, since a small network cannot read it" in printed
    assert "'stripes' stay unknown, since the clips without it look different" in printed
    assert all(row[name] == LABELS[name][at] for at, row in told.items() for name in ("dice", "stripes"))
    right = [row["shade"] == SHADES[at] for at, row in told.items() if row["shade"]]
    assert all(right) and len(right) > 0.9 * len(told)
    stored = json.loads((run / "guesses.json").read_bytes())["clips"]
    assert all(int(name[:6]) % 2 == 0 and [*row] == ["shade"] for name, row in stored.items())
    assert "guessed missing labels" in " ".join(onetake.evaluate(run, count=2, features=None).notes)
