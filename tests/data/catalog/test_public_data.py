"""The manual's command for each public data set, on a folder of the same layout."""

import csv
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile

from onetake.cli.commands import app
from onetake.config.layers import Layers, flag_settings
from onetake.config.options import TrainOptions
from onetake.data.labels.finding import link_tables, read_given
from onetake.data.labels.joining import Sources
from onetake.data.labels.matching import label_from
from onetake.run.setup.opening import read_catalog

PAGE = (Path(__file__).parents[3] / "docs" / "data.md").read_text().partition("## Public data sets")[2]
LINES = re.findall(r"^onetake (train .*)", PAGE.replace("\\\n", ""), re.MULTILINE)
COMMANDS = {words[3].removeprefix("runs/"): words for words in map(shlex.split, LINES)}

# Where in the download each part of the cases goes, and then the clips that are used and kept for testing.
DOWNLOADS = {
    "acdc": ({"training": "acdc/patient00[123]", "testing": "acdc/patient004"}, 9, 3),
    "camus": ({"database_nifti": "camus_nifti/*"}, 4, 0),
    "echonet": ({".": "echonet/*"}, 3, 1),
    "blues": ({".": "../blues/[sc]*.csv", "lus_videos": "../blues/lus_videos/patient_[12]_L1.mp4"}, 2, 0),
    "bowl": ({".": "patient_folders/[1-4]", "..": "patient_folders/train.csv"}, 12, 0),
    "cells": ({".": "cell_tracking_3d/*"}, 5, 0),
    "videos": ({".": "videofolder/*"}, 3, 2),
    "hospital": ({"a": "echo_study_stills/*", "b": "burned_in/*"}, 4, 0),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_the_command_finds_the_clips_and_their_conditions(shared, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (parts, used, tested), data = DOWNLOADS[name], Path(COMMANDS[name][1])
    for place, glob in parts.items():
        (data / place).mkdir(parents=True, exist_ok=True)
        for path in (shared / "data" / "cases").glob(glob):
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, data / place / path.name)
    if name == "cells":
        (data / "01_GT" / "TRA").mkdir(parents=True)
        cells = np.pad(np.full((3, 8, 8), 300, np.uint16), [(1, 1), (12, 12), (20, 20)])
        for time in range(8):
            tifffile.imwrite(data / "01_GT" / "TRA" / f"man_track{time:03}.tif", cells)

    options = app.parse_args(COMMANDS[name])[1].arguments.get("options") or TrainOptions()
    entries = read_catalog(Layers({}, flag_settings(data, options)).data, tmp_path / "cache").entries
    splits = Counter(entry.split for entry in entries)
    assert (splits["train"] + splits["val"], splits["test"]) == (used, tested)
    assert all(entry.labels[column] is not None for entry in entries for column in options.condition)


def test_published_tables_label_every_clip_and_divide_no_patient(shared):
    folder = shared / "data" / "blues"
    names = sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*.mp4"))
    tables = read_given([folder / "severity.csv", folder / "clinical_variables.csv"], [])
    sources = Sources(link_tables(tables, names, [], {}, None), from_path="patient_{patient_id}_{site}")
    found = label_from(
        names, sources, columns=["Severity Score", "cov_test"], group="patient_id", val_fraction=0.1
    )
    ours = {row["path"]: row for row in csv.DictReader((folder / "labels.csv").read_text().splitlines())}
    tests = dict(csv.reader((folder / "clinical_variables.csv").read_text().splitlines()))
    assert len(names) == 362
    assert found.labels == [
        {"Severity Score": float(ours[name]["severity"]), "cov_test": float(tests[ours[name]["patient"]])}
        for name in names
    ]
    sides = {(ours[name]["patient"], split) for name, split in zip(names, found.splits, strict=True)}
    assert len(sides) == 63 and set(found.splits) == {"train", "val"}
