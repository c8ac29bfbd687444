"""What all benchmarks share: interleaved timing, peak memory, and the machine's best product rate."""

import argparse
import multiprocessing
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from onetake.system.hardware import has_native_bf16

Work = Callable[[], object]
# On a busy machine, only the processor time of a single thread can be compared.
CLOCK = time.process_time if os.environ.get("PROCESSOR_TIME") else time.perf_counter


@dataclass(frozen=True)
class Timing:
    """In seconds. The warm-up is the first call, with any compiling, and is not among the repeats."""

    warm_up: float
    repeats: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.repeats)

    @property
    def spread(self) -> float:
        """The repeats' range over their median."""
        return (max(self.repeats) - min(self.repeats)) / self.median

    def __str__(self) -> str:
        return f"{self.median:.3g} s (spread {self.spread:.0%}, warm-up {self.warm_up:.3g} s)"


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="reduced sizes, to check that it runs")
    parser.add_argument("--compile", action="store_true", help="also sample through torch.compile")
    return parser.parse_args()


def describe_machine(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    name = _proc_field("cpuinfo", "model name") or platform.processor()
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def native_types(device: torch.device) -> list[torch.dtype]:
    """Emulated bf16 is never used, so timing it would say nothing."""
    return [torch.float32, torch.bfloat16] if has_native_bf16(device) else [torch.float32]


def seconds(work: Work, device: torch.device) -> float:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return CLOCK()

    start = now()
    work()
    return now() - start


def interleave(works: Mapping[str, Work], repeats: int, device: torch.device) -> dict[str, Timing]:
    """Time the works in turn, so that a slow spell of the machine falls on all of them."""
    return _timings(
        [{name: seconds(work, device) for name, work in works.items()} for _ in range(1 + repeats)]
    )


def _timings(rounds: Sequence[Mapping[str, float]]) -> dict[str, Timing]:
    return {name: Timing(rounds[0][name], [times[name] for times in rounds[1:]]) for name in rounds[0]}


def interleave_apart(
    preparations: Mapping[str, Callable[[], Work]], repeats: int, device: torch.device
) -> tuple[dict[str, Timing], dict[str, float]]:
    """As `interleave`, with each work in a process of its own. Also gives each one's peak GiB.

    In one process, a work would inherit the memory that another has freed, and be spared the cost
    of getting it from the system. On the CPU a peak includes libraries and weights.
    """
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn, _prepare_own_work, (prepare,)))
            for name, prepare in preparations.items()
        }

        def ask_each(question: Callable[[torch.device], float]) -> dict[str, float]:
            return {name: pool.submit(question, device).result() for name, pool in pools.items()}

        return _timings([ask_each(_time_own_work) for _ in range(1 + repeats)]), ask_each(_own_peak)


def peak_memory(prepare: Callable[[], Work], device: torch.device) -> tuple[float, float]:
    """The peak GiB of a new process that calls `prepare()()` once, and the seconds that the work took."""
    times, peaks = interleave_apart({"": prepare}, 0, device)
    return peaks[""], times[""].warm_up


_own_work: list[Work] = []  # in a worker process


def _prepare_own_work(prepare: Callable[[], Work]) -> None:
    _own_work.append(prepare())


def _time_own_work(device: torch.device) -> float:
    return seconds(_own_work[0], device)


def _own_peak(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    # Linux carries the parent's peak into getrusage, but not into this field. Elsewhere it is unknown.
    kibibytes = _proc_field("self/status", "VmHWM") or "nan"
    return float(kibibytes.split()[0]) / 2**20


def _proc_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    found = re.search(rf"^{name}\s*:\s*(.+)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return found[1] if found else None


@torch.no_grad()
def best_product_rate(dtype: torch.dtype, device: torch.device) -> float:
    """FLOP/s of the fastest run among matrix products and convolutions."""
    side = 1024 if device.type == "cpu" else 8192
    a, b = (torch.randn(rows, side, dtype=dtype, device=device) for rows in (2 * side, side))
    images, kernels = (
        torch.randn(shape, dtype=dtype, device=device).contiguous(memory_format=torch.channels_last)
        for shape in [(side // 64, 128, 32, 32), (128, 128, 3, 3)]
    )
    candidates = [
        (partial(torch.mm, a, b), 2 * a.numel() * side),
        (partial(F.conv2d, images, kernels, padding=1), 2 * images.numel() * kernels[0].numel()),
    ]
    return max(flops / seconds(work, device) for work, flops in candidates for _ in range(10))


def count_flops(work: Work) -> int:
    """Of the products and convolutions in `work`. Fused kernels are off, since the counter misses them."""
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        sdpa_kernel(SDPBackend.MATH),
        # Its hooks on modules would fail in a gradient penalty, and only the total is wanted.
        mock.patch("torch.utils.flop_counter.ModuleTracker", lambda: mock.MagicMock(parents={"Global"})),
        FlopCounterMode(display=False) as counter,
    ):
        work()
    return counter.get_total_flops()


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """As Markdown."""
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)
