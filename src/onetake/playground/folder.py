"""The playground's uploads, of which only those in use and a few more are kept."""

import shutil
import threading
from pathlib import Path

KEPT_UPLOADS = 16  # that tabs are using, and as many that none is


class Uploads:
    """Gradio gives each upload a folder in `root`. One tab's uploads never push out another's."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._used: dict[str, set[Path]] = {}  # by tab, the latest last
        self._lock = threading.Lock()

    def use(self, tab: str, files: list[Path]) -> None:
        """Keep `files` for this tab, and remove those that it used before and no tab uses now."""
        with self._lock:
            before = self._used.pop(tab, set())
            if files:
                self._used[tab] = {file.parent for file in files}
            self._used = dict(list(self._used.items())[-KEPT_UPLOADS:])
            for folder in before.intersection(self._unused()):
                shutil.rmtree(folder, ignore_errors=True)

    def make_room(self) -> None:
        """For one more."""
        with self._lock:
            newest_first = sorted(self._unused(), key=lambda each: each.stat().st_mtime_ns, reverse=True)
            for folder in newest_first[KEPT_UPLOADS - 1 :]:
                shutil.rmtree(folder, ignore_errors=True)

    def _unused(self) -> set[Path]:
        return set(self.root.glob("*/")).difference(*self._used.values())
