"""A run's `config.yaml`. Training writes every setting, so one that lacks some was cut off."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onetake.config.schema import RunConfig
from onetake.config.tree import Tree, checked, merge, value_at
from onetake.errors import ConfigError

# The last of each section in the first release, and the section that has come after them since.
_ALWAYS_STORED = (
    *("data.latent_scale", "tokenizer.train.previews", "model.recompute_activations"),
    *("flow.noise_std", "observe.loss", "train.previews", "finishing.time_share"),
)


def checked_whole(tree: Tree) -> RunConfig:
    keys = (*_ALWAYS_STORED, *["finishing.train.previews"] * bool(value_at(tree, "finishing.time_share")))
    if missing := next((key for key in keys if value_at(tree, key) is None), None):
        raise ConfigError(f"It is cut off, or lacks the setting '{missing}'.")
    # A run from before these settings took every number for a label and blanked no text, and goes on so.
    return checked(merge({"data": {"unknown": [""], "keep_text": None}}, tree))


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(
            f"{path} is damaged. {error}\nRestore it, or keep the weights in a new run with "
            f"--init {path.parent} and another --out."
        ) from None
