"""The errors a user can cause. The command line prints their message and no traceback."""

import difflib
from collections.abc import Iterable

MOST_NAMED = 30


class OnetakeError(Exception):
    """A problem that the user can mend. The message gives the cause and the cure."""


class ConfigError(OnetakeError, ValueError):
    """A setting or an argument is unknown, out of range or in conflict with another."""


class DataError(OnetakeError, ValueError):
    """A clip, a folder of clips or a label table cannot be used."""


class ModelError(OnetakeError, ValueError):
    """A model, tokenizer or checkpoint is missing, damaged or does not fit."""


class NewerFormatError(ModelError):
    """A later release wrote the file, which is not damaged."""


class NotFiniteError(ModelError):
    """A network gave NaN or infinity."""


class InstallError(OnetakeError, RuntimeError):
    """An installed library is not of a version that this release can call."""


class RunError(OnetakeError, RuntimeError):
    """A run cannot start or go on."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, raised after the work was saved. The message says how to go on."""


def known_names(unknown: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, if one is near, then the others."""
    names = list(known)
    nearest = difflib.get_close_matches(unknown, names, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Known: {some_names(names) or 'none'}."


def some_names(names: Iterable[str]) -> str:
    """The first few, in quotes if a comma would make them run together."""
    names = list(names)
    shown = names[:MOST_NAMED]
    quote = "'" * any("," in name for name in shown)
    more = f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
    return ", ".join(f"{quote}{name}{quote}" for name in shown) + more
