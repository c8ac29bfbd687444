"""The model card. What it is made from holds no file name and no path."""

import re
from collections.abc import Sequence
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from diffusers import ModelMixin
from jinja2 import Environment, PackageLoader, StrictUndefined

from onetake.pipeline.gate import Review
from onetake.pipeline.spec import ModelSpec

if TYPE_CHECKING:
    from onetake.pipeline.video_pipeline import VideoPipeline

GRAPH = "model.onnx"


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
    pipe: "VideoPipeline", review: Review, objections: Sequence[str], graph: GraphNotes | None
) -> str:
    example = _example(pipe.spec)
    card = render_card(
        "card.md.jinja",
        generator=pipe.generator,
        tokenizer=pipe.tokenizer,
        spec=pipe.spec,
        sizes=[f"{height}x{width}" for height, width in pipe.sizes],
        example=example,
        example_row=[0 if isinstance(label, str) else label for label in example.values()],
        review=review,
        objections=objections,
        graph=graph,
    )
    return _signed(card)


def is_unedited(card: Path) -> bool:
    text = card.read_text(encoding="utf-8", errors="replace")
    return text == _signed(text.rpartition("\n<!--")[0])


def _signed(card: str) -> str:
    digest = sha256(card.encode()).hexdigest()[:16]
    return f"{card}\n<!-- {digest}: by this digest, saving again tells whether you edited the card -->\n"


def render_card(template: str, **facts: Any) -> str:
    environment = Environment(
        loader=PackageLoader("onetake.pipeline", "."),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {"text": _as_text, "network": _describe_network, "python": repr}
    return environment.get_template(template).render(version=version("onetake"), **facts)


def _example(spec: ModelSpec) -> dict[str, str | float]:
    return {
        each.name: each.levels[0] if each.levels else float(f"{each.middle:.3g}")
        for each in spec.labels.conditions
    }


def _describe_network(network: ModelMixin) -> str:
    name = network.config.get("vae_class", type(network).__name__)
    return f"{name}, {sum(weight.numel() for weight in network.parameters()):,} parameters"


def _as_text(text: str) -> str:
    """A label stays text: it cannot end a table's cell, or become emphasis, a link or HTML."""
    outer_underscore = r"(?<![^\W_])_|_(?![^\W_])"  # inside a word, one is no markup
    return re.sub(rf"[\\`*\[\]<|~&$]|{outer_underscore}", r"\\\g<0>", " ".join(text.split()))
