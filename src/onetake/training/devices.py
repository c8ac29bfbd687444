"""The processes of a run and their devices, on Accelerate. One process is the common case of many."""

import atexit
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from onetake.hardware import autocast, compute_dtype, pick_device

PATIENCE = timedelta(hours=2)  # the others wait this long while the first process catalogues or validates

Value = TypeVar("Value")


class Devices:
    def __init__(self, device: str, precision: str) -> None:
        wanted = pick_device(device)
        if not dist.is_initialized():  # Accelerate would otherwise keep an earlier run's device
            AcceleratorState._reset_state(reset_partial_state=True)
        self.accelerator = Accelerator(
            cpu=wanted.type == "cpu",
            mixed_precision="no",  # its autocast would cache weights; see hardware.autocast
            kwargs_handlers=[InitProcessGroupKwargs(backend=None, timeout=PATIENCE)],
        )
        self.rank, self.count = self.accelerator.process_index, self.accelerator.num_processes
        self.is_first = self.rank == 0
        if self.count > 1:
            atexit.register(self.accelerator.state.destroy_process_group)
        self.device = self.accelerator.device if self.count > 1 else wanted
        self.dtype = compute_dtype(precision, self.device)
        if self.device.type == "cuda":
            torch.set_float32_matmul_precision("high")

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.device, self.dtype)

    def wait(self) -> None:
        self.accelerator.wait_for_everyone()

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def from_first(self, value: Value) -> Value:
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def total(self, number: int) -> int:
        return int(self.sum(torch.tensor(number, device=self.device)))

    def all_agree(self, holds: bool) -> bool:
        return not self.total(int(not holds))

    def distribute(self, module: nn.Module, sharded: bool) -> nn.Module:
        """The module through which the loss must pass for gradients to be averaged."""
        if self.count == 1:
            return module.to(self.device)
        if not sharded:
            wrapped: nn.Module = self.accelerator.prepare_model(
                module.to(self.device), device_placement=False
            )
            return wrapped
        # Called directly, since Accelerate offers FSDP on GPUs only.
        mesh = init_device_mesh(self.device.type, (self.count,))
        for child in module.children():
            if isinstance(child, nn.ModuleList):
                for block in child:
                    fully_shard(block, mesh=mesh)
        return fully_shard(module, mesh=mesh)  # type: ignore[return-value]

    def gradient_sync(self, wrapped: nn.Module, on: bool) -> AbstractContextManager[Any]:
        return wrapped.no_sync() if isinstance(wrapped, DistributedDataParallel) and not on else nullcontext()


def whole(tensor: Tensor) -> Tensor:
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
