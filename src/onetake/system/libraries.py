"""Tell a call of ours that does not fit its library from a library that fails on a damaged file."""

import re
import traceback
from pathlib import Path
from types import ModuleType

from onetake.errors import InstallError

_SOURCE = Path(__file__).parents[1]
_WRONG_ARGUMENTS = re.compile("keyword argument|positional argument|keyword-only argument")


def is_from_our_call(error: Exception) -> bool:
    """An error of programming, raised by our code or on entering what it called. Parsers fail deeper down."""
    frames = traceback.extract_tb(error.__traceback__)[-2:]
    is_shallow = any(Path(frame.filename).is_relative_to(_SOURCE) for frame in frames)
    return is_shallow and isinstance(error, TypeError | AttributeError | NameError | ImportError | Warning)


def check_call(error: Exception) -> None:
    """Stop if no file could have caused `error`, since every other file would then fail too."""
    is_certain = (
        isinstance(error, NameError | ImportError | DeprecationWarning)
        or (isinstance(error, TypeError) and _WRONG_ARGUMENTS.search(str(error)))
        or (isinstance(error, AttributeError) and isinstance(error.obj, ModuleType | type))
    )
    if is_certain and is_from_our_call(error):
        raise InstallError(
            f"Onetake does not fit a library that is installed ({type(error).__name__}: {error}). Your files "
            "are not the cause. In Onetake's checkout, install the tested versions: "
            "pip install --constraint constraints.txt ."
        ) from error
