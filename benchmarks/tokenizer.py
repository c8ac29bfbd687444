"""Our tokenizer against block PCA of the same latent size, and its memory on long clips.

Both are fitted on the training clips and scored on every window of the held-out ones.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from einops import rearrange
from harness import Work, describe_machine, peak_memory, print_table
from torch import Tensor

import onetake
from onetake.data.catalog import build_catalog
from onetake.data.frame_cache import FrameCache
from onetake.data.windows import plan_windows
from onetake.evaluation.fidelity import psnr, ssim
from onetake.models.pixels import to_unit_range
from onetake.models.tokenizers.base import LatentGrid, repeat_edges
from onetake.run.settings import read_stored

CPU = torch.device("cpu")


class BlockPCA:
    """As many numbers as the tokenizer has for the clip. The first frame has a basis of its own."""

    def __init__(self, grid: LatentGrid, videos: list[Tensor]) -> None:
        self.grid, self.codes = grid, []
        for part in (0, 1):
            count, total, products = 0, 0, 0
            for video in videos:
                blocks = self._blocks(video)[part].flatten(0, -2)
                count, total = count + len(blocks), total + blocks.sum(0).double()
                products = products + (blocks.T @ blocks).double()
            mean = total / count
            directions = torch.linalg.eigh(products / count - mean.outer(mean)).eigenvectors
            self.codes.append((mean.float(), directions[:, -grid.latent_channels :].float()))

    def __call__(self, video: Tensor) -> Tensor:
        side, pieces = self.grid.space_factor, []
        for blocks, (mean, basis) in zip(self._blocks(video), self.codes, strict=True):
            restored = (blocks - mean) @ basis @ basis.T + mean
            pattern = "b t h w (c s p q) -> b c (t s) (h p) (w q)"
            pieces.append(rearrange(restored, pattern, c=video.shape[1], p=side, q=side))
        return torch.cat(pieces, dim=2)[:, :, : video.shape[2]].clamp(-1, 1)

    def _blocks(self, video: Tensor) -> list[Tensor]:
        side, factor = self.grid.space_factor, self.grid.time_factor
        parts = ((video[:, :, :1], 1), (repeat_edges(video[:, :, 1:], (factor, 1, 1)), factor))
        pattern = "b c (t s) (h p) (w q) -> b t h w (c s p q)"
        return [rearrange(part, pattern, s=frames, p=side, q=side) for part, frames in parts]


def round_trip(run: Path, frames: int, work: bool) -> Work:
    """Without `work`, only the frames going in and coming out are held."""
    tokenizer = onetake.load_tokenizer(run)
    video = torch.rand(1, tokenizer.grid.channels, frames, 128, 128)
    return (lambda: tokenizer.decode(tokenizer.encode(video), frames)) if work else video.clone


def compare(run: Path) -> None:
    data, tokenizer = read_stored(run / "config.yaml").data, onetake.load_tokenizer(run)
    entries = build_catalog(Path(data.path), group=data.group, val_fraction=data.val_fraction).entries
    cache, videos = FrameCache(run / "cache" / "frames"), {"train": [], "val": []}
    for clip in plan_windows(
        [each for each in entries if each.split in videos], data, tokenizer.grid.space_factor
    ):
        windows = range(0, len(clip.starts), 2 if clip.entry.split == "train" else 1)  # they overlap by half
        videos[clip.entry.split] += [to_unit_range(cache.window(clip, window)[None]) for window in windows]
    methods = {
        "block PCA": BlockPCA(tokenizer.grid, videos["train"]),
        "ours": lambda video: tokenizer.decode(tokenizer.encode(video), video.shape[2]),
    }
    scores = {}
    for name, method in methods.items():
        pairs = ((method(video), video) for video in videos["val"])
        scores[name] = torch.tensor([[psnr(*pair), ssim(*pair)] for pair in pairs]).mean(0).tolist()
    rows = [
        [name, f"{db:.2f}", f"{db - scores['block PCA'][0]:+.2f}", f"{s:.3f}"]
        for name, (db, s) in scores.items()
    ]
    print_table([f"{len(videos['val'])} held-out windows", "PSNR (dB)", "gain", "SSIM"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--frames", type=int)
    parser.add_argument("--group")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", type=Path, help="keep the run here")
    options = vars(parser.parse_args())
    with TemporaryDirectory() as scratch:
        run = onetake.train_tokenizer(
            options.pop("data"), options.pop("out") or scratch, preset="cpu", **options
        )
        print(f"{describe_machine(CPU)}\n")
        compare(run)
        rows = []
        for frames in (100, 1000):
            peak, held = (
                peak_memory(partial(round_trip, run, frames, work), CPU)[0] for work in (True, False)
            )
            rows.append([str(frames), f"{peak * 1024:.0f}", f"{(peak - held) * 1024:.0f}"])
        print_table(["frames of 128x128", "peak MiB", "above the libraries and the frames"], rows)


if __name__ == "__main__":
    main()
