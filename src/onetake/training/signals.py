"""Put off Ctrl-C and SIGTERM until the work can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def noting_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM wait for the end of the step. A second Ctrl-C does not."""
    signalled = threading.Event()

    def note(number: int, frame: Any) -> None:
        if signalled.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        signalled.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield signalled
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
