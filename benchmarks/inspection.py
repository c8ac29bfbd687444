"""How the processor time of `inspect` grows with the number of files, in several layouts.

python benchmarks/inspection.py [--files 1000] [--rounds 3] [--layout NAME]
"""

import argparse
import io
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
from pydicom.uid import MRImageStorage

from onetake.config.options import DataOptions
from onetake.data.labels.tables import write_table
from onetake.media import write_picture, write_video
from onetake.workflows.inspect import inspect

NOISE = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 1), np.uint8)
MASK = np.zeros_like(NOISE)
MASK[:, 4:12, 4:12] = 1


def copies(first: Path, others: list[Path]) -> None:
    for path in others:
        path.parent.mkdir(exist_ok=True)
        shutil.copyfile(first, path)


def joined_tables(folder: Path, files: int) -> DataOptions:
    """Videos in one folder, with a table of clips and one of patients."""
    names = [f"patient_{number // 5}_L{number % 5}" for number in range(files)]
    write_video(folder / f"{names[0]}.mp4", NOISE, 25)
    copies(folder / f"{names[0]}.mp4", [folder / f"{name}.mp4" for name in names[1:]])
    write_table(folder / "scores.csv", [{"clip": name, "score": at % 4} for at, name in enumerate(names)])
    write_table(folder / "people.csv", [{"who": at, "age": 20 + at % 60} for at in range(files // 5)])
    return DataOptions(from_path="patient_{who}_{site}", group="who")


def patient_folders(folder: Path, files: int) -> DataOptions:
    """A folder for each patient, with a clip, its mask, a still and a file of `key: value` lines."""
    for number in range(files // 4):
        own = folder / f"patient{number:05}"
        for name, frames in {"cine": NOISE, "cine_gt": MASK, "cine_ED": NOISE[:1]}.items():
            write_video(own / f"{name}.npy", frames, None)
        (own / "Info.cfg").write_text(f"EF: {number % 70}\nFrameRate: 50\n")
    return DataOptions(masks="{stem}_gt")


def listed_stills(folder: Path, files: int) -> DataOptions:
    """Numbered pictures and their masks, which a table lists."""
    rows = [{"image": f"images/{number}.png", "mask": f"masks/{number}.png"} for number in range(files // 2)]
    for column, frames in {"image": NOISE, "mask": MASK}.items():
        write_picture(folder / rows[0][column], frames[0])
        copies(folder / rows[0][column], [folder / row[column] for row in rows[1:]])
    write_table(folder / "labels.csv", rows)
    return DataOptions()


def dicom_export(folder: Path, files: int) -> DataOptions:
    """Series of ten files, all in one folder."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.ImagePositionPatient = MRImageStorage, [0, 0, 0]
    dataset.set_pixel_data(NOISE[0, ..., 0], "MONOCHROME2", 8)
    for number in range(files):
        dataset.PatientID, dataset.SeriesInstanceUID = str(number // 50), f"1.2.{number // 10}"
        dataset.TriggerTime = 40 * (number % 10)
        dataset.save_as(content := io.BytesIO(), enforce_file_format=True)
        (folder / f"IM{number}").write_bytes(content.getvalue())
    return DataOptions(group="dicom_patient")


LAYOUTS: dict[str, Callable[[Path, int], DataOptions]] = {
    each.__name__: each for each in (joined_tables, patient_folders, listed_stills, dicom_export)
}


def seconds(folder: Path, options: DataOptions) -> float:
    """Of all threads, and without the imports, which would flatter the ratio."""
    start = time.process_time()
    found = inspect(folder, options)
    found.summary(), found.to_json()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--files", type=int, default=1000, help="the smaller count; the other is ten times it"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--layout", choices=LAYOUTS, action="append")
    arguments = parser.parse_args()
    counts = (arguments.files, 10 * arguments.files)
    for name in arguments.layout or LAYOUTS:
        with TemporaryDirectory() as small, TemporaryDirectory() as large:
            folders = [Path(small), Path(large)]
            cases = [(folder, LAYOUTS[name](folder, n)) for folder, n in zip(folders, counts, strict=True)]
            seconds(*cases[0])  # loads the readers
            rounds = []
            for _ in range(arguments.rounds):
                # As much work on each side, and around the other, so that a busy machine slows both alike.
                before = sum(seconds(*cases[0]) for _ in range(5))
                many = seconds(*cases[1])
                rounds.append(((before + sum(seconds(*cases[0]) for _ in range(5))) / 10, many))
        few, many = np.median(rounds, axis=0)
        times = f"{few:.2f} s for {counts[0]:,} files, {many:.2f} s for {counts[1]:,}"
        print(f"{name}: {times}: {many / few:.1f} times")


if __name__ == "__main__":
    main()
