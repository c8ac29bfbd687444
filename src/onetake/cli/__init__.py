"""The command line: parse arguments, show results."""

import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from onetake.cli.commands import app
from onetake.errors import OnetakeError
from onetake.system.progress import is_main_process
from onetake.system.storage import DISK_FULL
from onetake.system.terminal import printable

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):  # a name that the terminal cannot show must not end a run
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    _show_warnings()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app.suppress_keyboard_interrupt = False  # it would exit without saying how to continue
    try:
        app(arguments)
    except OnetakeError as error:
        sys.exit(printable(f"Error: {error}"))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        if error.errno in DISK_FULL:
            sys.exit("Error: the disk is full. What was saved is whole. Free some space, and run this again.")
        if error.filename is None:
            raise
        sys.exit(printable(f"Error: {error.filename}: {error.strerror}."))
    except KeyboardInterrupt as interruption:
        if is_main_process():
            print(str(interruption) or "Stopped. Run the same command to continue.", file=sys.stderr)
        sys.exit(INTERRUPTED)


class _Warnings(logging.Handler):
    """Each warning once, on whatever stderr is at the time: a live progress bar replaces it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if is_main_process() and (text := record.getMessage()) not in self.shown:
            self.shown.add(text)
            print(printable(f"Warning: {text}"), file=sys.stderr)


def _show_warnings() -> None:
    logging.getLogger("onetake").handlers = [_Warnings()]
    warnings.filterwarnings("ignore", "`torch.jit.script`")  # of torch's own use of it, in forward mode
