"""Turn a folder of videos into a generator that makes new ones in one network pass."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onetake.errors import OnetakeError

if TYPE_CHECKING:
    from onetake.media import read_video
    from onetake.pipeline import VideoPipeline
    from onetake.pipeline.folder import load_tokenizer
    from onetake.workflows.clean import clean
    from onetake.workflows.clips import clips
    from onetake.workflows.evaluate import evaluate
    from onetake.workflows.export import export
    from onetake.workflows.load import load
    from onetake.workflows.screen import screen
    from onetake.workflows.status import status
    from onetake.workflows.study import study
    from onetake.workflows.train import train, train_tokenizer

__version__ = "0.2.0"

# Imported on first use, so that `--help` and `inspect` do not wait for torch.
_VERBS = ("clean", "clips", "evaluate", "export", "load", "screen", "status", "study", "train")
_HOMES = {verb: f"workflows.{verb}" for verb in _VERBS} | {
    "VideoPipeline": "workflows.load",  # which also registers EchoLVFM's backbone
    "load_tokenizer": "pipeline.folder",
    "read_video": "media",
    "train_tokenizer": "workflows.train",
}
__all__ = ["OnetakeError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onetake' has no attribute '{name}'")
    return getattr(import_module(f"onetake.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
