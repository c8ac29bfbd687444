"""Noise and labels to pixels as one ONNX graph, checked against the pipeline."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onetake.conditioning.labels import LabelSchema
from onetake.data.randomness import normal, rng_at
from onetake.errors import ConfigError, ModelError
from onetake.models.pixels import to_unit_range
from onetake.pipeline import VideoPipeline
from onetake.pipeline.card import GRAPH, GraphNotes, Port
from onetake.pipeline.making import Order
from onetake.pipeline.sampling import Sampler
from onetake.system.extras import quiet_onnxruntime

MAX_DIFFERENCE = 2  # levels of 255: the two runtimes round differently


class _Graph(nn.Module):
    """One window at the commonest size. The pipeline's own sampler is traced, so both give one clip."""

    def __init__(self, pipe: VideoPipeline, sampler: Sampler) -> None:
        super().__init__()
        self.generator, self.tokenizer, self.sampler = pipe.generator, pipe.tokenizer, sampler
        self.segmenter = pipe.segmenter
        self.maker = pipe._maker(sampler, Order(0, pipe.spec.window, pipe.sizes[0]))

    def forward(
        self, noise: Tensor, labels: Tensor | None = None, first_frame: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        spec = self.sampler.spec
        if labels is None:
            labels = noise.new_zeros(1, 0)
        else:
            scales = [(0, 1) if each.categories else (each.mean, each.std) for each in spec.labels.conditions]
            mean, std = labels.new_tensor(scales).T
            labels = (labels - mean) / std

        shown = {} if first_frame is None else {0: to_unit_range(first_frame.movedim(-1, 1)[:, :, None])}
        video = self.maker.window(noise, spec.window, shown, labels)
        frames = ((video + 1) * 127.5).round().to(torch.uint8).movedim(1, -1)
        if not spec.masks:
            return (frames,)
        return frames, frames.new_tensor(spec.masks.numbers)[self.segmenter.segment(video).long()]


def write_graph(pipe: VideoPipeline, folder: Path, steps: int | None) -> GraphNotes:
    onnxruntime = quiet_onnxruntime()  # before the exporter can start it
    if not pipe.tokenizer:
        raise ConfigError("An ONNX graph ends in pixels, and this model has no tokenizer. Give --tokenizer.")
    sampler = Sampler.checked(pipe.spec, steps, None, 1.0)
    inputs, outputs = _ports(pipe)
    trials = [_trial(pipe, inputs, sampler.steps, seed) for seed in range(3)]
    example = {name: torch.from_numpy(value) for name, value in trials[0][0].items()}
    try:
        with torch.no_grad(), _quiet_exporter():
            program: Any = torch.onnx.export(
                _Graph(pipe, sampler).eval(),
                (),
                kwargs=example,
                output_names=[port.name for port in outputs],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(
            f"torch cannot write this model as ONNX ({cause}). Use --format diffusers."
        ) from error
    _drop_origins(program.model)
    program.save(folder / GRAPH)

    session = onnxruntime.InferenceSession(folder / GRAPH, providers=["CPUExecutionProvider"])
    difference = max(
        int(np.abs(session.run(None, feed)[0].astype(np.int16) - wanted).max()) for feed, wanted in trials
    )
    if difference > MAX_DIFFERENCE:
        raise ModelError(
            f"onnxruntime's clips differ from torch's by {difference} of 255 levels, so nothing was written. "
            "Upgrade onnxscript and onnxruntime, or use --format diffusers."
        )
    return GraphNotes(GRAPH, inputs, outputs, sampler.steps, difference)


def _ports(pipe: VideoPipeline) -> tuple[list[Port], list[Port]]:
    spec, picture = pipe.spec, (*pipe.sizes[0], pipe.tokenizer.grid.channels)
    latents = (1, spec.latent_channels, spec.grid.latent_frames(spec.window), *spec.cells[0])
    inputs = [Port("noise", "float32", latents, "Standard normal noise.")]
    if spec.labels.conditions:
        shape = (1, len(spec.labels.conditions))
        inputs.append(Port("labels", "float32", shape, "A column per condition, as below. NaN is unknown."))
    if spec.observe.share == 1:  # it never made a clip from nothing
        inputs.append(Port("first_frame", "uint8", (1, *picture), "The frame to start from: (1, H, W, C)."))
    outputs = [Port("frames", "uint8", (1, spec.window, *picture), "The clip: (1, T, H, W, C).")]
    if spec.masks:
        outputs.append(Port("masks", "uint8", (1, spec.window, *picture[:2]), "Its class numbers."))
    return inputs, outputs


def _trial(
    pipe: VideoPipeline, inputs: list[Port], steps: int, seed: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The graph's inputs for one seed, and the pipeline's clip for them. Seed 1 tries unknown labels."""
    shapes, schema = {port.name: port.shape for port in inputs}, pipe.spec.labels
    labels = dict.fromkeys(schema.names) if seed == 1 else schema.complete({}, rng_at(seed, "labels", 0))
    feed = {"noise": normal(rng_at(seed, "noise", 0), *shapes["noise"])}
    if "labels" in shapes:
        feed["labels"] = _label_row(schema, labels)
    observed = {}
    if "first_frame" in shapes:
        feed["first_frame"] = rng_at(seed).integers(256, size=shapes["first_frame"], dtype=np.uint8)
        observed[0] = feed["first_frame"][0]
    return feed, np.asarray(pipe(conditions=labels, seed=seed, steps=steps, observed=observed).frames)


def _label_row(schema: LabelSchema, labels: dict[str, Any]) -> np.ndarray:
    row = [
        each.encode(labels[each.name]) if each.categories else labels[each.name] for each in schema.conditions
    ]
    return np.array([row], dtype=np.float32)  # None becomes NaN


def _drop_origins(model: Any) -> None:
    """The exporter notes on each node the stack trace that made it, with this machine's paths."""
    for graph in (model.graph, *model.functions.values()):
        graph.metadata_props.clear()
        for node in graph.all_nodes():
            node.metadata_props.clear()
            node.doc_string = None


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Its notices, such as that torchvision is absent, are for torch's developers."""
    logs = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [log.level for log in logs]
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
