"""Progress and notes on stderr: live bars on a terminal, and an occasional plain line in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

SECONDS_BETWEEN_LINES = 20

Advance = Callable[..., None]
"""advance(done, total=1, note="")"""

whole_run: ContextVar[Callable[[float, float | None], float | None] | None] = ContextVar("run", default=None)
"""A callback from a bar's share and seconds left to the seconds left of the whole run, if known."""


def is_main_process() -> bool:
    """Of several processes, only the first."""
    return os.environ.get("RANK", "0") == "0"


def say(text: str) -> None:
    if is_main_process():
        print(text, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes}:{seconds:02}"


def amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


@contextmanager
def bar(title: str) -> Iterator[Advance]:
    console = Console(stderr=True)
    live = console.is_terminal and is_main_process()
    columns = (TextColumn(f"{title:<10}"), BarColumn(24), TaskProgressColumn())
    notes = TextColumn("{task.description}", markup=False)
    display = Progress(*columns, notes, console=console, refresh_per_second=2, redirect_stdout=False)
    task = display.add_task("", total=1)
    first: tuple[float, float] | None = None  # when and where this process took over
    last_line = time.monotonic()

    def advance(done: float, total: float = 1, note: str = "") -> None:
        nonlocal first, last_line
        now, share = time.monotonic(), min(done / total, 1)
        first = first or (now, share)
        left = (now - first[0]) * (1 - share) / (share - first[1]) if first[1] < share else None
        if (follow := whole_run.get()) and (whole := follow(share, left)) is not None:
            note = f"{duration(whole)} left of the run  {note}"
        elif left:
            note = f"{duration(left)} left{' of this stage' * bool(follow)}  {note}"
        if live:
            display.update(task, completed=share, description=note)
        elif now - last_line >= SECONDS_BETWEEN_LINES:
            last_line = now
            say(f"{title:<10} {share:4.0%}  {note}")

    with display if live else nullcontext():
        yield advance
