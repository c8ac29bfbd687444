"""Settings that were stored by an earlier release, brought up to date without changing what they do."""

from typing import Any

from onetake.config.schema import RUN_FORMAT_VERSION
from onetake.config.tree import Tree, merge

# Version 2 added these settings. With these values they do what version 1 did.
AS_IN_VERSION_1: Tree = {
    "data": {"scene": False, "whitening": 0.0, "use_layout": False},
    "tokenizer": {"type": "haar", "augment": True, "gradient_weight": 0.0, "train": {"keep": "last"}},
    "model": {"phases": 0, "edit_share": 0.0},
    "flow": {"derivative_limit": None},
    "observe": {"exact": False},
    "train": {"keep": "last"},
    "finishing": {"time_share": 0.0},
    "masks": {"time_share": 0.0},
}


def current_config(tree: Tree) -> Tree:
    if tree.get("format_version") != 1:
        return tree
    return merge(AS_IN_VERSION_1, tree, {"format_version": RUN_FORMAT_VERSION})


def current_spec(stored: Any, version: int) -> Any:
    if version != 1 or not isinstance(stored, dict):
        return stored
    return merge({part: AS_IN_VERSION_1[part] for part in ("flow", "observe")}, stored)
