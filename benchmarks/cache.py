"""Time and memory from files to cached latents at 1,000 and 10,000 clips, and of an unchanged rerun."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from harness import Work, describe_machine, peak_memory, print_table

from onetake.config.schema import DataSettings, TokenizerSettings
from onetake.data.caches.frames import FrameCache
from onetake.data.caches.latents import LatentCache, plan_latents
from onetake.data.catalog import build_catalog
from onetake.data.labels.tables import write_table
from onetake.data.phantom import FPS, draw_clip
from onetake.data.windows import plan_windows
from onetake.media import write_video
from onetake.models.tokenizers.autoencoder import FrameAutoencoder

CPU = torch.device("cpu")
FRAMES = 9


def write_clips(folder: Path, count: int) -> None:
    """Real mp4 files. A trailing `free` box, which decoders skip, gives each a content of its own."""
    write_video(template := folder.with_suffix(".mp4"), draw_clip(np.random.default_rng(0), 50, FRAMES), FPS)
    folder.mkdir()
    for index in range(count):
        (folder / f"{index}.mp4").write_bytes(template.read_bytes() + b"\0\0\0\x10free" + index.to_bytes(8))
    write_table(folder / "labels.csv", [{"path": f"{index}.mp4", "ef": index % 80} for index in range(count)])


def filling(folder: Path, cache: Path, expected: int) -> Work:
    torch.manual_seed(0)
    tokenizer = FrameAutoencoder(
        channels=1, **TokenizerSettings().model_dump(include=set(FrameAutoencoder.SHAPE))
    )
    data = DataSettings(frames=FRAMES, channels=1)

    def fill() -> None:
        entries = build_catalog(folder, columns=["ef"], index=cache / "catalog.json").entries
        clips, frames = plan_windows(entries, data, tokenizer.grid.space_factor), FrameCache(cache / "frames")
        decoded = frames.fill(clips, data)
        pairs = list(zip(clips, plan_latents(clips, tokenizer, data), strict=True))
        encoded = LatentCache(cache / "latents").fill(pairs, frames, tokenizer, data)
        if (decoded, encoded) != (expected, expected):
            raise SystemExit(f"Decoded {decoded} and encoded {encoded} clips, not {expected}.")

    return fill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--clips", type=int, default=1000, help="the smaller count; the larger is ten times it"
    )
    smaller, rows, results = parser.parse_args().clips, [], []
    for count in (smaller, 10 * smaller):
        with TemporaryDirectory() as scratch:
            folder, cache = Path(scratch, "clips"), Path(scratch, "cache")
            write_clips(folder, count)
            peak, first = peak_memory(partial(filling, folder, cache, count), CPU)
            _, again = peak_memory(partial(filling, folder, cache, 0), CPU)
        results.append((first, peak))
        rows.append(
            [f"{count:,}", f"{first:.1f} s", f"{peak * 1024:.0f}", f"{again:.2f} s ({again / first:.1%})"]
        )
    rows.append(["ratio", *(f"{large / small:.2f}x" for small, large in zip(*results, strict=True)), ""])
    print(f"{describe_machine(CPU)}\n")
    print_table(["clips", "first run", "peak MiB", "unchanged rerun, encoding nothing"], rows)


if __name__ == "__main__":
    main()
