"""The verb `clips`: a run's real clips as its model saw them, as a torch Dataset or as files."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from onetake.data.labels.tables import unused_name, write_table
from onetake.data.windows import WindowedClip
from onetake.errors import ConfigError, known_names
from onetake.media import write_video
from onetake.models.pixels import to_unit_range
from onetake.pipeline.dataset import as_item
from onetake.pipeline.edits import window_of
from onetake.run.evidence.clips import clips_of_run, read_run_config
from onetake.system.storage import check_unused, new_folder
from onetake.workflows.load import load

logger = logging.getLogger(__name__)

SPLITS = ("train", "val", "test", "all")


class RunClips(Dataset):
    """Each clip's first window."""

    def __init__(self, run: str | Path, split: str, size: tuple[int, int] | None = None) -> None:
        if split not in SPLITS:
            raise ConfigError(f"There is no split '{split}'. {known_names(str(split), SPLITS)}")
        run = Path(run).expanduser()
        config, pipe = read_run_config(run, "Give the --out of `train`."), load(run, device="cpu")
        if (real := clips_of_run(run, config, pipe)) is None:
            raise ConfigError(f"{run} was trained on latents, so it has no clips.")
        of_split = real.clips if split == "all" else real.split(split)
        self.clips = [clip for clip in of_split if size is None or clip.size == tuple(size)]
        if not self.clips:
            held = Counter("{} at {}x{}".format(clip.entry.split, *clip.size) for clip in real.clips)
            raise ConfigError(
                f"{run} has no such clips. It has {', '.join(f'{n} {k}' for k, n in held.items())}."
            )
        for doubt in real.doubts():
            logger.warning("%s", doubt)
        real.cache.fill(self.clips, real.data)
        self.cache, self.spec, self.segmenter = real.cache, pipe.spec, pipe.segmenter
        self.frames = pipe.spec.window

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip = self.clips[index]
        frames, masks = self.pictures(clip, self.frames)
        return as_item(frames, clip.entry.labels, masks, self.spec.labels)

    def pictures(self, clip: WindowedClip, frames: int) -> tuple[np.ndarray, np.ndarray | None]:
        """uint8 (T, H, W, C), and the segmenter's masks of them: the generator learned from those."""
        video, masks = window_of(self.cache.window(clip)[None], 0, frames), None
        if self.segmenter and self.spec.masks:
            classes = self.segmenter.segment(to_unit_range(video))[0].numpy()
            masks = np.array(self.spec.masks.numbers, np.uint8)[classes]
        return video[0].movedim(0, -1).numpy(), masks


def clips(
    run: str | Path, split: str = "train", *, frames: int | None = None, size: tuple[int, int] | None = None
) -> RunClips:
    """A torch Dataset of the run's real clips, with the items of `pipe.dataset`.

    split: train, val, test or all.
    frames: by default the trained window. A shorter clip runs back and forth to fill it.
    size: take only the clips of this (height, width).
    """
    if frames is not None and frames < 1:
        raise ConfigError(f"frames must be at least 1, not {frames}.")
    found = RunClips(run, split, size)
    found.frames = frames or found.frames
    if short := sum(clip.frames < found.frames for clip in found.clips):
        logger.warning("%d clips run back and forth to fill %d frames.", short, found.frames)
    if len(sizes := sorted({clip.size for clip in found.clips})) > 1:
        logger.warning("The clips have the sizes %s, and a batch takes one. Choose it with size=.", sizes)
    return found


def write_clips(run: Path, out: Path, split: str, format: str) -> int:
    """Numbered files and a `labels.csv`, which together are a valid DATA. Returns how many."""
    check_unused(out)
    found, rows = RunClips(run, split), []
    with new_folder(out) as folder:
        for number, clip in enumerate(found.clips):
            frames, masks = found.pictures(clip, clip.frames)
            row: dict[str, Any] = {"path": f"{number:04}.{format}", "split": clip.entry.split}
            facts: dict[str, Any] = {"fps": found.spec.fps, "is_real": True}
            write_video(folder / row["path"], frames, **facts)
            if masks is not None:
                row["mask"] = f"masks/{number:04}.mkv"
                write_video(folder / row["mask"], masks[..., None], **facts)
            origin = [("group", clip.entry.group), ("source", clip.entry.name)]
            for name, cell in (*clip.entry.labels.items(), *origin):
                row[unused_name(name, row)] = cell
            rows.append(row)
        write_table(folder / "labels.csv", rows)
    return len(rows)
