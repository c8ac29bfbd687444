"""Pair clips with their masks, by `--masks PATTERN` or by a table's column."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence

from onetake.data.names import file_of, folder_of, stem_of, without_extension
from onetake.data.wording import counted
from onetake.errors import ConfigError
from onetake.media import ClipInfo


def check_pattern(pattern: str) -> None:
    if "{stem}" not in pattern or {"{", "}"} & set(pattern.replace("{stem}", "")):
        raise ConfigError(
            f"--masks '{pattern}' must hold {{stem}}, the clip's name without its extension, and no other "
            "braces. Write it like '{stem}_gt' or 'masks/{stem}'."
        )


def masks_by_pattern(pattern: str, clips: Sequence[str], files: Iterable[str]) -> dict[str, str]:
    """The mask file of each clip that has one. The pattern starts at the clip's folder, or one above it."""
    by_path: dict[str, str] = {}
    for name in files:
        by_path[file_of(name).lower()] = file_of(name)
        by_path.setdefault(without_extension(name).lower(), file_of(name))
    found = {}
    for name in clips:
        wanted = pattern.replace("\\", "/").replace("{stem}", stem_of(name))
        folders = folder_of(name).split("/")
        for depth in range(len(folders), -1, -1):
            mask = by_path.get(posixpath.normpath(posixpath.join(*folders[:depth], wanted)).lower())
            if mask and mask != file_of(name):
                found[name] = mask
                break
    return found


def pair_masks(
    files: Mapping[str, str | None], infos: Mapping[str, ClipInfo]
) -> tuple[dict[str, str], list[str]]:
    """From each clip's mask file to its mask's name, and notes. `infos` includes the masks."""
    paired, misfits = {}, []
    for name, file in files.items():
        if file:
            own_slice = file + name.removeprefix(file_of(name))
            mask = paired[name] = own_slice if own_slice in infos else file
            if mask in infos and _shape(infos[mask]) != _shape(infos[name]):
                misfits.append(f"{mask} ({_shape(infos[mask])}, and the clip {_shape(infos[name])})")
    notes = [counted("mask", "of another shape than the clip", misfits)] if misfits else []
    if bare := [name for name in files if paired and name not in paired]:
        notes.append(counted("clip", "without a mask", bare))
    return paired, notes


def _shape(info: ClipInfo) -> str:
    return f"{info.frames}x{info.height}x{info.width}"
