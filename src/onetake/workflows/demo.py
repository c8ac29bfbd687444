"""The verb `demo`: draw clips of a beating chamber, then train and sample as a user would."""

from itertools import count
from pathlib import Path

import numpy as np

from onetake.config.options import TrainOptions
from onetake.config.sample_options import SampleOptions
from onetake.data import phantom
from onetake.data.labels.matching import label_clips
from onetake.errors import ConfigError
from onetake.media import read_video
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.run.evidence.report import report_finished
from onetake.system.hardware import pick_device
from onetake.system.progress import say
from onetake.system.storage import atomic_folder
from onetake.training.budget import Clock
from onetake.workflows.load import load
from onetake.workflows.sample import sample
from onetake.workflows.train import STAGES, run_training

TRAINING_CLIPS, SAMPLES = 800, 64
SECONDS_FOR_SAMPLES = 6
DEMO_MARKER = ".onetake-demo"

# The few minutes all go to the label.
SETTINGS = [
    "masks.time_share=0",
    "train.keep=last",  # watching for copies would take a quarter of them
]


def demo(out: Path, minutes: float, clock: Clock, device: str) -> str:
    """Returns the results, as text."""
    if not minutes > 0:
        raise ConfigError(f"--minutes must be above 0, not {minutes}.")
    pick_device(device)
    if out.exists() and not (out / DEMO_MARKER).exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} holds other files. Give --out a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / DEMO_MARKER).touch()
    clips, run = out / "clips", out / "run"
    if not clips.exists():
        number = int(np.clip(TRAINING_CLIPS * minutes / 4, 2 * SAMPLES, TRAINING_CLIPS))
        say(f"Drawing {number} clips of a beating chamber into {clips}")
        with atomic_folder(clips) as partial:
            phantom.write_phantom(partial, number)

    budget = round(max(minutes - SECONDS_FOR_SAMPLES / 60, minutes / 2), 3)
    options = TrainOptions(condition=["ef"], minutes=budget, preset="cpu", device=device, set=SETTINGS)
    run_training(clips, run, options, clock)

    samples, sweep = _unused(out / "samples"), _unused(out / "sweep")
    files = sample(run, samples, SampleOptions(count=SAMPLES, device=device))
    sample(run, sweep, SampleOptions(with_=["ef=25:70:6"], device=device))

    names = [file.name for file in files]
    labels = label_clips(names, samples / "labels.csv", columns=["ef"], group=None, val_fraction=0).labels
    made = [phantom.measure(read_video(file).frames) for file in files]
    real = [phantom.measure(read_video(file).frames) for file in sorted(clips.glob("*.mp4"))[: 2 * SAMPLES]]
    asked, measured = np.array([row["ef"] for row in labels]), np.array([each.ef for each in made])
    r_squared = 1 - np.mean((measured - asked) ** 2) / asked.var()
    line = f"{SAMPLES} generated clips follow the asked ejection fraction with R² {r_squared:.2f}."
    pipe = load(run, device=device)
    report_finished(run, STAGES, pipe, clips_of_run(run, read_run_config(run, ""), pipe), [line])

    shown = np.argsort(asked)[np.linspace(0, len(asked) - 1, 8).round().astype(int)]
    spread = ", ".join(f"{name} {ratio:.0%}" for name, ratio in phantom.spread_ratios(made, real).items())
    lines = [
        f"Videos    {samples}",
        f"Sweep     {next((sweep / 'sweeps').glob('*.mp4'))}",
        f"Report    {run / 'report.html'}",
        "Ejection fraction, one network pass for each clip:",
        "  asked   " + "".join(f"{value:6.1f}" for value in asked[shown]),
        "  measured" + "".join(f"{value:6.1f}" for value in measured[shown]),
        f"  R² = {r_squared:.3f} over {len(asked)} clips",
        f"Spread of anatomy against the data's: {spread}",
    ]
    return "\n".join(lines)


def _unused(path: Path) -> Path:
    names = (path if number == 1 else path.with_name(f"{path.name}-{number}") for number in count(1))
    return next(name for name in names if not name.exists())
