"""The model that users hold."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from diffusers import ModelMixin
from torch import Tensor

from onetake.conditioning.text import Text
from onetake.config.schema import MAX_SIDE
from onetake.data.labels import Label
from onetake.data.randomness import rng_at
from onetake.errors import ConfigError
from onetake.models.compiling import Compiled
from onetake.models.pixels import to_pictures
from onetake.models.segmenter import Segmenter
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import publishing, saving
from onetake.pipeline.completion import checked_observed
from onetake.pipeline.dataset import SyntheticClips
from onetake.pipeline.edits import checked_edit, checked_source
from onetake.pipeline.gate import History
from onetake.pipeline.given_masks import checked_masks, fitted_masks
from onetake.pipeline.limits import check_area, check_counts, check_keywords
from onetake.pipeline.loops import check_loop
from onetake.pipeline.making import Maker, Order
from onetake.pipeline.output import Call, Make, Screen, VideoOutput
from onetake.pipeline.sampling import Sampler
from onetake.pipeline.spec import ModelSpec
from onetake.system.hardware import check_fits, compute_dtype, pick_device

logger = logging.getLogger(__name__)

PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "bf16"}


class VideoPipeline:
    """It has the verbs of diffusers' pipelines, but not their base class, which takes a second to import."""

    origin: Path | None = None  # the folder that it was loaded from
    read_history: ClassVar[Callable[["VideoPipeline"], History]]  # set by the layer that knows runs

    def __init__(
        self,
        generator: ModelMixin,
        tokenizer: Tokenizer | None,
        spec: ModelSpec,
        segmenter: Segmenter | None = None,
    ) -> None:
        self.generator: Any = generator
        self.tokenizer: Any = tokenizer
        self.segmenter: Any = segmenter
        self.spec = spec
        self._precision: str | None = None
        self._compiled: Compiled | None = None
        self.open_screen: Callable[[VideoPipeline], Screen] | None = None  # only a run knows its clips
        self._screen: Screen | None = None

    def __repr__(self) -> str:
        return f"VideoPipeline({', '.join(type(each).__name__ for each in self.components.values() if each)})"

    def compile(self) -> Self:
        """Run the generator through `torch.compile`, as a CUDA graph on a GPU. Each shape compiles once."""
        self._compiled = Compiled(self.generator, mode="reduce-overhead")
        return self

    @property
    def components(self) -> dict[str, Any]:
        networks = {"generator": self.generator, "tokenizer": self.tokenizer}
        return networks | ({"segmenter": self.segmenter} if self.segmenter else {})

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The trained (height, width), commonest first."""
        return [(rows * self._cell, columns * self._cell) for rows, columns in self.spec.cells]

    @property
    def _cell(self) -> int:
        return self.tokenizer.grid.space_factor if self.tokenizer else 1

    @torch.no_grad()
    def __call__(
        self,
        count: int | None = None,
        frames: int | None = None,
        conditions: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        seed: int = 0,
        *,
        steps: int | None = None,
        guidance: float = 1.0,
        size: tuple[int, int] | None = None,
        observed: Mapping[int, np.ndarray] | None = None,
        solver: str | None = None,
        indices: Sequence[int] | None = None,
        balance: str | Sequence[str] = (),
        no_copies: bool = False,
        prompt: str | None = None,
        mask: np.ndarray | None = None,
        source: np.ndarray | None = None,
        strength: float | None = None,
        loop: bool = False,
        region: np.ndarray | None = None,
        **further: Any,
    ) -> VideoOutput:
        """Make `count` clips. Clip i depends on `seed` and i, and not on the count.

        conditions: labels for all clips, or a list with one mapping per clip. None as a value means
            unknown. Labels left out are drawn as in the training data, or stay unknown beside `observed`,
            `prompt`, `mask` or `source`.
        frames: by default the trained window. Longer clips continue from their own last frames.
        observed: uint8 (H, W, C) pictures by frame index. They are resized to fit.
        steps, solver: by default one jump for MeanFlow, and 25 Euler steps for a linear flow.
        indices: each clip's i, instead of 0, 1, 2... Repeat one to hold noise and drawn labels fixed.
        balance: columns whose values each get equally many clips.
        no_copies: make a clip again while it looks like a training clip, or like `observed`.
        prompt: what the clips should show, for a model that was trained with captions.
        mask: uint8 (T, H, W) class numbers that the clips must fit. Blank frames are left to the model.
        source, strength: a uint8 (T, H, W, C) clip to edit, from 0 (keep it) to 1 (ignore it).
            The strength is 0.5 by default, and 1 with a region.
        region: boolean (H, W) or (T, H, W), true where the source is to be drawn anew. The result has the
            source's size, and all its other pixels.
        loop: each clip's end runs into its start.
        further: the model's other conditions, by name.
        """
        if further:
            arguments = [name for name in inspect.signature(self.__call__).parameters if name != "further"]
            check_keywords(further, [*arguments, *self.spec.builder.conditions], self.spec.labels.names)
        sampler = Sampler.checked(self.spec, steps, solver, guidance, prompt is not None)
        classes = None if mask is None else checked_masks(mask, self.spec)
        source = None if source is None else checked_source(source, frames)
        clips = [each for each in (source, classes) if each is not None]
        if frames is None:
            frames = len(clips[0]) if clips else self.spec.window
        size = self._checked_size(size, [*(observed or {}).values(), *(each[0] for each in clips)])
        edit = checked_edit(source, strength, region, size, self.tokenizer)
        if edit and observed:
            raise ConfigError("An edit changes all of its clip's frames. Leave the observed ones out.")
        if (loop or observed) and not self.tokenizer:
            raise ConfigError("Loops and observed frames need a tokenizer. Give --tokenizer.")
        if loop:
            check_loop(frames, is_timed=bool(observed) or classes is not None or region is not None)
        per_clip = [] if conditions is None or isinstance(conditions, Mapping) else list(conditions)
        if count is None:
            count = len(indices) if indices is not None else len(per_clip) or 1
        pasted = 0 if source is None or region is None else 2 * count * source.size
        needed = (count + 8) * frames * size[0] * size[1] * 3 + pasted
        check_fits(needed, "That request", "Ask for fewer or smaller clips.")
        check_counts(count, frames, steps)
        if len(per_clip) not in (0, count) or (indices is not None and len(indices) != count):
            raise ConfigError(
                f"A list of conditions or indices needs one entry for each of the {count} clips."
            )
        indices = range(count) if indices is None else [int(index) for index in indices]
        shared = conditions if isinstance(conditions, Mapping) else {}

        is_steered = bool(observed or prompt or edit or classes is not None)
        labels = self._labels(per_clip or [shared], balance, indices, int(seed), draws=not is_steered)
        if edit and not edit.strength:  # nothing steers the source itself
            labels = [dict.fromkeys(row) for row in labels]
        pictures = checked_observed(observed or {}, frames, size, self.spec, self.tokenizer)
        if prompt is not None:
            further[Text.NAME] = self._encode_prompt(prompt)
        masks = None if classes is None else fitted_masks(classes, frames, size)
        make: Make = self._maker(
            sampler, Order(int(seed), frames, size, pictures, masks, further, edit, loop)
        )
        if no_copies:
            real = [*edit.source] if edit else [to_pictures(each)[0] for each in pictures.values()]
            make = self._screened(make, real)
        made = make(conditions=labels, indices=indices)
        if edit and edit.region and source is not None and made.frames is not None:
            whole = np.stack([[*edit.region.pasted(source, edit.source, clip)] for clip in made.frames])
            made = replace(
                made, frames=whole, masks=None if made.masks is None else edit.region.enlarged(made.masks)
            )
        request = {
            "Seed": seed,
            "Frames": frames,
            "Size": f"{size[0]}x{size[1]}",
            "Steps": sampler.steps,
            "Solver": solver,
            "Guidance": f"{guidance:g}",
            "Strength of the edit": edit and edit.strength,
            "Region": None if region is None else "drawn anew; the rest is the source, at its own size",
            "Loops": "yes" if loop else None,
            "Prompt": prompt,
            "Masks": self.spec.masks and ("drawn by the model" if mask is None else "given, where outlined"),
            "Device": self.device.type,
        }
        if edit:
            real_part = "all" if not (edit.strength or loop) else "region" if edit.region else "edit"
        else:
            is_whole = len(pictures) == frames and self.spec.observe.exact
            real_part = "all" if is_whole else "frames" if pictures else "none"
        vars(made)["call"] = Call(self, request, real_part, mask is not None, no_copies)
        return made

    def dataset(
        self,
        count: int,
        seed: int = 0,
        *,
        conditions: Mapping[str, Any] | None = None,
        balance: str | Sequence[str] = (),
        no_copies: bool = False,
        **options: Any,
    ) -> SyntheticClips:
        """A torch Dataset of the clips that calling the model with these arguments gives, made on demand.

        An item's `video` is float32 (C, T, H, W) in [0, 1]. In its `labels`, unknown is NaN or "".
        A model with masks adds `mask`, uint8 (T, H, W).
        """
        if count < 1 or not self.tokenizer:
            raise ConfigError("A dataset needs a count of at least 1, and a model with a tokenizer.")
        rows = self.spec.labels.rows_for([conditions or {}], balance, count)
        make = partial(self, seed=seed, no_copies=no_copies, **options)
        make(conditions=rows[:1])  # a mistake shows here and not in a worker, and workers share one screen
        return SyntheticClips(make, count, rows, self.spec.labels)

    def _labels(
        self,
        asked: Sequence[Any],
        balance: str | Sequence[str],
        indices: Sequence[int],
        seed: int,
        draws: bool,
    ) -> list[dict[str, Label]]:
        """Each clip's. Those left out are unknown unless it `draws` them, which could contradict an input."""
        schema, drawn = self.spec.labels, dict[int, dict[str, Label]]()
        rows = [*islice(cycle(schema.rows_for(asked, balance, len(indices))), len(indices))]
        schema.warn_outside_range(rows)
        for row, i in zip(rows, indices, strict=True):
            if draws and i not in drawn:  # once for each index, so that a sweep moves one label only
                drawn[i] = schema.complete(row, rng_at(seed, "labels", i))
        return [drawn.get(i, dict.fromkeys(schema.names)) | row for row, i in zip(rows, indices, strict=True)]

    def _maker(self, sampler: Sampler, order: Order) -> Maker:
        networks: tuple[Any, Any, Any] = (self._compiled or self.generator, self.tokenizer, self.segmenter)
        return Maker(*networks, sampler, self.device, self.dtype, order)

    def _screened(self, make: Make, observed: Sequence[np.ndarray]) -> Make:
        if not self.open_screen:
            raise ConfigError("no_copies needs the training clips. Load the run with onetake.load(RUN).")
        self._screen = self._screen or self.open_screen(self)
        return self._screen(make, observed)

    def nearest_size(self, height: int, width: int) -> tuple[int, int]:
        """The trained size that is nearest in shape."""
        return min(self.sizes, key=lambda known: abs(np.log(known[0] * width / (known[1] * height))))

    def _checked_size(self, size: tuple[int, int] | None, given: Sequence[np.ndarray]) -> tuple[int, int]:
        """By default the trained size nearest in shape to the first of the `given` pictures."""
        if size is None:
            shape = np.shape(given[0]) if given else ()
            return self.nearest_size(*shape[:2]) if len(shape) > 1 and all(shape) else self.sizes[0]
        if np.shape(size) != (2,) or not all(1 <= side <= MAX_SIDE for side in size):
            raise ConfigError(f"A size is (height, width), each from 1 to {MAX_SIDE:,}, not {size}.")
        size = (int(size[0]), int(size[1]))
        check_area(size, self.sizes)
        if size not in self.sizes:
            known = ", ".join(f"{height}x{width}" for height, width in self.sizes)
            logger.warning(
                "The model was trained at %s, and draws everything at that scale. At %dx%d it makes a "
                "distorted picture, and no sharper one. For whole pictures of this size, resize the clips or "
                "train with another --size.",
                known,
                *size,
            )
        return size

    def _encode_prompt(self, prompt: str) -> Tensor:
        if not self.spec.text:
            raise ConfigError(
                "This model was trained without captions, so it takes no prompt. Leave the prompt out, or "
                "train with --caption COLUMN."
            )
        if not isinstance(prompt, str) or not prompt.strip():
            raise ConfigError(
                f"A prompt is one text for all the clips, not {prompt!r}. Give words, or leave it out."
            )
        return self.spec.text.encode(prompt)

    def to(self, device: Any = None, dtype: torch.dtype | None = None) -> Self:
        """Move to a device. A dtype sets the precision of the work, while the weights stay in fp32.

        The time embedding and the tokenizer's linear code need fp32, so this is mixed precision.
        """
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        if dtype is not None:
            if dtype not in PRECISIONS:
                raise ConfigError(f"A model works in torch.float32 or torch.bfloat16, not in {dtype}.")
            if dtype == torch.float16:
                logger.warning("The networks were not trained for float16's range, so bfloat16 is used.")
            self._precision = PRECISIONS[dtype]
        for network in filter(None, self.components.values()):
            torch.nn.Module.to(network, device)  # diffusers' own would first import all its offloading
        return self

    @property
    def device(self) -> torch.device:
        return self.generator.device

    @property
    def dtype(self) -> torch.dtype:
        """Unasked, the CPU keeps to fp32, so that a seed gives one clip with or without bf16 hardware."""
        return compute_dtype(
            self._precision or ("fp32" if self.device.type == "cpu" else "auto"), self.device
        )

    def history(self) -> History:
        return type(self).read_history(self) if self.origin else History()

    def write(self, folder: Path) -> None:
        """For a run's own `model/`, which keeps what is private. All else is saved by `save_pretrained`."""
        saving.write_model(folder, self.generator, self.tokenizer, self.spec, self.segmenter)

    def save_pretrained(
        self,
        save_directory: str | Path,
        safe_serialization: bool = True,
        variant: str | None = None,
        max_shard_size: int | str | None = None,
        push_to_hub: bool = False,
        publish: str | Sequence[str] = (),
        force: bool = False,
        **hub_options: Any,
    ) -> None:
        """Write the model and its card into a folder, under the rules of `onetake.export`.

        It replaces an earlier model there, and leaves other files alone.
        Each network is one safetensors file, whatever its size. `hub_options` are those of `push_to_hub`.
        """
        saving.check_weight_format(safe_serialization, variant)
        path = Path(save_directory).expanduser()
        publishing.save(self, path, publish, force)
        if push_to_hub:
            self.push_to_hub(**{"repo_id": path.resolve().name, **hub_options}, publish=publish, force=force)

    def push_to_hub(
        self,
        repo_id: str,
        commit_message: str | None = None,
        private: bool | None = None,
        token: str | None = None,
        create_pr: bool = False,
        safe_serialization: bool = True,
        variant: str | None = None,
        subfolder: str | None = None,
        publish: str | Sequence[str] = (),
        force: bool = False,
    ) -> str:
        """Upload the model and its card, under the rules of `onetake.export`. Returns the commit's address.

        The repository must be private, or is made so, unless `private` is False.
        """
        saving.check_weight_format(safe_serialization, variant)
        commit = {"commit_message": commit_message or "Upload VideoPipeline", "create_pr": create_pr}
        return publishing.push(self, repo_id, publish, force, private is not False, token, subfolder, commit)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | Path,
        *,
        revision: str | None = None,
        subfolder: str | None = None,
        torch_dtype: torch.dtype | None = None,
        dtype: torch.dtype | None = None,
        device_map: str | None = None,
        variant: str | None = None,
        **options: Any,
    ) -> Self:
        """Load a model folder, a run or a Hub id. `options` are such as `token` and `cache_dir`."""
        saving.check_weight_format(True, variant)
        model = f"{pretrained_model_name_or_path}/{subfolder}" if subfolder else pretrained_model_name_or_path
        device = pick_device(device_map or "cpu")
        pipe = cls(*saving.read_model(location := saving.locate(model, revision, options)))
        pipe.origin = location.absolute()
        return pipe.to(device, dtype=dtype or torch_dtype)
