"""An update of the default generator, and the share of the machine's product rate that it reaches."""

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
from onetake.training.replay import PLAIN_PASSES, Replayer
from onetake.training.task import Batch, Replayable, to_device

# The preset, and its latents for ultrasound: 17 grey frames of 64x64, or 33 of 112x112.
ON_A_CPU, ON_A_GPU = ("cpu", (8, 17, 4, 4)), ("small", (16, 33, 7, 7))


def main() -> None:
    options = parse_arguments(__doc__)
    name, (channels, *grid) = ON_A_CPU if options.device.type == "cpu" else ON_A_GPU
    config, devices = checked(preset(name)), Devices(str(options.device), "auto")
    torch.manual_seed(0)
    shape = InputShape(channels, ObservedLayout(channels, 1).channels, [0])
    network = build_generator(config.model, config.flow, shape)
    network.add_gaussian(grid)
    learner = Learner(network, config.train, devices, sharded=False)
    rows, flow = 4 if options.quick else config.train.batch_size, build_flow(config.flow)
    (x, noise), uniforms = torch.randn(2, rows, channels, *grid), torch.rand(rows, flow.UNIFORMS)
    inputs = {"x": x, "noise": noise, "uniforms": uniforms, "interval_rows": flow.interval_rows(uniforms)}
    inputs = to_device(inputs, devices.device)
    conditions = {"labels": torch.zeros(rows, 1), "observed": torch.zeros(rows, shape[1], *grid)}
    conditions = to_device(conditions, devices.device)

    def forward(batch: Batch) -> dict[str, torch.Tensor]:
        draws = flow.draw(batch["noise"], batch["uniforms"], batch["interval_rows"])
        with devices.autocast():
            loss = flow.loss(learner.module, FlowBatch(batch["x"], conditions), draws)
        return {"objective": loss.total.mean()}

    def gradients() -> None:
        learner.zero_gradients()
        forward(inputs)["objective"].backward()

    works = {"loss and gradients": gradients, "optimizers and EMA": lambda: learner.update(2)}
    flops = {name: count_flops(work) for name, work in works.items()}
    if devices.device.type == "cuda":
        replayer, name = Replayer(list(learner.weights.values()), devices.device), "the first, replayed"
        works[name] = lambda: replayer(forward, Replayable(inputs, {}, None))
        flops[name] = flops["loss and gradients"]
        for _ in range(PLAIN_PASSES + 1):
            works[name]()
    times = interleave(works, 4 * options.repeats, devices.device)
    best = best_product_rate(devices.dtype, devices.device)
    print(f"{describe_machine(devices.device)}, {devices.dtype}.\n")
    print_table(
        [f"{rows} clips", "time", f"of the best product rate, {best / 1e9:.0f} GFLOP/s"],
        [[name, str(t), f"{flops[name] / t.median / best:.0%}"] for name, t in times.items()],
    )


if __name__ == "__main__":
    main()
