"""`--include` and `--exclude`: globs on paths relative to DATA."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence


class Selection:
    """A glob fits a path if it fits the whole of it, its end, or a folder on it. `*` also crosses folders."""

    def __init__(
        self, include: Sequence[str] = (), exclude: Sequence[str] = (), samples: bool = False
    ) -> None:
        self._samples = samples
        self._include = {glob: _compiled(glob) for glob in include}
        self._exclude = {glob: _compiled(glob) for glob in exclude}
        self._used: set[str] = set()

    def reason_against(self, path: str) -> str | None:
        if self._include and not self._fitting(self._include, path):
            return "no --include names it"
        return self.excluded(path)

    def takes_samples(self, folder: str) -> bool:
        """A folder of generated clips must be asked for by name: `*.mp4` or `*` does not mean it."""
        parts = unicodedata.normalize("NFC", folder).casefold().split("/")
        named = (
            part for glob in self._include for part in re.split(r"[/\\]", glob.casefold()) if part.strip("*.")
        )
        return self._samples or any(fnmatch.fnmatchcase(part, glob) for glob in named for part in parts)

    def excluded(self, path: str) -> str | None:
        fitting = self._fitting(self._exclude, path)
        return f"--exclude '{fitting[0]}' names it" if fitting else None

    def unused(self) -> list[str]:
        """The globs that fitted none of the paths so far."""
        return [glob for glob in (*self._include, *self._exclude) if glob not in self._used]

    def _fitting(self, globs: dict[str, re.Pattern[str]], path: str) -> list[str]:
        if not globs:
            return []
        parts = unicodedata.normalize("NFC", path).split("/")
        spans = ["/".join(parts[start:end]) for end in range(1, len(parts) + 1) for start in range(end)]
        # "./" marks the top of DATA, for the globs that start with it.
        spans += ["./" + "/".join(parts[:end]) for end in range(1, len(parts) + 1)]
        fitting = [glob for glob, pattern in globs.items() if any(map(pattern.match, spans))]
        self._used.update(fitting)
        return fitting


def _compiled(glob: str) -> re.Pattern[str]:
    text = unicodedata.normalize("NFC", glob).replace("\\", "/").rstrip("/")
    # "**/" stands for any folders, or none.
    forms = {text, text.replace("**/", "")}
    return re.compile("|".join(map(fnmatch.translate, forms)), re.IGNORECASE)
