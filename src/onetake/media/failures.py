"""One kind of error for every way in which a file fails to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onetake.errors import DataError, InstallError
from onetake.media.clip import UnreadableError
from onetake.system.libraries import check_call, is_from_our_call


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InstallError:
        raise
    except DataError as error:
        raise UnreadableError(path, str(error)) from error
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableError(path, (error.strerror or "it cannot be opened").lower()) from error
    except Exception as error:  # on a damaged file, the decoding libraries raise errors of every type
        cause = cause_of(error, "it is cut off, damaged or not what its name says")
        detail = getattr(error, "strerror", None) or str(error).replace(str(path), path.name)
        detail = " ".join(detail.split()).rstrip(".")[:200] or type(error).__name__
        raise UnreadableError(path, f"{cause} ({detail})") from error


def cause_of(error: Exception, damage: str) -> str:
    """`damage`, unless the fault may be ours."""
    check_call(error)
    if is_from_our_call(error):
        return "Onetake failed on it, because of an unusual header or a library that has changed"
    return damage
