"""A torch Dataset whose clips are made when they are asked for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from onetake.conditioning.labels import LabelSchema
from onetake.data.labels import Labels
from onetake.pipeline.output import Make


class SyntheticClips(Dataset):
    """Item i depends on i alone, so any number of workers, in any order, give the same clips."""

    def __init__(
        self, make: Make, count: int, rows: Sequence[Mapping[str, Any]], schema: LabelSchema
    ) -> None:
        self.make, self.count, self.rows, self.schema = make, count, rows, schema

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(self.count)[index]
        made = self.make(conditions=[self.rows[index % len(self.rows)]], indices=[index])
        assert made.frames is not None
        masks = None if made.masks is None else made.masks[0]
        return as_item(made.frames[0], made.conditions[0], masks, self.schema)


def as_item(
    frames: np.ndarray, labels: Labels, masks: np.ndarray | None, schema: LabelSchema
) -> dict[str, Any]:
    """Real and synthetic clips alike. A DataLoader cannot collate None."""
    unknown = {each.name: "" if each.categories else math.nan for each in schema.conditions}
    return {
        "video": torch.from_numpy(frames).movedim(-1, 0) / 255,
        "labels": unknown | {name: label for name, label in labels.items() if label is not None},
        **({} if masks is None else {"mask": torch.from_numpy(masks)}),
    }
