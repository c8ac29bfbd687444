"""Fine-tuning: start from another network's weights, and pick the parts to freeze or adapt."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from onetake.errors import ConfigError, known_names
from onetake.models.network import Network, lies_in
from onetake.models.weights import load_state_dict
from onetake.pipeline import ModelSpec


@dataclass(frozen=True)
class Transfer:
    loaded: list[str]
    fresh: list[str]

    def __str__(self) -> str:
        fresh = ", ".join(_parts(self.fresh)) or "nothing"
        return (
            f"Loaded {len(self.loaded)} tensors: {', '.join(_parts(self.loaded))}. Starting fresh: {fresh}."
        )


def transfer_weights(
    source: nn.Module,
    target: nn.Module,
    source_columns: Sequence[str] = (),
    target_columns: Sequence[str] = (),
) -> Transfer:
    """Copy all that fits. Labels' embeddings follow their column's name, and may gain categories."""
    prefix = "condition.labels."
    earlier = {column.casefold(): place for place, column in enumerate(source_columns)}
    weights, fitting, loaded, fresh = source.state_dict(), {}, [], []
    for name, initial in target.state_dict().items():
        found, title = weights.get(name), name
        if name.startswith(prefix):
            place, part = name.removeprefix(prefix).split(".")
            column = target_columns[int(place)]
            found, title = (
                weights.get(f"{prefix}{earlier.get(column.casefold())}.{part}"),
                f"the label '{column}'",
            )
            if found is not None and part == "table" and found.shape[1:] == initial.shape[1:]:
                if len(found) < len(initial):
                    fresh.append(f"{len(initial) - len(found)} new categories of '{column}'")
                found = torch.cat([found, initial[len(found) :]])
        if found is not None and found.shape == initial.shape:
            fitting[name] = found
            loaded.append(title)
        else:
            fresh.append(title)
    load_state_dict(target, fitting, strict=False, verbose=False)
    return Transfer(loaded, fresh)


def carried_columns(earlier: ModelSpec, spec: ModelSpec) -> list[str]:
    """The initial model's label columns, with a blank for each whose numbers now mean something else."""
    text = earlier.text
    unrelated = text.COLUMN if text and not (spec.text and spec.text.reading == text.reading) else None
    return ["" if name == unrelated else name for name in earlier.builder.label_columns]


def parameters_named(module: nn.Module, patterns: Sequence[str]) -> list[Tensor]:
    """The parameters that a pattern names, or that lie in a part which it names."""
    named, chosen = dict(module.named_parameters()), []
    for pattern in patterns:
        matches = [each for name, each in named.items() if fnmatchcase(f"{name}.", f"{pattern}.*")]
        if not matches:
            raise ConfigError(
                f"There is no part '{pattern}' to freeze. {known_names(pattern, _parts(list(named)))}"
            )
        chosen += matches
    return list(chosen)


def adapter_targets(module: Network) -> list[str]:
    return [
        name
        for name, layer in module.named_modules()
        if isinstance(layer, module.ADAPTED_KINDS)
        and lies_in(name, module.ADAPTED)
        and layer.get_parameter("weight").requires_grad
    ]


def _parts(names: list[str]) -> list[str]:
    return list(dict.fromkeys(name if "'" in name else name.split(".")[0] for name in names))
