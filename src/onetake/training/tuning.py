"""Fine-tuning: start from another network's weights, and pick the parts to freeze or adapt."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from onetake.errors import ConfigError, known_names
from onetake.models.network import Network, lies_in
from onetake.pipeline import ModelSpec


def transfer_weights(
    source: nn.Module,
    target: nn.Module,
    source_columns: Sequence[str] = (),
    target_columns: Sequence[str] = (),
) -> str:
    """Copy all that fits, and say how much did. A label's embedding follows its column's name."""
    prefix = "condition.labels."
    earlier = {column.casefold(): place for place, column in enumerate(source_columns)}
    weights, wanted, fitting, fresh = source.state_dict(), target.state_dict(), {}, []
    for name, initial in wanted.items():
        found, title = weights.get(name), "layers that it lacks, or has in another size"
        if name.startswith(prefix):
            place, part = name.removeprefix(prefix).split(".")
            column = target_columns[int(place)]
            found = weights.get(f"{prefix}{earlier.get(column.casefold())}.{part}")
            title = f"the label '{column}'"
            if found is not None and part == "table" and found.shape[1:] == initial.shape[1:]:
                if len(found) < len(initial):
                    fresh.append(f"{len(initial) - len(found)} new categories of '{column}'")
                found = torch.cat([found, initial[len(found) :]])
        if found is not None and found.shape == initial.shape:
            fitting[name] = found
        else:
            fresh.append(title)
    target.load_state_dict(fitting, strict=False)
    share = sum(map(Tensor.numel, fitting.values())) / sum(map(Tensor.numel, wanted.values()))
    new = ", ".join(dict.fromkeys(fresh)) or "nothing"
    return f"Loaded {share:.1%} of the weights. Starting fresh: {new}."


def carried_columns(earlier: ModelSpec, spec: ModelSpec) -> list[str]:
    """The initial model's label columns, with a blank for each whose numbers now mean something else."""
    text = earlier.text
    unrelated = text.COLUMN if text and not (spec.text and spec.text.reading == text.reading) else None
    return ["" if name == unrelated else name for name in earlier.builder.label_columns]


def parameters_named(module: nn.Module, patterns: Sequence[str]) -> list[Tensor]:
    """The parameters that a pattern names, or that lie in a part which it names."""
    named, chosen = dict(module.named_parameters()), list[Tensor]()
    for pattern in patterns:
        matches = [each for name, each in named.items() if fnmatchcase(f"{name}.", f"{pattern}.*")]
        if not matches:
            parts = dict.fromkeys(name.split(".")[0] for name in named)
            raise ConfigError(f"There is no part '{pattern}' to freeze. {known_names(pattern, parts)}")
        chosen += matches
    return chosen


def adapter_targets(module: Network) -> list[str]:
    return [
        name
        for name, layer in module.named_modules()
        if isinstance(layer, module.ADAPTED_KINDS)
        and lies_in(name, module.ADAPTED)
        and layer.get_parameter("weight").requires_grad
    ]
