"""Which folders `train` may write, and which of their files it must not make again."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onetake.errors import ConfigError, ModelError, RunError
from onetake.pipeline.folder import read_json
from onetake.system.leftovers import clear_leftovers
from onetake.system.ownership import RUN_MARKER, holding
from onetake.system.storage import check_destination, check_utf8, finish_replacing, surviving_folder
from onetake.training.checkpoints import clear_unfinished, has_checkpoint

LOCK = ".lock"
# `record.json` is written before any of the others.
_REPLACED = ("record.json", "config.yaml", "metrics.jsonl", "report.html", "tokenizer", "model", "previews")
_IN_EVERY_RECORD = {"format_version", "clips", "encoder", "spec"}


def check_is_ours(folder: Path) -> None:
    """New, empty, or a run. A copy may lack the marker, and a command that failed may leave only that."""
    check_destination(folder)
    check_utf8(folder)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())) or _has_our_record(folder):
        return
    is_untouched = not any((folder / name).exists() for name in _REPLACED)
    if not ((folder / RUN_MARKER).exists() and (is_untouched or has_checkpoint(folder))):
        raise ConfigError(f"{folder} holds other files, and is not a run. Give --out a new or empty folder.")


def _has_our_record(folder: Path) -> bool:
    try:
        return read_json(folder / "record.json").keys() >= _IN_EVERY_RECORD
    except ModelError:
        return False


def check_has_checkpoint(folder: Path, stage: str, product: str) -> None:
    """Without one the stage would start anew, and put fresh weights in the place of trained ones."""
    if surviving_folder(folder / product).exists() and not has_checkpoint(folder, stage):
        keeping = "--init" if product == "model" else "--tokenizer"
        raise RunError(
            f"The checkpoints of {folder / product} are gone, so training would replace it with a fresh one. "
            f"Give another --out, with {keeping} {folder} to go on from its weights."
        )


def mark(folder: Path) -> None:
    check_is_ours(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RUN_MARKER).touch()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    mark(folder)
    with holding(folder / LOCK, "training"):
        for inner in ("previews", "evaluations", "cache", "cache/frames", "cache/latents"):
            # Other runs may have been given this cache to share.
            clear_leftovers(folder / inner, is_locked=not inner.startswith("cache"))
        clear_unfinished(folder)
        for product in ("tokenizer", "model"):
            finish_replacing(folder / product)
        yield
