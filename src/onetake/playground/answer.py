"""From the controls' values to what the player shows and downloads."""

import base64
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr
import numpy as np

from onetake.errors import ConfigError, OnetakeError
from onetake.media import write_video
from onetake.media.clip import Stream
from onetake.media.overlay import overlay
from onetake.pipeline import VideoPipeline
from onetake.playground.controls import MAX_WINDOWS, idle_controls, label_names, learned_guidance, written
from onetake.playground.uploads import UploadReader, noted, preview
from onetake.system.hardware import is_out_of_memory

logger = logging.getLogger(__name__)

MAX_NAME_BYTES, MAX_WORD = 200, 24  # file systems take 255 bytes


@dataclass
class Choices:
    """What the controls ask for."""

    keywords: dict[str, Any] = field(default_factory=dict)  # of the model's call
    stated: list[tuple[str, str]] = field(default_factory=list)  # under the clip, and in its file's name
    notes: list[str] = field(default_factory=list)  # warnings, and where the clip departs from what was typed

    def number(self, value: float | None, box: Any) -> float:
        """The nearest that the box takes. On the way to 55 it is empty and then 5, which is no mistake."""
        number = min(max(box.value if value is None else value, box.minimum), box.maximum)
        number = round(number) if box.precision == 0 else number
        if number != value:
            reason = "is empty" if value is None else "takes whole numbers"
            if value is not None and not box.minimum <= value <= box.maximum:
                reason = f"cannot be {'below' if value < box.minimum else 'above'} {written(number)}"
            self.notes.append(f"{box.label} {reason}, so this clip has {written(number)}.")
        return number


class Responder:
    def __init__(self, pipe: VideoPipeline, controls: Mapping[str, Any], scratch: Path) -> None:
        self.pipe, self.controls, self.scratch, self.reader = pipe, controls, scratch, UploadReader(pipe)

    def __call__(self, values: Mapping[str, Any], download: str | None = None) -> dict[str, Any]:
        """A preview, the file of the "clip" or of its "masks", or a `problem`. The server keeps none."""
        idle = set[str]()
        try:
            idle = idle_controls(values, self.pipe.spec)
            answer = self._answer({k: v for k, v in values.items() if k not in idle}, download)
        except OnetakeError as error:
            answer = {"problem": str(error)}
        except Exception as error:
            answer = {"problem": "There is not enough memory for that clip. Ask for a shorter one."}
            if not is_out_of_memory(error):
                logger.warning("A clip could not be made: %r", error)
                answer = {
                    "problem": "The clip could not be made. The terminal that runs the playground says why."
                }
        return answer | {"idle": sorted(idle)}

    def _answer(self, values: dict[str, Any], download: str | None) -> dict[str, Any]:
        pipe, request = self.pipe, self._request(values)
        keywords, upload = request.keywords, values.get("edit") or values.get("complete")
        parts = {name: (values.get(name) or "").strip() for name in ("keep", "region") if name in values}
        given, notes = self.reader.given(upload, values.get("mask"), keywords.pop("frames", None), **parts)
        if "strength" in keywords:
            given = replace(given, keywords=given.keywords | {"strength": keywords.pop("strength")})
        elif (given.keywords["frames"] or 0) > (longest := MAX_WINDOWS * pipe.spec.window):
            raise ConfigError(
                f"A new clip may have {longest} frames here. `onetake sample` makes longer ones."
            )
        with noted() as warnings:
            made = pipe(1, **given.keywords, **keywords)
        assert made.frames is not None and made.call
        clip: np.ndarray | Stream = made.frames[0]
        masks: np.ndarray | Stream | None = None if made.masks is None else made.masks[0, ..., None]
        if given.region:
            clip = given.at_own_size(made.frames[0])
            masks = given.masks_at_own_size(None if made.masks is None else made.masks[0], pipe.spec)
        stated = [*request.stated, ("frames", str(clip.shape[0]))]
        stated += [("real frames", str(len(given.keywords["observed"])))] if "keep" in parts else []
        stated += [("region", parts["region"])] if given.region else []
        stated += [("masks", "given")] if values.get("mask") else []
        stated += [("seed", str(keywords["seed"]))] if "seed" in keywords else []
        fps = given.fps or made.fps
        if download == "masks" and masks is not None:
            return {"name": file_name("masks", stated, "mkv"), "file": self._encoded(masks, fps, "mkv")}
        if download:
            kind = "clip" if made.call.real == "none" else "edited" if values.get("edit") else "completed"
            return {
                "name": file_name(kind, stated, "mp4"),
                "file": self._encoded(clip, fps, lossless=bool(given.region)),
            }
        shown = preview(
            map(overlay, clip, (each[..., 0] for each in masks))
            if masks is not None and values["tint"]
            else clip
        )
        answer = {
            "clip": self._encoded(shown, fps),
            "stated": stated,
            "notes": [*request.notes, *notes, *warnings],
            "isReal": made.call.real != "none",
            "hasMasks": masks is not None,
        }
        if given.recording:
            answer["source"] = self._encoded(self.reader.preview(given.recording, len(shown)), fps)
            whole = given.recording.whole
            answer["canvas"] = values.get("edit") and (whole.width, whole.height)
        return answer

    def _request(self, values: Mapping[str, Any]) -> Choices:
        spec, request = self.pipe.spec, Choices()
        keywords, stated = request.keywords, request.stated
        numeric = (name for name in values if isinstance(self.controls[name], gr.Slider | gr.Number))
        numbers = {name: request.number(values[name], self.controls[name]) for name in numeric}
        for name, column in zip(label_names(spec), spec.labels.conditions, strict=True):
            if name in values:
                text = written(numbers[name]) if name in numbers else values[name]
                keywords.setdefault("conditions", {})[column.name] = text
                stated.append((column.name, text or "unknown"))
        keywords |= {
            name: numbers[name] for name in ("guidance", "frames", "seed", "strength") if name in numbers
        }
        if (values.get("prompt") or "").strip():
            keywords["prompt"] = values["prompt"]
            stated.append(("prompt", values["prompt"]))
        elif keywords.get("guidance", 1) > (learned := learned_guidance(spec)):
            request.notes.append(f"Without a prompt, this model's guidance goes up to {learned:g}.")
            keywords["guidance"] = learned
        stated += [("guidance", written(keywords["guidance"]))] if keywords.get("guidance", 1) != 1 else []
        stated += [("strength", written(keywords["strength"]))] if "strength" in keywords else []
        if values.get("loop"):
            keywords["loop"] = True
            stated.append(("loop", "yes"))
        return request

    def _encoded(
        self, frames: np.ndarray | Stream, fps: float | None, suffix: str = "mp4", lossless: bool = False
    ) -> str:
        with TemporaryDirectory(dir=self.scratch) as folder:
            write_video(path := Path(folder, f"clip.{suffix}"), frames, fps, lossless=lossless)
            return base64.b64encode(path.read_bytes()).decode()


def file_name(kind: str, stated: list[tuple[str, str]], suffix: str) -> str:
    """Such as `clip_ef-55_view-A4C_frames-17_seed-0.mp4`. It never holds an upload's name."""

    def safe(text: str) -> str:
        return re.sub(r"[^\w.+-]+", "-", text.replace("<", "under ").replace(">", "over "))[:MAX_WORD]

    parts = [f"{safe(name)}-{safe(value)}" for name, value in stated]
    while len("_".join(parts).encode()) > MAX_NAME_BYTES:
        parts.pop(len(parts) // 2)  # the first labels and the seed stay longest
    return f"{'_'.join([kind, *parts])}.{suffix}"
