"""Find a run's clips, tables and parent after the run has moved."""

import logging
import os
from pathlib import Path

from onetake.config.schema import LOCAL_PATHS, RunConfig
from onetake.config.tree import checked, merge, nested, value_at
from onetake.run.folder.record import Record

logger = logging.getLogger(__name__)


def place_of(run: Path) -> str:
    return os.path.normpath(run.absolute())  # `resolve` would follow links, which stored paths do not


def run_around(model: Path) -> Path:
    """The run, if `model` is a run's `model/`. Otherwise `model` itself."""
    path = model.expanduser().resolve()
    return path.parent if path.name == "model" and (path.parent / "record.json").is_file() else path


def relocated(config: RunConfig, run: Path, record: Record) -> RunConfig:
    def find(key: str, stored: str) -> str:
        if not (Path(stored).is_absolute() or key.startswith("data.")):  # a Hub id
            return stored
        path = moved_along(stored, run, record)
        return path if key == "cache" or record.place == place_of(run) else _by_its_end(path, run)

    tree = config.model_dump()
    found = {
        key: [find(key, each) for each in stored] if isinstance(stored, list) else find(key, stored)
        for key in LOCAL_PATHS
        if (stored := value_at(tree, key))
    }
    return checked(merge(tree, nested(found)))


def moved_along(stored: str, run: Path, record: Record) -> str:
    """Where it lay relative to the run, if it is there. So a copy of a project uses its own files."""
    if not record.place or Path(record.place).anchor != Path(stored).anchor:
        return stored
    beside = place_of(run / os.path.relpath(stored, record.place))
    return beside if Path(beside).exists() else stored


def _by_its_end(stored: str, run: Path) -> str:
    """For a run that was handed on with its clips, or that an earlier release made."""
    path, around = Path(stored), Path(place_of(run)).parents[:2]
    ends = (Path(*path.parts[start:]) for start in range(bool(path.anchor), len(path.parts)))
    places = [path, *(folder / end for end in ends for folder in around)]
    found = next(filter(os.path.exists, places), path)
    if found != path:
        logger.warning("%s is gone, so %s takes %s in its place.", path, run, found)
    return str(found)
