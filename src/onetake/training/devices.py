"""The processes of a run and their devices. One process is the common case of many."""

import atexit
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from onetake.errors import OnetakeError, RunError
from onetake.system.hardware import allow_tf32, autocast, compute_dtype, pick_device
from onetake.system.processors import keep_freed_memory

TIMEOUT = timedelta(hours=2)  # the others wait this long while the first process catalogues or validates
LOST_PEER = ("closed by peer", "reset by peer", "Broken pipe", "Timed out waiting")  # gloo's words

Value = TypeVar("Value")


class Devices:
    def __init__(self, device: str, precision: str) -> None:
        self.device = pick_device(device)
        # torchrun and `accelerate launch` both describe the processes in these variables.
        self.rank, self.count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.is_first = self.rank == 0
        if self.count > 1 and self.device.type != "cpu":
            self.device = torch.device(self.device.type, int(os.environ.get("LOCAL_RANK", 0)))
            torch.accelerator.set_device_index(self.device)
        if self.count > 1 and not dist.is_initialized():
            dist.init_process_group(dist.get_default_backend_for_device(self.device), timeout=TIMEOUT)
        self.dtype = compute_dtype(precision, self.device)
        allow_tf32(self.device.type == "cuda" and self.dtype == torch.bfloat16)
        if self.device.type == "cpu":
            keep_freed_memory()

    @contextmanager
    def together(self) -> Iterator[None]:
        """Around a whole run: all end it at once, and one that is left alone says why it stops."""
        try:
            yield
            self.wait()
        except RuntimeError as error:
            is_lost = isinstance(error, dist.DistNetworkError) or any(w in str(error) for w in LOST_PEER)
            if self.count == 1 or isinstance(error, OnetakeError) or not is_lost:
                raise
            raise RunError(
                f"Process {self.rank} lost another process of this run, whose own output says why. "
                "Run the same command to continue."
            ) from error
        # Not after a failure: NCCL's shutdown would wait for processes that never come.
        atexit.register(_leave_process_group)

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.device, self.dtype)

    def wait(self) -> None:
        if self.count > 1:
            dist.barrier()

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def from_first(self, value: Value) -> Value:
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def on_first(self, work: Callable[[], Value]) -> Value:
        """The first process works alone. All get its result, or its error, so that none is left waiting."""
        outcome: Any = None
        if self.is_first:
            try:
                outcome = work()
            except OnetakeError as error:
                self.from_first(error)
                raise
        outcome = self.from_first(outcome)
        if isinstance(outcome, OnetakeError):
            raise outcome
        return outcome

    def total(self, number: int) -> int:
        return int(self.sum(torch.tensor(number, device=self.device)))

    def all_agree(self, holds: bool) -> bool:
        return not self.total(int(not holds))

    def distribute(self, module: nn.Module, sharded: bool) -> nn.Module:
        """The module through which the loss must pass for gradients to be averaged."""
        if self.count == 1:
            return module.to(self.device)
        if not sharded:
            return DistributedDataParallel(module.to(self.device))
        # The networks never change a block's output in place, which is what this warns of.
        warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view tensor")
        mesh = init_device_mesh(self.device.type, (self.count,))
        for child in module.children():
            if isinstance(child, nn.ModuleList):
                for block in child:
                    fully_shard(block, mesh=mesh)
        return fully_shard(module, mesh=mesh)  # type: ignore[return-value]

    def gradient_sync(self, wrapped: nn.Module, on: bool) -> AbstractContextManager[Any]:
        return wrapped.no_sync() if isinstance(wrapped, DistributedDataParallel) and not on else nullcontext()


def _leave_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def gathered(tensor: Tensor) -> Tensor:
    """All of a tensor that may be sharded. Every process must call this together."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def placed_like(tensor: Tensor, like: Tensor) -> Tensor:
    """A whole tensor, on the device of `like` and sharded as it is."""
    if isinstance(like, DTensor):
        return distribute_tensor(
            tensor.to(like.device), like.device_mesh, like.placements, src_data_rank=None
        )
    return tensor.to(like.device)
