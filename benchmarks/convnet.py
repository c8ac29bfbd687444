"""An update of the `cpu` preset's generator, and the share of the machine's product rate that it reaches."""

import torch
from harness import best_product_rate, count_flops, describe_machine, interleave, parse_arguments, print_table

from onetake.config.presets import preset
from onetake.config.tree import checked
from onetake.flows.batch import FlowBatch
from onetake.flows.objectives import build_flow
from onetake.models.generators import InputShape, build_generator
from onetake.models.generators.observed import ObservedLayout
from onetake.training.devices import Devices
from onetake.training.learner import Learner


def main() -> None:
    options, config = parse_arguments(__doc__), checked(preset("cpu"))
    devices, channels = Devices(str(options.device), "auto"), 8  # latent channels, as for ultrasound
    torch.manual_seed(0)
    shape = InputShape(channels, ObservedLayout(channels, config.tokenizer.time_factor).channels, [0])
    learner = Learner(build_generator(config.model, config.flow, shape), config.train, devices, sharded=False)
    rows, flow = 4 if options.quick else config.train.batch_size, build_flow(config.flow)
    x, noise = torch.randn(2, rows, channels, 5, 8, 8, device=devices.device)  # 17 grey frames, 64x64
    batch = FlowBatch(x, {"labels": x.new_zeros(rows, 1), "observed": x.new_zeros(rows, shape[1], 5, 8, 8)})
    draws = flow.draw(noise, torch.rand(rows, flow.UNIFORMS)).to(devices.device)

    def gradients() -> None:
        learner.zero_gradients()
        with devices.autocast():
            loss = flow.loss(learner.module, batch, draws).total.mean()
        loss.backward()

    works = {"loss and gradients": gradients, "optimizers and EMA": lambda: learner.update(2)}
    times = interleave(works, 4 * options.repeats, devices.device)
    best = best_product_rate(devices.dtype, devices.device)
    print(f"{describe_machine(devices.device)}, {devices.dtype}.\n")
    print_table(
        [f"{rows} clips", "time", f"of the best product rate, {best / 1e9:.0f} GFLOP/s"],
        [[name, str(t), f"{count_flops(works[name]) / t.median / best:.0%}"] for name, t in times.items()],
    )


if __name__ == "__main__":
    main()
