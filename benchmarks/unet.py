"""EchoLVFM's paper U-Net on 4x28x28 latents, against diffusers' stock U-Net with the same weights.

The baseline's MeanFlow step is one torch.func.jvp with gradients on, under math attention. A step
is the loss and its gradients, at h > 0. Only the last row also holds and updates Adam's state.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
import torch.nn.functional as F
from diffusers import UNetSpatioTemporalConditionModel
from harness import (
    Work,
    best_product_rate,
    count_flops,
    describe_machine,
    interleave_apart,
    native_types,
    parse_arguments,
    peak_memory,
    print_table,
)
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from onetake.echolvfm import RMMFlow, UNet3D

PAPER = {
    "in_channels": 9,
    "out_channels": 4,
    "down_block_types": ["CrossAttnDownBlockSpatioTemporal"] * 4,
    "up_block_types": ["UpBlockSpatioTemporal"] * 3 + ["CrossAttnUpBlockSpatioTemporal"],
    "block_out_channels": [128, 128, 256, 256],
    "num_attention_heads": [4, 4, 8, 8],
    "transformer_layers_per_block": [1, 1, 2, 2],
    "layers_per_block": 2,
    "cross_attention_dim": 1,
}
PASSES_PER_STEP = 4  # value, tangent, and two for the gradients


@dataclass(frozen=True)
class Task:
    device: torch.device
    frames: int
    dtype: torch.dtype = torch.float32
    batch: int = 1

    def inputs(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """x, noise, cond_image and the context."""
        torch.manual_seed(1)
        shapes = [(channels, self.frames, 28, 28) for channels in (4, 4, 5)] + [(1, 1)]
        x, noise, cond_image, context = (torch.randn(self.batch, *shape).to(self.device) for shape in shapes)
        return x, noise, cond_image, context

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def our_unet() -> UNet3D:
    torch.manual_seed(0)
    return UNet3D(**PAPER)


@cache
def our_flow(device: torch.device) -> RMMFlow:
    return RMMFlow(our_unet(), add_recon_loss=True, prob_default_flow_obj=0).to(device)


@cache
def stock_unet(device: torch.device) -> UNetSpatioTemporalConditionModel:
    # At these sizes its embedding of one added time is EchoLVFM's embedding of h.
    sizes = {"addition_time_embed_dim": 128, "projection_class_embeddings_input_dim": 128}
    with torch.device("meta"):
        network = UNetSpatioTemporalConditionModel(**PAPER, **sizes)
    weights = our_unet().state_dict()
    renamed = {name.replace("cond_t_embedding", "add_embedding"): value for name, value in weights.items()}
    network.load_state_dict(renamed, assign=True)
    return network.to(device)


def stock_velocity(z: Tensor, t: Tensor, h: Tensor, cond_image: Tensor, context: Tensor) -> Tensor:
    padded = F.pad(torch.cat([z, cond_image], dim=1), (2, 2, 2, 2, 0, 0), mode="circular")
    out = stock_unet(z.device)(padded.transpose(1, 2), t, context, h[:, None]).sample
    return out.transpose(1, 2)[..., 2:-2, 2:-2]


def our_sample(task: Task) -> Callable[[], Tensor]:
    _, noise, cond_image, context = task.inputs()
    return task.autocast()(partial(our_flow(task.device).sample, context, cond_image=cond_image, noise=noise))


def stock_sample(task: Task) -> Callable[[], Tensor]:
    _, noise, cond_image, context = task.inputs()
    one = torch.ones(task.batch, device=task.device)

    def sample() -> Tensor:
        with torch.no_grad(), task.autocast():
            return noise - stock_velocity(noise, one, one, cond_image, context)

    return sample


def our_step(task: Task) -> Work:
    x, noise, cond_image, context = task.inputs()
    flow = our_flow(task.device)

    def step() -> None:
        flow.zero_grad()
        with task.autocast():
            loss = flow(x, context, cond_image=cond_image, noise=noise)["loss"]
        loss.backward()

    return step


def stock_step(task: Task) -> Work:
    x, noise, cond_image, context = task.inputs()
    one, t, h = torch.ones(task.batch, device=task.device), 0.6, 0.3
    velocity = partial(stock_velocity, cond_image=cond_image, context=context)

    def step() -> None:
        stock_unet(task.device).zero_grad()
        z, v = torch.lerp(x, noise, t), noise - x
        with sdpa_kernel(SDPBackend.MATH):
            u, change = torch.func.jvp(velocity, (z, t * one, h * one), (v, one, one))
        instant = u + h * change.detach()
        error = F.mse_loss(instant, v)
        (error / (error.detach() + 1e-3).sqrt() + F.mse_loss(z - t * instant, x)).backward()

    return step


def our_checkpointed_update(task: Task) -> Work:
    flow = our_flow(task.device)
    flow.model.recompute_activations = True
    optimizer = torch.optim.Adam(flow.parameters(), lr=5e-5, fused=True)

    def update(step: Work) -> None:
        step()
        optimizer.step()

    update(our_step(Task(task.device, frames=1)))  # Adam's state exists from the second update on
    return partial(update, our_step(task))


def print_errors(device: torch.device, frames: int) -> None:
    """Rounding can be compared where bf16 is only emulated, too."""
    has_bf16 = device.type != "cpu" or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    types = [torch.float32, torch.bfloat16][: 1 + has_bf16]
    wanted = stock_sample(Task(device, frames))()
    samples = {f"ours in {dtype}": our_sample(Task(device, frames, dtype)) for dtype in types}
    samples |= {f"its own in {dtype}": stock_sample(Task(device, frames, dtype)) for dtype in types[1:]}
    for name, sample in samples.items():
        error = (sample() - wanted).norm() / wanted.norm()
        print(f"Relative distance of a sample from the baseline's in fp32, {name}: {error:.2e}")


def main() -> None:
    options = parse_arguments(__doc__)
    device, types = options.device, native_types(options.device)
    long, short = (2, 1) if options.quick else (32, 8)
    samples, steps, rows = {}, {"stock step": partial(stock_step, Task(device, short))}, []
    for dtype in types:
        name = "fp32" if dtype == torch.float32 else "bf16"
        sample, step = f"sample, {long} frames, {name}", f"step, {short} frames, {name} against fp32"
        samples[sample] = partial(our_sample, Task(device, long, dtype))
        samples[f"stock {sample}"] = partial(stock_sample, Task(device, long, dtype))
        steps[step] = partial(our_step, Task(device, short, dtype))
        rows.append((sample, f"stock {sample}", dtype, long))
        rows.append((step, "stock step", dtype, PASSES_PER_STEP * short))
    times, peaks = {}, {}
    for works in (samples, steps):  # in turn, to leave room for the baseline's step
        print(f"Timing {'; '.join(works)}", file=sys.stderr)
        their_times, their_peaks = interleave_apart(works, options.repeats, device)
        times, peaks = times | their_times, peaks | their_peaks
    print("Running the checkpointed update", file=sys.stderr)
    batch = Task(device, long, batch=2)
    batch_peak, batch_seconds = peak_memory(partial(our_checkpointed_update, batch), device)
    rates = {dtype: best_product_rate(dtype, device) for dtype in types}
    # The plain network's products, whatever ours skips or repeats. It leaves out temporal attention's 0.5%.
    frame_flops = count_flops(stock_sample(Task(device, frames=1)))

    print(f"{describe_machine(device)}. Medians of {options.repeats} interleaved repeats.")
    print(*(f"Best product rate in {dtype}: {rate / 1e9:.0f} GFLOP/s." for dtype, rate in rates.items()))
    print("" if torch.bfloat16 in types else "This device has no native bf16, so none is timed.\n")
    table = [
        [
            ours,
            str(times[ours]),
            str(times[stock]),
            f"{times[stock].median / times[ours].median:.2f}x",
            f"{peaks[ours]:.2f} against {peaks[stock]:.2f}",
            f"{frame_passes * frame_flops / times[ours].median / rates[dtype]:.0%}",
        ]
        for ours, stock, dtype, frame_passes in rows
    ]
    title = f"update, 2 x {long} frames, fp32, checkpointed"
    table.append([title, f"{batch_seconds:.3g} s (one run)", "", "", f"{batch_peak:.2f}", ""])
    print_table(["paper U-Net", "Onetake", "baseline", "speed-up", "peak GiB", "of best rate"], table)
    print_errors(device, short)


if __name__ == "__main__":
    main()
