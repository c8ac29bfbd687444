"""The model card. It is made from the networks and the spec, which hold no file name and no path."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from statistics import median
from typing import Any, NamedTuple

from diffusers import ModelMixin
from jinja2 import Environment, StrictUndefined

from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline.spec import ModelSpec

CARD = "README.md"


class Port(NamedTuple):
    """An input or an output of the ONNX graph."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    meaning: str


class GraphNotes(NamedTuple):
    file: str
    inputs: list[Port]
    outputs: list[Port]
    steps: int
    difference: int  # the largest found between onnxruntime and torch, in levels of 255


def model_card(
    generator: ModelMixin,
    tokenizer: Tokenizer | None,
    spec: ModelSpec,
    findings: Sequence[str] = (),
    graph: GraphNotes | None = None,
) -> str:
    example = _example(spec)
    cell = tokenizer.grid.space_factor if tokenizer else 1
    return render_card(
        "card.md.jinja",
        generator=generator,
        tokenizer=tokenizer,
        spec=spec,
        sizes=[f"{rows * cell}x{columns * cell}" for rows, columns in spec.cells],
        example={name: label for name, label in example.items() if name not in spec.labels.private_names},
        example_row=[
            0 if isinstance(label, str) or name in spec.labels.private_names else label
            for name, label in example.items()
        ],
        findings=findings,
        graph=graph,
    )


def render_card(template: str, **facts: Any) -> str:
    environment = Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    environment.filters |= {"text": _as_text, "network": _describe_network, "python": repr}
    source = files("onetake.pipeline").joinpath(template).read_text(encoding="utf-8")
    return environment.from_string(source).render(version=version("onetake"), **facts)


def _example(spec: ModelSpec) -> dict[str, str | float]:
    return {
        each.name: each.levels[0] if each.levels else float(f"{median(each.edges):.3g}")
        for each in spec.labels.conditions
    }


def _describe_network(network: ModelMixin) -> str:
    name = network.config.get("vae_class", type(network).__name__)
    return f"{name}, {sum(weight.numel() for weight in network.parameters()):,} parameters"


def _as_text(text: str) -> str:
    """A label stays text: it cannot end a table's cell, or become emphasis, a link or HTML."""
    outer_underscore = r"(?<![^\W_])_|_(?![^\W_])"  # inside a word, one is no markup
    return re.sub(rf"[\\`*\[\]<|~&$]|{outer_underscore}", r"\\\g<0>", " ".join(text.split()))
