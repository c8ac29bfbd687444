"""Checkpoints: a folder for each, with `state.json` and a safetensors file for each shard.

A sharded tensor is cut along its first axis, so any number of processes can put it together again.
"""

import json
import logging
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import torch
from pydantic import BaseModel, Field, NonNegativeInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.distributed.tensor import DTensor

from onetake.errors import RunError
from onetake.system.leftovers import PARTIAL_PREFIX
from onetake.system.storage import atomic_file, check_version, move, write_json
from onetake.training.devices import Devices, local

logger = logging.getLogger(__name__)

CHECKPOINT_FORMAT_VERSION = 1
_NAME = "step-" + "[0-9]" * 8  # a copy under any other name is the user's
_UNFINISHED, _DOOMED = f"{PARTIAL_PREFIX}checkpoint", f"{PARTIAL_PREFIX}removed"

Seconds = Annotated[float, Field(ge=0, le=1e10)]


class Position(BaseModel, allow_inf_nan=False):
    """Where a stage stands. With the tensors, this is all that resuming needs."""

    step: NonNegativeInt = 0
    began: Seconds = 0  # on the run's clock, as is `seconds`
    seconds: Seconds = 0
    percent: float = Field(default=0, ge=0, le=100)  # of the budget, at the last step
    failures: int = 0  # non-finite steps in a row
    unlogged: list[dict[str, float]] = []
    best_step: int | None = None
    best_loss: float | None = None
    finished_step: int | None = None  # where an earlier budget ended

    @property
    def spent(self) -> float:
        return self.seconds - self.began


class Checkpoints:
    def __init__(self, folder: Path, devices: Devices, keep: int) -> None:
        self.folder, self.devices, self.keep = folder, devices, keep

    def save(self, position: Position, state: Mapping[str, Tensor], sharded: bool) -> None:
        """The folder gets its name only when it is whole, and older ones go only after that."""
        devices, partial = self.devices, self.folder / _UNFINISHED
        if devices.is_first:
            shutil.rmtree(partial, ignore_errors=True)
        devices.wait()
        problem = None
        if sharded or devices.is_first:
            own = {
                k: local(v).cpu().contiguous()
                for k, v in state.items()
                if devices.is_first or isinstance(v, DTensor)
            }
            try:
                with atomic_file(partial / f"shard-{devices.rank}.safetensors") as file:
                    save_file(own, file)
            except (OSError, SafetensorError) as error:
                problem = error
        if not devices.all_agree(problem is None):
            shutil.rmtree(partial, ignore_errors=True)
            raise RunError(
                f"Cannot write a checkpoint to {self.folder} ({problem or 'another process failed'}). "
                "The last good one is whole. Free some disk space, and run the same command to continue."
            )
        devices.on_first(lambda: self._commit(partial, position, devices.count if sharded else 1))

    def newest_intact(self) -> Path | None:
        return self.devices.on_first(self._find_intact)

    def intact_at(self, step: int) -> Path | None:
        path = self._path(step)
        return self.devices.on_first(lambda: path if is_intact(path) else None)

    def _commit(self, partial: Path, position: Position, shards: int) -> None:
        names = [f"shard-{rank}.safetensors" for rank in range(shards)]
        checksums = {name: _checksum(partial / name) for name in names}
        header = {"format_version": CHECKPOINT_FORMAT_VERSION, "shards": checksums}
        write_json(partial / "state.json", header | {"position": position.model_dump()})
        final = self._path(position.step)
        remove_checkpoint(final)
        move(partial, final)
        for old in spare_checkpoints(self.folder, position, self.keep):
            remove_checkpoint(old)

    def _find_intact(self) -> Path | None:
        candidates = newest_first(self.folder)
        if not candidates:
            return None
        found = next((path for path in candidates if is_intact(path)), None)
        if not found:
            raise RunError(
                f"Every checkpoint in {self.folder} is damaged. Restore one, or give another --out (with "
                "--init to keep the weights of this run's model)."
            )
        for damaged in candidates[: candidates.index(found)]:
            logger.warning("The checkpoint %s is damaged. Going back to %s.", damaged, found.name)
            aside = damaged.with_name(f"damaged-{damaged.name}")
            remove_checkpoint(aside)
            move(damaged, aside)
        return found

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:08}"


def has_checkpoint(run: Path, stage: str = "*") -> bool:
    return any(run.glob(f"checkpoints/{stage}/{_NAME}"))


def read_position(checkpoint: Path) -> Position:
    return Position.model_validate(json.loads((checkpoint / "state.json").read_bytes())["position"])


def positions(checkpoints: Path) -> dict[str, Position]:
    """By stage, that of its newest checkpoint."""
    found = {}
    for path in sorted(checkpoints.glob(f"*/{_NAME}")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # reported when it is about to be used
            found[path.parent.name] = read_position(path)
    return found


def seconds_trained(checkpoints: Path) -> float:
    """The latest reading of the run's clock."""
    return max((each.seconds for each in positions(checkpoints).values()), default=0)


def spare_checkpoints(folder: Path, position: Position, keep: int) -> list[Path]:
    wanted = {f"step-{step:08}" for step in (position.best_step, position.finished_step) if step is not None}
    return [path for path in newest_first(folder)[keep:] if path.name not in wanted]


class _JoinedShards(Mapping[str, Tensor]):
    """Reads one whole tensor at a time, so that a sharded model never has to fit in memory."""

    def __init__(self, files: list[safe_open]) -> None:
        self.files = [(file, set(file.keys())) for file in files]

    def __getitem__(self, key: str) -> Tensor:
        pieces = [file.get_tensor(key) for file, keys in self.files if key in keys]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.files[0][1]))

    def __len__(self) -> int:
        return len(self.files[0][1])


@contextmanager
def open_state(checkpoint: Path) -> Iterator[Mapping[str, Tensor]]:
    count = len(json.loads((checkpoint / "state.json").read_bytes())["shards"])
    with ExitStack() as stack:
        paths = [checkpoint / f"shard-{rank}.safetensors" for rank in range(count)]
        yield _JoinedShards([stack.enter_context(safe_open(path, framework="pt")) for path in paths])


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob(_NAME), reverse=True)


def clear_unfinished(run: Path) -> None:
    """What a kill left half written or half removed. The run must be locked."""
    for name in (_UNFINISHED, _DOOMED):
        for path in list(run.glob(f"checkpoints/*/{name}")):
            shutil.rmtree(path, ignore_errors=True)


def remove_checkpoint(path: Path) -> None:
    """Renamed first, so that a kill never leaves half a checkpoint under a checkpoint's name."""
    doomed = path.with_name(_DOOMED)
    shutil.rmtree(doomed, ignore_errors=True)
    if path.exists():
        shutil.rmtree(move(path, doomed))


def is_intact(checkpoint: Path) -> bool:
    try:
        state = json.loads((checkpoint / "state.json").read_bytes())
        version = int(state["format_version"])
        if version <= CHECKPOINT_FORMAT_VERSION:
            is_in_place = checkpoint.name == f"step-{read_position(checkpoint).step:08}"
            matches = (_checksum(checkpoint / Path(k).name) == v for k, v in state["shards"].items())
            return is_in_place and bool(state["shards"]) and all(matches)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return False
    check_version(version, CHECKPOINT_FORMAT_VERSION, str(checkpoint))
    return False


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**24):
            checksum = zlib.crc32(block, checksum)
    return checksum
