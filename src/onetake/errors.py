"""The errors a user can cause. The command line prints their message and no traceback."""

import difflib
from collections.abc import Iterable


class OnetakeError(Exception):
    """A problem that the user can mend. The message gives the cause and the cure."""


class ConfigError(OnetakeError, ValueError):
    """A setting or an argument is unknown, out of range or in conflict with another."""


class DataError(OnetakeError, ValueError):
    """A clip, a folder of clips or a label table cannot be used."""


class ModelError(OnetakeError, ValueError):
    """A model, tokenizer or checkpoint is missing, damaged or does not fit."""


class RunError(OnetakeError, RuntimeError):
    """A run cannot start or go on."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, raised after the work was saved. The message says how to go on."""


def known_names(unknown: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known name, if one is near, then all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(unknown, names, n=1)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Known: {', '.join(names) or 'none'}."
