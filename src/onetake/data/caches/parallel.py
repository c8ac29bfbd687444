"""Small clips side by side, a core each. Their operations are too short to share among cores."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from onetake.data.caches.store import Item, Result, prefetch

SMALL_WORK = 2**39  # a clip's pixels times the weights that it passes: about a tenth of a second on a core
MOST_CORES = 4  # more would wait for Python's lock


def map_clips(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    device: torch.device,
    pixels: int,
    *networks: object,
) -> Iterator[Result]:
    """`map`. Even a single small clip gets one core, so that it rounds the same in any batch."""
    cores, used = torch.get_num_threads(), [each for each in networks if each is not None]
    if device.type != "cpu" or cores == 1 or not _may_share(pixels, used):
        return map(work, items)

    def on_one_core(item: Item) -> Result:
        torch.get_num_threads()  # a thread's first such call sets its own count, and would undo the limit
        with _openmp().limit(limits=1):  # for this thread alone, unlike torch.set_num_threads
            return work(item)

    return prefetch(on_one_core, items, min(cores, MOST_CORES))


def _may_share(pixels: int, networks: list[Any]) -> bool:
    if not all(getattr(each, "THREAD_SAFE", False) for each in networks):
        return False
    return pixels * sum(weight.numel() for each in networks for weight in each.parameters()) <= SMALL_WORK


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
