"""EchoLVFM's latent folder: `metadata.csv`, a `.pt` for each clip, and a scaling `.pt`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from onetake.config.schema import DataSettings
from onetake.data.caches.latents import LatentCache, LatentClip
from onetake.data.catalog import Entry
from onetake.data.labels.matching import find_table, label_clips
from onetake.data.labels.splits import Split
from onetake.data.labels.stored_copy import CopiedRow, LabelCopy
from onetake.data.windows import cache_key
from onetake.errors import ConfigError, DataError, ModelError
from onetake.media import Skipped
from onetake.models.weights import torch_load
from onetake.system.storage import file_digest

_FINDING_VIDEOS = ("include", "exclude", "joined_labels", "file_column", "from_path")


def is_latent_folder(path: Path) -> bool:
    return (path / "metadata.csv").is_file() and any(path.glob("[!.]*.pt"))


def read_statistics(path: Path) -> tuple[Tensor, Tensor]:
    """Each channel's mean and standard deviation."""
    content = torch_load(path)
    if not _holds_statistics(content):
        raise ModelError(f"{path} holds no `mean` and `std`. Give the scaling file saved with the latents.")
    mean, std = (torch.as_tensor(content[name]).float().flatten() for name in ("mean", "std"))
    if mean.shape != std.shape or not (std > 0).all() or not (mean + std).isfinite().all():
        raise ModelError(f"{path} must hold a finite `mean` and a positive `std` for each channel.")
    return mean, std


class LatentFolder:
    """Copies each clip into our cache. One longer than the window is sampled evenly, as EchoLVFM does."""

    entries: Sequence[Entry] = ()  # these three are what a `Catalog` knows of videos
    explanations = unread = ()

    def __init__(self, data: DataSettings, cache: LatentCache, earlier: Mapping[str, Split] | None) -> None:
        """`earlier` is as for `build_catalog`."""
        for name in (*_FINDING_VIDEOS, "masks", "caption", "auto_crop", "fold"):
            if getattr(data, name):
                raise ConfigError(f"data.{name} does not apply to a folder of latents. Leave it out.")
        root = Path(data.path)
        self.skipped: list[Skipped] = []
        self.statistics: list[Path] = []
        present, found = cache.keys(), {}
        for path in sorted(root.glob("[!.]*.pt")):
            try:
                content = torch_load(path)
                if _holds_statistics(content):
                    self.statistics.append(path)
                    continue
                entry = _entry(content, data.frames)
            except (ModelError, DataError) as error:
                self.skipped.append(Skipped(path.name, str(error)))
                continue
            digest = file_digest(path).hex()[:32]
            key = cache_key(digest, entry["stills"].shape[1])
            if key not in present:
                cache.write(key, entry)
            found[path.name] = (digest, key, entry["stills"].shape)
        channels = {shape[0] for _, _, shape in found.values()}
        if len(channels) != 1:
            cause = f"have {sorted(channels)} channels" if channels else "hold no `mu` of shape (T, C, H, W)"
            raise DataError(f"The .pt files in {root} {cause}. Give a folder of latents from one VAE.")
        self.channels = channels.pop()

        table = Path(data.labels) if data.labels else find_table(root)
        stays = None if earlier is None else [earlier.get(found[n][0]) or earlier.get(n) for n in found]
        labelling = label_clips(
            list(found),
            table,
            columns=data.condition,
            group=data.group,
            val_fraction=data.val_fraction,
            unknown=data.unknown,
            earlier=stays,
        )
        self.notes = labelling.notes
        rows = zip(found.items(), labelling.labels, labelling.splits, labelling.groups, strict=True)
        self.clips = [
            LatentClip(name, digest, labels, split, (key,), 1, shape[1], (shape[2], shape[3]), group)
            for (name, (digest, key, shape)), labels, split, group in rows
        ]
        self.kept = LabelCopy(rows={c.name: CopiedRow(split=c.split, group=c.group) for c in self.clips})


def _holds_statistics(content: object) -> bool:
    return isinstance(content, Mapping) and {"mean", "std"} <= content.keys() and "mu" not in content


def _entry(content: object, window: int) -> dict[str, Tensor]:
    mean = content.get("mu") if isinstance(content, Mapping) else None
    if not (isinstance(content, Mapping) and isinstance(mean, Tensor) and mean.ndim == 4 and mean.numel()):
        raise DataError("it holds no `mu` of shape (T, C, H, W)")
    if not mean.isfinite().all():
        raise DataError("its `mu` is not finite")
    parts = {"stills": mean, "std": content["var"].sqrt() if "var" in content else content.get("std")}
    frames = torch.linspace(0, len(mean) - 1, min(len(mean), window)).round().long()
    entry = {name: part[frames].movedim(0, 1).float() for name, part in parts.items() if part is not None}
    return entry | {"starts": torch.tensor([0])}
