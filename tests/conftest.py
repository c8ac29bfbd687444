import gc
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import onetake
from onetake.data.labels.tables import write_table
from onetake.data.phantom import draw_clip
from onetake.media import write_video

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers already fill the cores, and OpenMP threads that wait for one another crawl.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail each test that skips, unless for a GPU")


def pytest_collection_finish():
    gc.freeze()  # the imports' many objects last, so the garbage collector need not scan them


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr}"
    return report


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Sixteen phantom clips of 7 to 14 frames with a number, a category and a blank. Do not change them."""
    folder = tmp_path_factory.mktemp("clips")
    rows = []
    for index in range(16):
        ef = 20 + 3.5 * index
        write_video(
            folder / f"{index:02}.mp4", draw_clip(np.random.default_rng(index), ef, 7 + index % 8), 16
        )
        view = None if index == 3 else "AB"[index % 2]
        split = "val" if index % 4 == 2 else "train"
        rows.append({"path": f"{index:02}.mp4", "ef": ef, "view": view, "split": split})
    write_table(folder / "labels.csv", rows)
    return folder


@pytest.fixture(scope="session")
def tiny_run(clips, tmp_path_factory):
    """A finished run on `clips`: 32x32, 9 frames. Copy it before changing it."""
    run = tmp_path_factory.mktemp("runs") / "tiny"
    return onetake.train(clips, run, condition=["ef", "view"], preset="tiny", device="cpu")


@pytest.fixture
def browser_page():
    """A Playwright page in a headless Chromium of its own."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    offline = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=offline)
        yield browser.new_page()
        browser.close()
