"""What MeanFlow costs over flow matching in the convnet, and how fast the `cpu` preset samples."""

from functools import partial

import torch
from harness import (
    Work,
    describe_machine,
    interleave,
    interleave_apart,
    native_types,
    parse_arguments,
    peak_memory,
    print_table,
)
from torch.autograd import forward_ad
from unet import Task, stock_sample

from onetake.conditioning.labels import LabelSchema
from onetake.config.presets import preset
from onetake.config.schema import FlowSettings, ModelSettings
from onetake.config.tree import checked
from onetake.flows.batch import Draws, FlowBatch
from onetake.flows.objectives import build_flow
from onetake.models.generators import InputShape, build_generator
from onetake.models.tangent import attention
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.pipeline import ModelSpec, VideoPipeline
from onetake.system.hardware import autocast
from onetake.system.processors import keep_freed_memory

BATCH = 4
FLOWS = {
    "flow matching": FlowSettings(type="linear"),
    "MeanFlow": FlowSettings(tangent="sample"),
    "improved MeanFlow": FlowSettings(tangent="predicted"),
}


def training_step(settings: FlowSettings, frames: int, dtype: torch.dtype, device: torch.device) -> Work:
    """The `small` preset's loss and gradients on 16x7x7 latents, with half the rows at h > 0."""
    keep_freed_memory()  # as training does
    torch.manual_seed(0)
    network = build_generator(
        ModelSettings(**preset("small")["model"]), FlowSettings(), InputShape(16, 17, [0])
    )
    network.add_gaussian((frames, 7, 7))
    network.to(device)
    x, noise, observed = (
        torch.randn(BATCH, channels, frames, 7, 7, device=device) for channels in (16, 16, 17)
    )
    batch = FlowBatch(x, {"labels": x.new_zeros(BATCH, 1), "observed": observed})
    h = x.new_tensor([0.3 * (settings.type == "mean"), 0] * (BATCH // 2))
    draws, flow = Draws.of(noise, x.new_full((BATCH,), 0.6), h), build_flow(settings)

    def step() -> None:
        network.zero_grad()
        with autocast(device, dtype):
            loss = flow.loss(network, batch, draws).total.mean()
        loss.backward()

    return step


def cpu_preset_sample(frames: int, device: torch.device) -> VideoPipeline:
    config = checked(preset("cpu"))
    shape = config.tokenizer.model_dump(include=set(FrameAutoencoder.SHAPE))
    tokenizer = FrameAutoencoder(channels=3, detail_width=config.detail.width, **shape)
    grid = tokenizer.grid
    spec = ModelSpec(
        flow=config.flow,
        observe=config.observe.model_dump(),
        labels=LabelSchema.of_columns(["ef"], [{"ef": 30.0}, {"ef": 60.0}]),
        latent_channels=grid.latent_channels,
        time_factor=grid.time_factor,
        latent_mean=[0] * grid.latent_channels,
        latent_std=[1] * grid.latent_channels,
        cells=[(112 // grid.space_factor,) * 2],
        lengths=[frames],
        fps=None,
    )
    generator = build_generator(config.model, config.flow, spec.input_shape)
    generator.add_gaussian((frames, *spec.cells[0]))
    return VideoPipeline(generator, tokenizer, spec).to(device)


def attention_tangent(tokens: int, device: torch.device) -> Work:
    def work() -> None:
        with torch.no_grad(), forward_ad.dual_level():
            attention(
                *(forward_ad.make_dual(*torch.randn(2, 1, 8, tokens, 64, device=device)) for _ in "qkv")
            )

    return work


def main() -> None:
    options = parse_arguments(__doc__)
    device, frames = options.device, 1 if options.quick else 4
    print(f"{describe_machine(device)}. Medians of {options.repeats} interleaved repeats.")
    print("The steps are repeated twice as often.\n")
    idle = peak_memory(partial(attention_tangent, 8, device), device)[0]  # the libraries themselves

    rows = []
    for dtype in native_types(device):
        steps = {
            name: partial(training_step, settings, frames, dtype, device) for name, settings in FLOWS.items()
        }
        times, peaks = interleave_apart(steps, 2 * options.repeats, device)
        peaks = {name: peak - idle for name, peak in peaks.items()}
        for name in FLOWS:
            ratios = times[name].median / times["flow matching"].median, peaks[name] / peaks["flow matching"]
            rows.append(
                [f"{name}, {dtype}", str(times[name]), f"{peaks[name]:.2f}", *(f"{r:.2f}x" for r in ratios)]
            )
    print_table(
        [f"step, {BATCH} x {frames} frames", "time", "GiB above idle", "time ratio", "memory ratio"], rows
    )

    frames = 2 if options.quick else 32
    works: dict[str, Work] = {f"{frames} frames of 112x112": cpu_preset_sample(frames, device)}
    if options.compile:
        works["the same, compiled"] = cpu_preset_sample(frames, device).compile()
    times = interleave(works | {"baseline": stock_sample(Task(device, frames))}, options.repeats, device)
    baseline = times.pop("baseline")
    rows = [
        [name, str(ours), str(baseline), f"{baseline.median / ours.median:.0f}x"]
        for name, ours in times.items()
    ]
    print_table(["cpu preset", "noise to pixels", "the baseline's network alone", "speed-up"], rows)

    peaks = {
        tokens: peak_memory(partial(attention_tangent, tokens, device), device)[0]
        for tokens in (1000, 10_000)
    }
    rows = [[f"{tokens:,}", f"{(peak - idle) * 1024:.0f}"] for tokens, peak in peaks.items()]
    print_table(["attention tangent, 8 heads of 64: tokens", "MiB above idle"], rows)


if __name__ == "__main__":
    main()
