"""The default recipe, briefly and at a small size, judged by measures that know nothing of the model."""

import numpy as np
import pytest

import onetake
from onetake.data.labels.tables import write_table
from tests.training.harness import logged

SIDE, FRAMES = 32, 9


def disc(radius, y, x):
    rows, columns = np.mgrid[:SIDE, :SIDE]
    return (1 + np.tanh(radius - np.hypot(rows - y, columns - x))) / 2


def pulsing_disc(rng, swing):
    """Anywhere near the centre and at any phase. Its radius swings by `swing` pixels around 8."""
    radii = 8 + swing * np.cos(2 * np.pi * (np.arange(FRAMES) / 8 + rng.random()))
    y, x = rng.uniform(12.5, 18.5, 2)
    return np.stack([30 + 190 * disc(radius, y, x) for radius in radii]).round().astype(np.uint8)


def measure(clip):
    """The swing, the centre's x, and how far the frames overlap the discs of their area and centre."""
    bright = clip[..., 0] > 125
    radii, centre = np.sqrt(bright.sum((1, 2)) / np.pi), np.argwhere(bright)[:, 1:].mean(0)
    ideal = np.stack([disc(radius, *centre) > 0.5 for radius in radii])
    return radii[:8].std() * 2**0.5, centre[1], (bright & ideal).sum() / (bright | ideal).sum()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    rows = [{"path": f"{index}.npy", "swing": round(rng.uniform(0.5, 3.5), 2)} for index in range(240)]
    for row in rows:
        np.save(folder / row["path"], pulsing_disc(rng, row["swing"]))
    write_table(folder / "labels.csv", rows)
    settings = {"train.batch_size": 32, "train.validations": 1, "train.previews": 0}
    settings |= {"tokenizer.width": 64, "tokenizer.train.validations": 1, "detail.train.steps": 20}
    keywords = {"condition": "swing", "preset": "cpu", "steps": 300, "tokenizer_steps": 200, "device": "cpu"}
    return onetake.train(folder, tmp_path_factory.mktemp("run"), set=settings, **keywords)


def test_the_network_improves_on_the_gaussian_that_it_starts_from(run):
    first, *_, last = logged(run, "val_loss").values()
    assert last < 0.95 * first


def test_one_step_makes_varied_discs_that_pulse_as_asked(run):
    made = onetake.load(run)(count=48, seed=0, steps=1)
    asked = np.array([labels["swing"] for labels in made.conditions])
    swings, centres, overlaps = np.transpose([measure(clip) for clip in made.frames])
    assert overlaps.mean() > 0.9
    assert np.corrcoef(asked, swings)[0, 1] > 0.6  # by chance, 0 give or take 0.15
    assert swings.mean() == pytest.approx(asked.mean(), rel=0.4)
    assert centres.std() > 0.5 * 6 / 12**0.5


@pytest.mark.parametrize("start", ["source", "observed"])
def test_a_real_disc_stays_in_its_place_and_pulses_as_asked(run, start):
    pipe, rng = onetake.load(run), np.random.default_rng(1)
    clips, asked = [pulsing_disc(rng, 2)[..., None] for _ in range(32)], np.linspace(0.6, 3.4, 32)
    given = [{start: clip if start == "source" else {0: clip[0]}} for clip in clips]
    made = [pipe(conditions={"swing": asked[i]}, seed=i, **each).frames[0] for i, each in enumerate(given)]
    (swings, centres, _), (_, real_centres, _) = (
        np.transpose([*map(measure, each)]) for each in (made, clips)
    )
    assert np.corrcoef(asked, swings)[0, 1] > 0.6
    assert np.corrcoef(centres, real_centres)[0, 1] > 0.8
