"""Store a tiny run of this version for the tests: python scripts/make_stored_run.py tests/stored/vN"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import yaml

import onetake
from onetake.data.labels.tables import write_table
from onetake.data.phantom import draw_clip
from onetake.media import fit_frames

SETTINGS = {"model.depth": 1, "tokenizer.latent_channels": 4, "tokenizer.space_factor": 4, "data.frames": 5}


def main(folder: Path) -> None:
    clips, run, rows = folder / "clips", folder / "run", []
    clips.mkdir(parents=True)
    for index in range(10):
        ef, split = 25 + 5 * index, "val" if index == 4 else "train"
        np.save(
            clips / f"{index}.npy", fit_frames(draw_clip(np.random.default_rng(index), ef, 5), (16, 16), 1)
        )
        rows.append({"path": f"{index}.npy", "ef": ef, "view": "AB"[index % 2], "split": split})
    write_table(clips / "labels.csv", rows)
    settings = SETTINGS | {f"{stage}.validations": 1 for stage in ("train", "tokenizer.train")}
    settings |= {
        "precision": "fp32",
        "device": "cpu",
    }
    onetake.train(clips, run, condition=["ef", "view"], preset="tiny", steps=60, set=settings)
    np.save(folder / "expected.npy", onetake.load(run, device="cpu")(count=4, seed=7).frames)

    # Nothing of this machine stays, and nothing that no later version has to read.
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["data"]["path"] = "clips"
    (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    record = json.loads((run / "record.json").read_text())
    (run / "record.json").write_text(json.dumps(record | {"place": "/project/run"}, indent=2))
    shutil.rmtree(run / "previews")
    for file in (run / "report.html", run / ".lock", *run.glob("cache/catalog-*")):
        file.unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
