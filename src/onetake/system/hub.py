"""Networks from the Hugging Face Hub: loading them without a network, and saying whose they are."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from huggingface_hub import HfApi, hf_hub_download, metadata_load, try_to_load_from_cache
from pydantic import BaseModel

from onetake.errors import ModelError

Loaded = TypeVar("Loaded")

CARD = "README.md"
_IN_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/([^/]+)")


class Credit(BaseModel, frozen=True):
    """For weights that others trained. Those from a folder have no name, since its path is private."""

    name: str | None = None
    revision: str | None = None
    licence: str | None = None


def cached_first(load: Callable[..., Loaded]) -> Loaded:
    """A stored copy needs no request, so a machine without a network waits for no time-out."""
    try:
        return load(local_files_only=True)
    except (OSError, ModelError):
        return load()


@contextmanager
def loading_transformers(what: str) -> Iterator[None]:
    """Without the library's progress bars and its table of unused heads, and with one kind of error."""
    from transformers import logging  # takes seconds to import

    logging.disable_progress_bar()
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except Exception as error:  # the Hub client, the config and each weight format have errors of their own
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ModelError(f"Cannot load {what}: {reason}. A first use needs the internet.") from error
    finally:
        logging.set_verbosity(verbosity)


def folder_credit(folder: Path) -> Credit:
    if cached := _IN_CACHE.search(folder.as_posix()):
        return hub_credit(f"{cached[1]}/{cached[2]}", cached[3])
    return Credit(licence=_licence(folder / CARD))


def hub_credit(name: str, revision: str | None = None) -> Credit:
    card = try_to_load_from_cache(name, CARD, revision=revision)
    if card is None:
        with suppress(Exception):  # the Hub client and its transports have errors of their own
            HfApi().model_info(name, timeout=3)  # it fails at once, where a download would retry for a minute
            card = hf_hub_download(name, CARD, revision=revision)
    return Credit(
        name=name, revision=revision, licence=_licence(Path(card)) if isinstance(card, str) else None
    )


def _licence(card: Path) -> str | None:
    with suppress(Exception):  # there is no card, or its header is not YAML
        header = metadata_load(card) or {}
        return str(header.get("license_name") or header["license"])
    return None
