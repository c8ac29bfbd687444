"""The controls, built from the model's own schema, and which of them can change the clip."""

import math
from collections.abc import Mapping
from typing import Any

import gradio as gr

from onetake.conditioning.labels import LabelColumn
from onetake.pipeline import ModelSpec
from onetake.pipeline.edits import DEFAULT_STRENGTH
from onetake.pipeline.loops import FEWEST_FRAMES
from onetake.playground.uploads import MAX_UPLOAD

MAX_WINDOWS = 4  # the longest new clip, in trained windows
MAX_LINEAR_GUIDANCE, MAX_PROMPT_GUIDANCE = 8.0, 4.0
MAX_PROMPT = 1000  # characters
MAX_SEED = 2**53 - 1  # a browser holds no larger whole number exactly


def build_controls(spec: ModelSpec) -> dict[str, Any]:
    """Gradio's components from the top of the page down, by names that are also their elements' ids."""
    controls: dict[str, Any] = dict(zip(label_names(spec), map(_label, spec.labels.conditions), strict=True))
    if spec.text:
        controls["prompt"] = gr.Textbox(
            label="Prompt", info="What the clip should show.", max_length=MAX_PROMPT
        )
        if spec.labels.conditions:
            controls["both"] = gr.Checkbox(False, label="Use the labels beside the prompt")
    highest = max(learned_guidance(spec), MAX_PROMPT_GUIDANCE if spec.text else 1)
    if controls and spec.flow.label_dropout and highest > 1:
        hint = f"Higher follows the {'prompt' if spec.text else 'labels'} more strictly, with less variety."
        controls["guidance"] = gr.Slider(1, highest, 1, step=0.1, label="Guidance", info=hint, buttons=[])
    if spec.window > 1:
        longest = spec.window * (MAX_WINDOWS if spec.observe.share else 1)
        hint = f"The model learned from clips of up to {spec.window} frames."
        controls["frames"] = gr.Slider(
            1, longest, spec.window, step=1, precision=0, label="Length in frames", info=hint, buttons=[]
        )
    if spec.window >= FEWEST_FRAMES:
        controls["loop"] = gr.Checkbox(False, label="Loop")
    with gr.Row(elem_id="seed-row"):
        hint = "The same seed gives the same clip."
        seed = gr.Number(0, label="Seed", info=hint, precision=0, minimum=0, maximum=MAX_SEED, min_width=100)
        button = gr.Button("Another clip", size="md", scale=0, min_width=130)
    button.click(None, seed, seed, js=f"seed => seed >= {MAX_SEED} ? 0 : Math.max(Math.round(seed), 0) + 1")
    controls["seed"], clip = seed, f"Video or DICOM, up to {MAX_UPLOAD // 2**20} MB"

    with gr.Accordion("Edit a clip of your own"):
        controls["edit"] = gr.File(label=clip, height=150)
        hint = (
            "Drag over your clip to redraw only that part, or type x,y,width,height. Empty edits all of it."
        )
        controls["region"] = region = gr.Textbox(label="Region", info=hint, max_lines=1, max_length=50)
        hint = "0 keeps what was there, and 1 draws it anew."
        controls["strength"] = gr.Slider(
            0, 1, DEFAULT_STRENGTH, step=0.05, label="Strength", info=hint, buttons=[]
        )
        at_default = f"(region, strength) => region && strength === {DEFAULT_STRENGTH} ? 1 : strength"
        region.change(None, [region, controls["strength"]], controls["strength"], js=at_default)
    if spec.observe.share and spec.window > 1:
        with gr.Accordion("Complete a clip of your own"):
            controls["complete"] = gr.File(label=clip, height=150)
            hint = "The model makes the rest. Type numbers from 0, such as 0, 4, 8. Or first:4, or every:2."
            controls["keep"] = gr.Textbox(
                "0", label="Frames to keep", info=hint, max_lines=1, max_length=1000
            )
    if spec.masks:
        with gr.Accordion("Masks"):
            controls["tint"] = gr.Checkbox(True, label="Show the masks")
            if spec.mask_channels:
                classes = ", ".join(map(str, spec.masks.numbers))
                controls["mask"] = gr.File(label=f"Masks to fit, of the classes {classes}", height=150)
    for name, control in controls.items():
        control.elem_id = name
    return controls


def idle_controls(values: Mapping[str, Any], spec: ModelSpec) -> set[str]:
    """Those that do not steer the clip, as the others stand. The page disables them."""
    given = {name for name, value in values.items() if (value.strip() if isinstance(value, str) else value)}
    labels, idle = set(label_names(spec)), set[str]()

    def rule(cause: bool, *names: str) -> None:
        if cause:
            idle.update(names)
            given.difference_update(names)

    rule("edit" in given, "complete", "frames")
    rule("edit" not in given, "region", "strength")
    rule("complete" in given, "edit", "loop")
    rule("complete" not in given, "keep")
    rule("edit" in given and values["strength"] == 0, *labels, "prompt", "guidance", "seed", "mask")
    rule("region" in given, "loop")
    rule("mask" in given, *labels, "both", "frames", "loop")  # an outline overrules what a label asks for
    rule("prompt" not in given, "both")
    rule("prompt" in given and "both" not in given, *labels)  # a slider's value could contradict the words
    rule("prompt" not in given and all(values[name] == "" for name in labels - idle), "guidance")
    rule("prompt" not in given and learned_guidance(spec) == 1, "guidance")
    return idle & set(values)


def label_names(spec: ModelSpec) -> list[str]:
    return [f"label-{place}" for place in range(len(spec.labels.conditions))]


def learned_guidance(spec: ModelSpec) -> float:
    return spec.flow.max_guidance if spec.flow.type == "mean" else MAX_LINEAR_GUIDANCE


def written(number: float) -> str:
    return str(float(number)).removesuffix(".0")


def _label(column: LabelColumn) -> gr.Dropdown | gr.Slider:
    levels = column.categories or [written(value) for value in column.values]
    if not levels and column.edges[0] == column.edges[-1]:
        levels = [written(column.edges[0])]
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
