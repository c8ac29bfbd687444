"""A folder of safetensors files named by key. An entry is whole or absent, whoever writes or dies."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from onetake.data.windows import CACHE_FORMAT_VERSION
from onetake.errors import NotFiniteError, RunError
from onetake.system.leftovers import clear_leftovers
from onetake.system.storage import atomic_file, check_utf8

Item = TypeVar("Item")
Result = TypeVar("Result")


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keys(self) -> set[str]:
        """From one listing, since a look-up per clip is slow on a network disk."""
        names = os.listdir(self.folder) if self.folder.is_dir() else []  # noqa: PTH208
        return {name.removesuffix(".safetensors") for name in names}

    def intact(self, wanted: Iterable[str]) -> set[str]:
        """Those that are here with a whole header and of their full length. The others must be written."""
        clear_leftovers(self.folder)
        found = set()
        for key in self.keys().intersection(wanted):
            with suppress(RunError), self.open(key):
                found.add(key)
        return found

    def write(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        if not all(each.isfinite().all() for each in tensors.values() if each.is_floating_point()):
            raise NotFiniteError(
                "The latents of a clip are not finite, or too large to store. Give another --tokenizer."
            )
        content = save(
            {name: tensor.contiguous() for name, tensor in tensors.items()},
            metadata={"format_version": str(CACHE_FORMAT_VERSION)},
        )
        with atomic_file(self._path(key), durable=False) as partial:
            partial.write_bytes(content)

    @contextmanager
    def open(self, key: str) -> Iterator[Any]:
        """The entry, mapped and not read: `get_slice` fetches only what is asked for."""
        path = self._path(key)
        try:
            file = safe_open(path, framework="pt")
        except (SafetensorError, FileNotFoundError) as error:
            check_utf8(path)
            path.unlink(missing_ok=True)
            raise RunError(
                f"The cache entry {path} was damaged or missing. Run the same command again to rebuild it."
            ) from error
        with file:
            yield file

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"


def prefetch(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` in order, on threads that run only a little ahead, so that memory stays bounded."""
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
