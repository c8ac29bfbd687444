"""Read weights from files without running code from them, and load them into modules and optimizers."""

import hashlib
import logging
import math
import pickle
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from onetake.errors import ModelError
from onetake.system.libraries import check_call
from onetake.system.storage import check_utf8

logger = logging.getLogger(__name__)


class IncompatibleKeys(NamedTuple):
    """In a nested load, each key starts with the path of its object, such as `models.0.bias`."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class StateMismatchError(ModelError, RuntimeError):
    """A state does not fit its object. Also a RuntimeError, as callers of torch's own loader expect."""


def torch_load(*path_parts: str | PathLike[str], map_location: torch.device | str = "cpu") -> Any:
    """Load a safetensors file, or a torch file of tensors and plain containers. Others are refused."""
    path = Path(*path_parts).expanduser()
    with _reading(path):
        return _load_plain(path, map_location)


def read_pl_state_dict(
    states: Mapping[str, Any] | str | PathLike[str], map_location: torch.device | str = "cpu"
) -> Mapping[str, Any]:
    """The weights in a Lightning checkpoint or a bare state dict, given as such or as a path."""
    content, source = states, "The checkpoint"
    if isinstance(states, str | PathLike):
        path = Path(states).expanduser()
        with _reading(path):
            content, source = _load_ignoring_objects(path, map_location), str(path)
    weights = content.get("state_dict", content) if isinstance(content, Mapping) else None
    if not isinstance(weights, Mapping) or not any(isinstance(value, Tensor) for value in weights.values()):
        raise ModelError(f"{source} holds no weights. Give a Lightning checkpoint or a saved state dict.")
    return weights


def load_pl_state_dict(
    model: nn.Module,
    states: Mapping[str, Any] | str | PathLike[str],
    strip_prefix: str | None = None,
    filter_prefix: str | Iterable[str] | None = None,
    strict: bool = True,
    verbose: bool = True,
    map_location: torch.device | str = "cpu",
) -> IncompatibleKeys:
    """`load_state_dict` from what `read_pl_state_dict` finds. `strip_prefix` needs no final dot."""
    prefix = strip_prefix and strip_prefix.removesuffix(".") + "."
    weights = read_pl_state_dict(states, map_location)
    return load_state_dict(model, weights, prefix, strict, filter_prefix, verbose)


def load_state_dict(
    objects: Any,
    states: Any,
    strip_prefix: str | None = None,
    strict: bool = True,
    filter_prefix: str | Iterable[str] | None = None,
    verbose: bool = True,
) -> IncompatibleKeys:
    """Load one object, or nested dicts and lists of them, from `states` of the same nesting.

    A module takes only the keys that start with `strip_prefix`, without it, and of those none that
    starts with a `filter_prefix`. Unless `strict`, absent entries and keys are reported, not refused.
    """
    dropped = (filter_prefix,) if isinstance(filter_prefix, str) else tuple(filter_prefix or ())
    keys = IncompatibleKeys([], [])
    for path, target in _loadable_leaves(objects):
        try:
            state = tree_value_at_path(states, path)
        except ModelError:
            if strict:
                raise
            keys.missing_keys.append(_dotted(path))
            continue
        try:
            if isinstance(target, nn.Module):
                missing, unexpected = target.load_state_dict(_select(state, strip_prefix, dropped), strict)
                keys.missing_keys.extend(_dotted((*path, key)) for key in missing)
                keys.unexpected_keys.extend(_dotted((*path, key)) for key in unexpected)
            else:
                target.load_state_dict(state)
        except (RuntimeError, ValueError, KeyError, TypeError, AttributeError) as error:
            name = _dotted(path) or type(target).__name__
            raise StateMismatchError(f"The saved state does not fit {name}: {error}") from error
    if verbose and keys.missing_keys:
        logger.warning("Missing from the saved state: %s", ", ".join(keys.missing_keys))
    if verbose and keys.unexpected_keys:
        logger.warning("Unexpected in the saved state: %s", ", ".join(keys.unexpected_keys))
    return keys


def stored_sizes(path: Path) -> list[int]:
    """The numbers in each tensor of a safetensors file, from its header alone."""
    with _reading(path), safe_open(path, framework="pt") as file:
        return [math.prod(file.get_slice(name).get_shape()) for name in file.keys()]  # noqa: SIM118


def first_not_finite(weights: Mapping[str, Tensor]) -> str | None:
    return next((name for name, each in weights.items() if not each.isfinite().all()), None)


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for name in sorted(weights):
        digest.update(weights[name].detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def tree_value_at_path(obj: Any, path: Iterable[Any]) -> Any:
    """`obj[path[0]][path[1]]...`"""
    keys = tuple(path)
    for key in keys:
        try:
            obj = obj[key]
        except (LookupError, TypeError) as error:
            raise ModelError(f"Nothing is stored at {_dotted(keys)}: there is no entry {key!r}.") from error
    return obj


def implements_method(obj: object, name: str) -> bool:
    return callable(getattr(obj, name, None))


def _dotted(path: Iterable[Any]) -> str:
    return ".".join(map(str, path))


def _loadable_leaves(objects: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if implements_method(objects, "load_state_dict"):
        yield path, objects
    elif isinstance(objects, Mapping | list | tuple):
        for key, child in objects.items() if isinstance(objects, Mapping) else enumerate(objects):
            yield from _loadable_leaves(child, (*path, key))
    else:
        raise ModelError(f"Cannot load into {_dotted(path) or repr(objects)}: it has no load_state_dict().")


def _select(state: Mapping[str, Any], prefix: str | None, dropped: tuple[str, ...]) -> Mapping[str, Any]:
    if prefix:
        state = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    if dropped:
        state = {key: value for key, value in state.items() if not key.startswith(dropped)}
    return state


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise ModelError(f"There is no weights file at {path}. Check the path.")
    try:
        yield
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is damaged, or holds Python objects that only running its code could restore. "
            "Copy it again, or save its tensors alone, best as safetensors."
        ) from error
    except Exception as error:  # a damaged file can make a parser raise anything
        check_call(error)
        check_utf8(path)
        raise ModelError(
            f"{path} is damaged or not a weights file ({type(error).__name__}). Copy or download it again."
        ) from error


def _load_plain(path: Path, map_location: torch.device | str) -> Any:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # 8 bytes of length, then a JSON header
    if is_safetensors:
        return load_file(path, device=str(map_location))
    return torch.load(path, map_location=map_location, weights_only=True)


def _load_ignoring_objects(path: Path, map_location: torch.device | str) -> Any:
    try:
        return _load_plain(path, map_location)
    except pickle.UnpicklingError:
        # The first attempt is also a guard: it refuses TorchScript and tar archives with another
        # error, and torch would open those without asking our unpickler.
        inert_pickle = SimpleNamespace(
            __name__=__name__,
            Unpickler=_InertUnpickler,
            load=lambda file, **options: _InertUnpickler(file, **options).load(),
        )
        return torch.load(path, map_location=map_location, pickle_module=inert_pickle, weights_only=False)


class _Inert:
    """Stands in for any class, function or object that a pickle names, and forgets all it is given."""

    def _ignore(self, *args: object, **kwargs: object) -> None:
        pass

    __init__ = __setstate__ = __setitem__ = append = extend = add = _ignore

    def __call__(self, *args: object, **kwargs: object) -> "_Inert":
        return self


# All that a state dict is made of, besides the typed storages that torch resolves itself.
_TENSOR_PARTS = {
    (part.__module__, part.__name__): part
    for part in (
        OrderedDict,
        Tensor,
        torch.UntypedStorage,
        torch._tensor._rebuild_from_type_v2,
        torch._utils._rebuild_parameter,
        torch._utils._rebuild_parameter_with_state,
        torch._utils._rebuild_tensor_v2,
        torch._utils._rebuild_tensor_v3,
    )
} | {("torch", name): value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _TENSOR_PARTS.get((module, name), _Inert)
