"""The controls, built from the model's own schema, and the clip that follows them."""

import html
import math
import uuid
from functools import lru_cache
from pathlib import Path
from statistics import median
from typing import Any

import gradio as gr

from onetake.conditioning.labels import LabelColumn
from onetake.config.sample_options import SampleOptions
from onetake.errors import OnetakeError
from onetake.media import write_video
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.pipeline.requests import Observed, read_observed
from onetake.playground.gate import MAX_UPLOAD, keep_newest
from onetake.system.hardware import is_out_of_memory

KEPT_CLIPS = 64
MAX_WINDOWS = 4  # the longest clip, in trained windows
MAX_LINEAR_GUIDANCE = 8.0
STYLE = """
#clip video { width: 100%; height: 28rem; object-fit: contain; background: black }
.file-preview .download a { display: none }  /* uploads are not served back */
"""


def build_page(pipe: VideoPipeline, clips: Path) -> gr.Blocks:
    spec = pipe.spec

    @lru_cache(maxsize=1)  # so that a slider does not wait for the upload to be decoded again
    def observed(upload: str | None, keep: str, frames: int) -> Observed:
        if upload is None:
            return Observed({}, frames)
        return read_observed(SampleOptions(from_=Path(upload), keep=keep, frames=frames), spec)

    def make(
        seed: int | None, frames: int, guidance: float, upload: str | None, keep: str, *labels: Any
    ) -> Any:
        try:
            source = observed(upload, keep, int(frames))
            conditions = dict(zip(spec.labels.names, labels, strict=True))
            made: Any = pipe(
                1, source.frames, conditions, seed or 0, guidance=guidance, observed=source.observed
            )
        except OnetakeError as error:
            raise _message(str(error).replace(upload, Path(upload).name) if upload else str(error)) from None
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise _message("There is not enough memory for that clip. Ask for a shorter one.") from None
        keep_newest(list(clips.glob("*")), KEPT_CLIPS - 1)
        path = clips / uuid.uuid4().hex / f"clip-seed-{seed or 0}.mp4"
        write_video(path, made.frames[0], source.fps or made.fps)
        return str(path), gr.DownloadButton(value=str(path), interactive=True)

    with gr.Blocks(title="Onetake", analytics_enabled=False) as page:
        gr.Markdown("# Onetake\nMove a control, and the clip follows.")
        with gr.Row():
            with gr.Column(scale=2):
                labels = [_label_control(condition) for condition in spec.labels.conditions]
                seed = gr.Number(0, label="Seed", precision=0, minimum=0)
                longest = spec.window * (MAX_WINDOWS if spec.observe.share and spec.window > 1 else 1)
                frames = _slider("Length in frames", 1, longest, spec.window, 1)
                guidance = _guidance_control(spec)
                with gr.Group(visible=bool(spec.observe.share)):
                    upload = gr.File(label=f"A clip to complete (up to {MAX_UPLOAD // 2**20} MB)", height=160)
                    keep = gr.Dropdown(
                        ["first", "first:4", "every:2", "every:4"],
                        label="Frames to keep",
                        info="Or type first:N, every:N or I,J,K.",
                        allow_custom_value=True,
                    )
            with gr.Column(scale=3):
                clip = gr.Video(
                    elem_id="clip", show_label=False, autoplay=True, loop=True, interactive=False, buttons=[]
                )
                download = gr.DownloadButton("Download", interactive=False)
        controls: list[Any] = [seed, frames, guidance, upload, keep, *labels]
        gr.on(
            [page.load, *(control.change for control in controls)],
            make,
            controls,
            [clip, download],
            trigger_mode="always_last",  # a dragged slider sends one request at a time, and ends on its value
            show_progress="hidden",
        )
    return page


def _message(text: str) -> gr.Error:
    return gr.Error(html.escape(text, quote=False), print_exception=False)


def _label_control(condition: LabelColumn) -> gr.Dropdown | gr.Slider:
    if condition.categories:
        choices = [*((name, name) for name in condition.categories), ("(unknown)", "")]
        return gr.Dropdown(choices, value=condition.categories[0], label=condition.name)
    low, high = condition.edges[0], condition.edges[-1]
    if condition.values and len(condition.values) != (high - low + 1) * condition.is_whole:
        listed = [*((f"{value:g}", str(value)) for value in condition.values), ("(unknown)", "")]
        return gr.Dropdown(listed, value=listed[0][1], label=condition.name)
    if condition.is_whole:
        return _slider(condition.name, low, high, round(median(condition.edges)), 1)
    if low == high:
        return _slider(condition.name, low, high, low, 1)
    # Round ends within the trained range, 50 to 500 steps apart.
    digits = -math.floor(math.log10((high - low) / 50))
    step = 10.0**-digits
    low, high = math.ceil(round(low / step, 6)) * step, math.floor(round(high / step, 6)) * step
    middle = min(max(median(condition.edges), low), high)
    return _slider(condition.name, round(low, digits), round(high, digits), round(middle, digits), step)


def _guidance_control(spec: ModelSpec) -> gr.Slider:
    highest = spec.flow.max_guidance if spec.flow.type == "mean" else MAX_LINEAR_GUIDANCE
    if not (spec.labels.conditions and spec.flow.label_dropout) or highest == 1:
        return _slider("Guidance", 1, 1, 1, 0.1, "This model was trained without guidance.")
    return _slider("Guidance", 1, highest, 1, 0.1, "How strongly to follow the labels. 1 is as trained.")


def _slider(
    label: str, low: float, high: float, value: float, step: float, info: str | None = None
) -> gr.Slider:
    """Greyed out if there is nothing to choose. Gradio refuses an empty range."""
    free = high > low
    return gr.Slider(
        low, high if free else low + step, value, step=step, label=label, info=info, interactive=free
    )
