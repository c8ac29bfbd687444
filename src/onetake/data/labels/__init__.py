"""From a label table to each clip's labels and split."""

from collections.abc import Mapping

Label = float | str | None
"""A number or a category. None is unknown."""
Labels = Mapping[str, Label]
