"""An update of each training stage, and the share of the machine's product rate that it reaches.

These are the updates of `onetake train` on the phantom, with their loading, optimizers and EMA.
"""

import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
from harness import CLOCK, best_product_rate, count_flops, describe_machine, parse_arguments, print_table

import onetake
from onetake.config.presets import preset
from onetake.config.tree import checked
from onetake.data.phantom import draw_clip
from onetake.media import fit_frames
from onetake.training.devices import Devices
from onetake.training.loop import TRIAL_ROUND, Loop


def main() -> None:
    options = parse_arguments(__doc__)
    name = "tiny" if options.quick else "cpu" if options.device.type == "cpu" else "small"
    config, update = checked(preset(name)), Loop._step
    size, frames = config.data.size, config.data.frames
    clips = [
        fit_frames(draw_clip(np.random.default_rng(index), 50, frames), (size, size), 1)
        for index in range(2 * config.train.batch_size)
    ]

    def train(step, rounds: int, *settings: str) -> None:
        steps = [
            f"{part}train.steps={rounds * TRIAL_ROUND}" for part in ("tokenizer.", "sketch.", "detail.", "")
        ]
        steps += ["train.keep=last", *settings]
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(Loop, "_step", step):
            given = {"preset": name, "size": size, "frames": frames, "device": str(options.device)}
            onetake.train(clips, Path(folder) / "run", set=steps, **given)

    flops, ends = defaultdict(list), defaultdict(list)

    def counted(loop, *arguments):
        result = []
        flops[loop.title].append(count_flops(lambda: result.append(update(loop, *arguments))))
        return result[0]

    def timed(loop, *arguments):
        result = update(loop, *arguments)  # which waits for the device
        ends[loop.title].append(CLOCK())
        return result

    train(counted, 2, "precision=fp32", "cuda_graphs=false")  # a replayed graph hides its products
    train(timed, 6 * options.repeats)
    best, rows = best_product_rate(Devices(str(options.device), "auto").dtype, options.device), []
    for stage, times in ends.items():
        # The later half has the generator's jumps. A round holds each kind of update once.
        seconds = statistics.median(np.diff(times[len(times) // 2 :: TRIAL_ROUND])) / TRIAL_ROUND
        work = statistics.fmean(flops[stage][-TRIAL_ROUND:])
        rows.append([stage, f"{1000 * seconds:.1f} ms", f"{work / 1e9:.2f}", f"{work / seconds / best:.0%}"])
    print(f"{describe_machine(options.device)}, preset {name}.\n")
    print_table(["stage", "an update", "GFLOP", f"of the best product rate, {best / 1e9:.0f} GFLOP/s"], rows)


if __name__ == "__main__":
    main()
