"""A pass and its gradients as a CUDA graph, which is recorded once and then launched in one call.

A pass is thousands of small kernels, and Python launches them more slowly than a GPU runs them.
"""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onetake.training.task import Batch, Replayable, to_device

logger = logging.getLogger(__name__)

PLAIN_PASSES = 2  # of each kind before it is recorded. They fill caches, and show that the kind recurs
MOST_GRAPHS = 64
MOST_MEMORY_SHARE = 0.4  # graphs keep their own memory. A pass that needs more is not held up by Python

Losses = dict[str, Tensor]
Forward = Callable[[Batch], Losses]
"""Its result's `objective` is the one number whose gradient is taken."""


class CapturedGraph(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    inputs: Batch
    losses: Losses
    gradients: list[Tensor | None]


class Replayer:
    def __init__(self, weights: Sequence[Tensor], device: torch.device) -> None:
        self.weights, self.device, self.has_failed = weights, device, False
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.recordings: dict[Hashable, CapturedGraph] = {}
        self.seen: Counter[Hashable] = Counter()
        self.buffers: dict[Hashable, Tensor] = {}  # shared by all graphs, since one runs at a time

    def __call__(self, forward: Forward, given: Replayable) -> Losses:
        """Sets the weights' gradients. They and the losses are overwritten by the next call."""
        shapes = tuple((name, each.shape) for name, each in given.inputs.items())
        values = tuple((name, each.numpy().tobytes()) for name, each in given.on_host.items())
        kind = (shapes, values, given.choices)
        self.seen[kind] += 1
        if self.seen[kind] == PLAIN_PASSES + 1 and self._has_room():
            self._try_recording(kind, forward, given)
        if recording := self.recordings.get(kind):
            for name, each in recording.inputs.items():
                each.copy_(given.inputs[name], non_blocking=True)
            recording.graph.replay()
            losses, gradients = recording.losses, recording.gradients
        else:
            losses, gradients = self._run(forward, to_device(given.inputs, self.device) | given.on_host)
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        return losses

    def _has_room(self) -> bool:
        total = torch.cuda.get_device_properties(self.device).total_memory
        is_small = torch.cuda.max_memory_allocated(self.device) < MOST_MEMORY_SHARE * total
        return is_small and len(self.recordings) < MOST_GRAPHS and not self.has_failed

    def _run(self, forward: Forward, batch: Batch) -> tuple[Losses, list[Tensor | None]]:
        losses = forward(batch)
        found = torch.autograd.grad(losses["objective"], self.weights, allow_unused=True)
        # Each is laid out as its weight is, which fused AdamW requires.
        kept: list[Tensor | None] = [
            None if each is None else self._buffer(index, weight).copy_(each)
            for index, (weight, each) in enumerate(zip(self.weights, found, strict=True))
        ]
        return {name: each.detach() for name, each in losses.items()}, kept

    def _try_recording(self, kind: Hashable, forward: Forward, given: Replayable) -> None:
        inputs = {name: self._buffer(name, each).copy_(each) for name, each in given.inputs.items()}
        # A graph could copy from pinned memory, long after that is freed. From other memory torch refuses to.
        on_host = {name: torch.from_numpy(each.numpy().copy()) for name, each in given.on_host.items()}
        try:
            with self._recording(self.pool) as graph:
                losses, gradients = self._run(forward, inputs | on_host)
            self.recordings[kind] = CapturedGraph(graph, inputs, losses, gradients)
        except RuntimeError as error:
            logger.debug("The graph's error:", exc_info=True)
            self.has_failed, self.recordings = True, {}
            with self._recording(None):  # torch draws no random numbers until a recording has ended well
                torch.zeros(1, device=self.device)
            cause = str(error.__context__ or error).partition("\n")[0].rstrip(".")
            logger.warning("A CUDA graph failed (%s), so training goes on without them, more slowly.", cause)

    @contextmanager
    def _recording(self, pool: Any) -> Iterator["torch.cuda.CUDAGraph"]:
        """Nothing else may run on this stream: the graphs would share its cuBLAS memory (pytorch#193402)."""
        graph = torch.cuda.CUDAGraph()
        # The outer context restores the stream after a failure. The mode lets other threads pin batches.
        with torch.cuda.stream(self.stream), torch.cuda.graph(graph, pool, self.stream, "thread_local"):
            yield graph

    def close(self) -> None:
        """Left to the garbage collector, the graphs could be freed while others are in use."""
        self.recordings, self.buffers = {}, {}

    def _buffer(self, name: Hashable, like: Tensor) -> Tensor:
        key = (name, like.shape, like.dtype)
        if key not in self.buffers:
            self.buffers[key] = torch.empty_like(like, device=self.device, requires_grad=False)
        return self.buffers[key]
