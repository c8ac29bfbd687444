"""Settings as plain nested dicts: read from YAML, merged, compared, and checked into a `RunConfig`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from onetake.config.schema import RunConfig
from onetake.errors import ConfigError, known_names

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_NUMBER = 1e30  # torch refuses a factor that fp32 cannot hold

Tree = dict[str, Any]


def read_tree(path: Path) -> Tree:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than 1 MB, the limit for a config.")
        tree = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from error
    if not isinstance(tree, dict | None):
        raise ConfigError(f"{path} must hold settings as `name: value` lines.")
    return tree or {}


def parse_yaml(text: str | bytes, where: str) -> Any:
    """Only plain data is built, and only after its expanded size is known to be small."""
    try:
        size, depth = _extent(yaml.compose(text, yaml.SafeLoader), {})
        if size <= MAX_BYTES and depth <= MAX_DEPTH:
            return yaml.safe_load(text)
    except RecursionError:  # it is far too deep
        pass
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error
    raise ConfigError(f"{where} expands beyond 1 MB or {MAX_DEPTH} levels, the limits for a config.")


def _extent(node: yaml.Node | None, known: dict[yaml.Node, tuple[float, int]]) -> tuple[float, int]:
    """Its size and depth. An alias is the very node that it stands for, which is measured once."""
    if not isinstance(node, yaml.CollectionNode):
        return len(node.value) + 1 if node else 0, 0
    if node not in known:
        known[node] = (math.inf, 0)  # a node that holds itself has no end
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        inner = [_extent(child, known) for child in children]
        known[node] = (1 + sum(size for size, _ in inner), 1 + max((depth for _, depth in inner), default=0))
    return known[node]


def nested(dotted: Mapping[str, Any]) -> Tree:
    """{"a.b": 1} to {"a": {"b": 1}}."""
    trees = []
    for key, value in dotted.items():
        if key.count(".") >= MAX_DEPTH:
            raise ConfigError(f"The key '{key[:40]}...' has over {MAX_DEPTH} parts, and no setting has.")
        for part in reversed(key.split(".")):
            value = {part: value}
        trees.append(value)
    return merge(*trees)


def merge(*trees: Mapping[str, Any]) -> Tree:
    """Later trees win, section by section."""
    result: Tree = {}
    for tree in trees:
        for key, value in tree.items():
            below = result.get(key)
            is_section = isinstance(value, Mapping)
            result[key] = merge(below if isinstance(below, dict) else {}, value) if is_section else value
    return result


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def value_at(config: Any, dotted_key: str) -> Any:
    """Of mappings or attributes; None if absent. One key at a time, so no other `${...}` is resolved."""
    for key in dotted_key.split("."):
        config = config.get(key) if isinstance(config, Mapping) else getattr(config, key, None)
    return config


def checked(tree: Mapping[str, Any]) -> RunConfig:
    try:
        config = RunConfig.model_validate(tree)
    except ValidationError as error:
        raise _refusal(error.errors()) from None
    for key, value in leaves(config.model_dump()):
        if _largest(value) > MAX_NUMBER:
            raise ConfigError(f"The setting '{key}' cannot be {value!r}: the limit is {MAX_NUMBER:g}.")
    return config


def _largest(value: Any) -> float:
    if isinstance(value, list | tuple):
        return max(map(_largest, value), default=0)
    return abs(value) if isinstance(value, int | float) else 0


def check_each_value(tree: Mapping[str, Any]) -> None:
    """For one layer of settings: what it lacks, or what conflicts in it, another layer may mend."""
    try:
        RunConfig.model_validate(tree)
    except ValidationError as error:
        if problems := [each for each in error.errors() if each["loc"] and each["type"] != "missing"]:
            raise _refusal(problems) from None


def _refusal(problems: Iterable[Mapping[str, Any]]) -> ConfigError:
    sentences: dict[str, str] = {}
    for problem in problems:
        sentences.setdefault(*_explain(problem))
    return ConfigError("\n".join(sentences.values()))


def _explain(problem: Mapping[str, Any]) -> tuple[str, str]:
    """The setting's dotted name, and a sentence about it."""
    section: type[BaseModel] | None = RunConfig
    names: list[str] = []
    for part in map(str, problem["loc"]):
        if section is None:  # the rest names a position or a branch of a union
            break
        names.append(part)
        if part in section.model_fields:
            section = settings_in(section.model_fields[part].annotation)
        elif problem["type"] == "extra_forbidden" and part == str(problem["loc"][-1]):
            key = ".".join(names)
            return key, f"There is no setting '{key}'. {known_names(part, section.model_fields)}"
    key, message = ".".join(names), problem["msg"].removeprefix("Value error, ")
    if not key:
        return key, f"The settings conflict: {message}."
    if problem["type"] == "missing":
        return key, f"The setting '{key}' is incomplete or missing."
    return key, f"The setting '{key}' cannot be {problem['input']!r}: {message[0].lower()}{message[1:]}."


def settings_in(annotation: Any) -> type[BaseModel] | None:
    """The settings class that a field holds, if it holds one."""
    candidates = (annotation, *get_args(annotation))
    return next((kind for kind in candidates if isinstance(kind, type) and issubclass(kind, BaseModel)), None)
