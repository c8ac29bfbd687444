"""A torch Dataset whose clips are made when they are asked for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from onetake.conditioning.labels import LabelSchema
from onetake.pipeline.output import Make


class SyntheticClips(Dataset):
    """Item i depends on i alone, so any number of workers, in any order, give the same clips."""

    def __init__(
        self, make: Make, count: int, rows: Sequence[Mapping[str, Any]], schema: LabelSchema
    ) -> None:
        self.make, self.count, self.rows = make, count, rows
        # A DataLoader cannot collate None.
        self.unknown = {each.name: "" if each.categories else math.nan for each in schema.conditions}

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(self.count)[index]
        made = self.make(conditions=[self.rows[index % len(self.rows)]], indices=[index])
        assert made.frames is not None
        known = {name: label for name, label in made.conditions[0].items() if label is not None}
        masks = {} if made.masks is None else {"mask": torch.from_numpy(made.masks[0])}
        return {
            "video": torch.from_numpy(made.frames[0]).movedim(-1, 0) / 255,
            "labels": self.unknown | known,
            **masks,
        }
