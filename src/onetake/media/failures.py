"""One kind of error for every way in which a file fails to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onetake.errors import DataError
from onetake.media.clip import UnreadableError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise UnreadableError(path, str(error)) from error
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableError(path, (error.strerror or "it cannot be opened").lower()) from error
    except Exception as error:  # on a damaged file, the decoding libraries raise errors of every type
        detail = getattr(error, "strerror", None) or str(error).replace(str(path), path.name)
        detail = " ".join(detail.split()).rstrip(".")[:200] or type(error).__name__
        raise UnreadableError(path, f"it is cut off, damaged or not what its name says ({detail})") from error
