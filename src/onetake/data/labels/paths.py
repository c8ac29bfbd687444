"""`--from-path`: columns that are written in the clips' paths."""

import re
from string import Formatter

from onetake.data.labels.tables import plain_text
from onetake.data.names import file_of, without_extension
from onetake.errors import ConfigError

_EXAMPLE = "such as 'patient_{patient}_{site}'"
_FIELDS = {"": "[^/]+?", "d": "[0-9]+"}  # {name} takes as little as it can, and {name:d} a whole number


class PathPattern:
    """It fits whole parts of a path, the last ones that it can, or with a leading slash the first ones."""

    def __init__(self, text: str) -> None:
        self.columns: list[str] = []
        plain = plain_text(text).replace("\\", "/")
        relative = plain.removeprefix("./").strip("/")
        try:
            pieces = list(Formatter().parse(relative))
        except ValueError:
            raise ConfigError(
                f"--from-path '{text}' has an unpaired brace. Write a pattern {_EXAMPLE}."
            ) from None
        expression = ""
        for literal, name, style, conversion in pieces:
            expression += "[^/]*".join(map(re.escape, literal.split("*")))
            if name is None:
                continue
            if not name.strip() or style not in _FIELDS or conversion:
                raise ConfigError(
                    f"In --from-path '{text}', braces must hold a column's name alone, {_EXAMPLE}."
                )
            if name in self.columns:  # it must be the same again, as in {patient}/{patient}_{view}
                expression += f"(?P=c{self.columns.index(name)})"
            else:
                expression += f"(?P<c{len(self.columns)}>{_FIELDS[style]})"
                self.columns.append(name)
        if not self.columns:
            raise ConfigError(f"--from-path '{text}' names no column. Put one in braces, {_EXAMPLE}.")
        self._pattern = re.compile(expression, re.IGNORECASE)
        self._parts, self._from_top = relative.count("/") + 1, plain.startswith(("/", "./"))

    def cells(self, name: str) -> list[str] | None:
        paths = [plain_text(path).split("/") for path in (without_extension(name), file_of(name))]
        for end in [self._parts] if self._from_top else range(len(paths[0]), self._parts - 1, -1):
            for parts in paths:
                if found := self._pattern.fullmatch("/".join(parts[end - self._parts : end])):
                    return list(found.groups())
        return None
