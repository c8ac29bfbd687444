"""A run's `config.yaml`. Training writes every setting, so one that lacks some was cut off."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onetake.config.migration import current_config
from onetake.config.schema import RunConfig
from onetake.config.tree import Tree, checked, value_at
from onetake.errors import ConfigError

# The last of each section in the first release.
_ALWAYS_STORED = (
    *("data.latent_scale", "tokenizer.train.previews", "model.recompute_activations"),
    *("flow.noise_std", "observe.loss", "train.previews"),
)


def checked_whole(tree: Tree) -> RunConfig:
    """As it was stored, by any release."""
    later = {1: (), 2: ("finishing.train.previews",)}.get(tree["format_version"], ("text.share",))
    if missing := next((key for key in (*_ALWAYS_STORED, *later) if value_at(tree, key) is None), None):
        raise ConfigError(f"It is cut off, or lacks the setting '{missing}'.")
    return checked(current_config(tree))


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(
            f"{path} is damaged. {error}\nRestore it, or keep the weights in a new run with "
            f"--init {path.parent} and another --out."
        ) from None
