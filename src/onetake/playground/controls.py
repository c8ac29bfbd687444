"""The controls, built from the model's own schema. To add one, write a function and list it in CONTROLS."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import gradio as gr

from onetake.conditioning.labels import LabelColumn
from onetake.config.sample_options import SampleOptions
from onetake.errors import ConfigError, DataError, OnetakeError
from onetake.pipeline import VideoPipeline
from onetake.pipeline.edits import DEFAULT_STRENGTH
from onetake.pipeline.loops import FEWEST_FRAMES
from onetake.playground.gate import MAX_UPLOAD
from onetake.workflows.sampling.given import Given, Recording, read_given

MAX_WINDOWS = 4  # the longest clip, in trained windows
MAX_LINEAR_GUIDANCE, MAX_PROMPT_GUIDANCE = 8.0, 4.0
MAX_PROMPT = 1000  # characters
MAX_SEED = 2**53 - 1  # a browser holds no larger whole number exactly
KEEP_CHOICES = {
    "The first frame": "first",
    "The first 4 frames": "first:4",
    "Every 2nd frame": "every:2",
    "Every 4th frame": "every:4",
}
EDIT = "None: edit the whole clip"


@dataclass
class Order:
    """What the controls ask for. Each adds its part."""

    keywords: dict[str, Any] = field(default_factory=dict)  # of the model's call
    stated: list[tuple[str, str]] = field(default_factory=list)  # under the clip, and in its file's name
    notes: list[str] = field(default_factory=list)  # where the clip departs from what was typed
    source: Given | None = None  # a patient's clip that the result shows
    overlaid: bool = False  # whether the masks are drawn over the clip


@dataclass(frozen=True)
class Control:
    inputs: list[Any]  # Gradio's components
    apply: Callable[..., None]
    """Is given the order, and each input's value as the browser sent it. A file's is its path."""


def labels(pipe: VideoPipeline) -> Iterator[Control]:
    for column in pipe.spec.labels.conditions:
        component = _label_input(column)
        yield Control([component], partial(_apply_label, column, component))


def prompt(pipe: VideoPipeline) -> Iterator[Control]:
    def apply(order: Order, text: str | None, keeps_labels: bool = False) -> None:
        if text and text.strip():
            if not keeps_labels:  # a slider always has a value, which could contradict the words
                order.keywords.pop("conditions", None)
                order.stated.clear()
            order.keywords["prompt"] = text
            order.stated.append(("prompt", text))

    if pipe.spec.text:
        inputs: list[Any] = [
            gr.Textbox(label="Prompt", info="What the clip should show.", max_length=MAX_PROMPT)
        ]
        if pipe.spec.labels.conditions:
            inputs.append(gr.Checkbox(False, label="Use the labels beside the prompt"))
        yield Control(inputs, apply)


def guidance(pipe: VideoPipeline) -> Iterator[Control]:
    learned = pipe.spec.flow.max_guidance if pipe.spec.flow.type == "mean" else MAX_LINEAR_GUIDANCE
    if not ((pipe.spec.labels.conditions or pipe.spec.text) and pipe.spec.flow.label_dropout):
        return
    if (highest := max(learned, MAX_PROMPT_GUIDANCE if pipe.spec.text else 1)) == 1:
        return
    hint = f"Higher follows the {'prompt' if pipe.spec.text else 'labels'} more strictly, with less variety."
    slider = gr.Slider(1, highest, 1, step=0.1, label="Guidance", info=hint, buttons=[])

    def apply(order: Order, value: float | None) -> None:
        weight = _allowed(value, slider, order)
        if weight > learned and "prompt" not in order.keywords:
            order.notes.append(f"Without a prompt, this model's guidance goes up to {learned:g}.")
            weight = learned
        order.keywords["guidance"] = weight
        if weight != 1:
            order.stated.append(("guidance", _written(weight)))

    yield Control([slider], apply)


def length(pipe: VideoPipeline) -> Iterator[Control]:
    if pipe.spec.window == 1:
        return
    longest = pipe.spec.window * (MAX_WINDOWS if pipe.spec.observe.share else 1)
    hint = f"The model learned from clips of up to {pipe.spec.window} frames."
    slider = gr.Slider(
        1, longest, pipe.spec.window, step=1, precision=0, label="Length in frames", info=hint, buttons=[]
    )

    def apply(order: Order, value: float | None) -> None:
        order.keywords["frames"] = frames = int(_allowed(value, slider, order))
        order.stated.append(("frames", str(frames)))

    yield Control([slider], apply)


def loop(pipe: VideoPipeline) -> Iterator[Control]:
    def apply(order: Order, is_ticked: bool | None) -> None:
        if is_ticked:
            order.keywords["loop"] = True
            order.stated.append(("loop", "yes"))

    if pipe.spec.window >= FEWEST_FRAMES:
        yield Control([gr.Checkbox(False, label="Loop")], apply)


def seed(pipe: VideoPipeline) -> Iterator[Control]:
    hint = "The same seed gives the same clip."
    with gr.Row(elem_id="seed"):
        box = gr.Number(0, label="Seed", info=hint, precision=0, minimum=0, maximum=MAX_SEED, min_width=100)
        button = gr.Button("Another clip", size="md", scale=0, min_width=130)
    button.click(None, box, box, js="seed => Math.max(Math.round(seed ?? 0), 0) + 1")

    def apply(order: Order, value: float | None) -> None:
        order.keywords["seed"] = number = int(_allowed(value, box, order))
        order.stated.append(("seed", str(number)))

    yield Control([box], apply)


def completion(pipe: VideoPipeline) -> Iterator[Control]:
    if not pipe.spec.observe.share or pipe.spec.window == 1:
        return
    with gr.Accordion("Complete or edit a clip of your own", elem_id="completion"):
        upload = gr.File(label=f"Video or DICOM, up to {MAX_UPLOAD // 2**20} MB", height=150)
        keep = gr.Dropdown(
            [*KEEP_CHOICES, EDIT],
            value=next(iter(KEEP_CHOICES)),
            label="Frames to keep",
            info="The model makes the rest. You can also type frame numbers, such as 0, 4, 8.",
            allow_custom_value=True,
        )
        hint = "For an edit: 0 keeps your clip, and 1 ignores it."
        slider = gr.Slider(0, 1, DEFAULT_STRENGTH, step=0.05, label="Strength", info=hint, buttons=[])
    read = lru_cache(maxsize=1)(partial(_read_upload, pipe))  # so that a slider does not wait for decoding

    def apply(order: Order, file: Path | None, typed: str | None, strength: float | None) -> None:
        if file and typed == EDIT:
            order.source = read(file, typed, order.keywords["frames"])
            pictures = order.source.keywords["source"][: order.keywords["frames"]]
            _take_length(order, len(pictures), "upload")
            order.keywords |= {"source": pictures, "strength": _allowed(strength, slider, order)}
            order.stated.append(("strength", _written(order.keywords["strength"])))
        elif file:
            order.source = read(file, (typed or "").strip(), order.keywords["frames"])
            order.keywords["observed"] = order.source.keywords["observed"]
            order.stated.append(("real frames", str(len(order.source.keywords["observed"]))))

    yield Control([upload, keep, slider], apply)


def masks(pipe: VideoPipeline) -> Iterator[Control]:
    if not pipe.spec.masks:
        return

    def show(order: Order, is_ticked: bool | None) -> None:
        order.overlaid = bool(is_ticked)

    yield Control([gr.Checkbox(True, label="Show the masks")], show)
    if not pipe.spec.mask_channels:
        return
    with gr.Accordion("Fit masks of your own", open=False, elem_id="masks"):
        upload = gr.File(label=f"Classes {', '.join(map(str, pipe.spec.masks.numbers))}", height=150)

    @lru_cache(maxsize=1)
    def read(file: Path) -> Any:
        with _naming_upload(file):
            return read_given(SampleOptions(mask=file), pipe, None).keywords["mask"]

    def apply(order: Order, file: Path | None) -> None:
        if file:
            order.keywords["mask"] = mask = read(file)
            if len(mask) > MAX_WINDOWS * pipe.spec.window:
                raise ConfigError(
                    f"A mask may have {MAX_WINDOWS * pipe.spec.window} frames here. Use `onetake sample`."
                )
            _take_length(order, len(mask), "mask")
            order.stated.append(("masks", "given"))

    yield Control([upload], apply)


CONTROLS = (labels, prompt, guidance, length, loop, seed, completion, masks)  # from the top of the page down


def _label_input(column: LabelColumn) -> gr.Dropdown | gr.Slider:
    levels = column.categories or [_written(value) for value in column.values]
    if not levels and column.edges[0] == column.edges[-1]:
        levels = [_written(column.edges[0])]
    is_scale = column.is_whole and 1 < len(levels) == column.edges[-1] - column.edges[0] + 1
    if levels and not is_scale:
        choices = [*((level, level) for level in levels), ("(unknown)", "")]
        # Without a search box, a phone does not cover a short list with its keyboard.
        return gr.Dropdown(choices, value=levels[0], label=column.name, filterable=len(levels) > 12)
    low, high, middle = column.edges[0], column.edges[-1], column.middle
    if column.is_whole:
        return gr.Slider(low, high, round(middle), step=1, precision=0, label=column.name, buttons=[])
    # Round ends within the trained range, 50 to 500 steps apart.
    digits = -math.floor(math.log10((high - low) / 50))
    step = 10.0**-digits
    low, high = math.ceil(round(low / step, 6)) * step, math.floor(round(high / step, 6)) * step
    low, high, middle = (round(each, digits) for each in (low, high, min(max(middle, low), high)))
    return gr.Slider(low, high, middle, step=step, label=column.name, buttons=[])


def _apply_label(column: LabelColumn, component: gr.Dropdown | gr.Slider, order: Order, value: Any) -> None:
    text = _written(_allowed(value, component, order)) if isinstance(component, gr.Slider) else value
    order.keywords.setdefault("conditions", {})[column.name] = text
    order.stated.append((column.name, text or "unknown"))


def _allowed(value: float | None, box: Any, order: Order) -> float:
    """The nearest number that the box takes. On the way to 55 it holds nothing and then 5: no mistake."""
    number = min(max(box.value if value is None else value, box.minimum), box.maximum)
    number = round(number) if box.precision == 0 else number
    if number != value:
        reason = "is empty"
        if value is not None and box.minimum <= value <= box.maximum:
            reason = "takes whole numbers"
        elif value is not None:
            reason = f"cannot be {'below' if value < box.minimum else 'above'} {_written(number)}"
        order.notes.append(f"{box.label} {reason}, so this clip has {_written(number)}.")
    return number


def _written(number: float) -> str:
    return str(float(number)).removesuffix(".0")


def _take_length(order: Order, frames: int, cause: str) -> None:
    if order.keywords.get("frames", frames) != frames:
        order.notes.append(f"The {cause} has {frames} frames, and so has this clip.")
        order.stated = [(name, str(frames) if name == "frames" else value) for name, value in order.stated]
    order.keywords["frames"] = frames


@contextmanager
def _naming_upload(file: Path, typed: str = "") -> Iterator[None]:
    """Errors in the page's words, without the server's paths."""
    if not file.is_file():
        raise DataError(f"{file.name} is no longer here. Remove it, and upload it again.")
    try:
        yield
    except OnetakeError as error:
        if str(error).startswith("--keep"):
            raise ConfigError(
                f"Cannot keep '{typed}' of {file.name}. Choose other frames from the list, or type the "
                "numbers of frames that it has, counting from 0."
            ) from None
        cause = str(error).replace(str(file), file.name).rstrip(".")
        raise DataError(f"{cause}. Remove the upload, or choose another.") from None


def _read_upload(pipe: VideoPipeline, file: Path, typed: str, frames: int) -> Given:
    with _naming_upload(file, typed):
        recording = Recording.find(file, SampleOptions(), pipe.spec)
        if typed == EDIT:
            return read_given(SampleOptions(strength=DEFAULT_STRENGTH), pipe, recording)
        options = SampleOptions(keep=KEEP_CHOICES.get(typed, typed), frames=frames, no_copies=True)
        source = read_given(options, pipe, recording)
    if (last := max(source.keywords["observed"])) >= frames:
        raise ConfigError(
            f"Those frames need a length of {last + 1} or more. Raise it, or keep fewer frames."
        )
    return source
