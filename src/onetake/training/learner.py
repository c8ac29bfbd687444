"""A network with all that its training keeps: optimizers, schedules and an EMA of the weights."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from peft import LoraConfig, LoraModel
from torch import Tensor, nn

from onetake.config.schema import TrainSettings
from onetake.errors import ConfigError
from onetake.models.network import Network, lies_in
from onetake.models.surgery import freeze_module
from onetake.training.devices import Devices, gathered, local, placed_like
from onetake.training.muon import Muon
from onetake.training.schedules import lr_factor
from onetake.training.tuning import adapter_targets, parameters_named


class Learner:
    def __init__(self, module: Network, settings: TrainSettings, devices: Devices, sharded: bool) -> None:
        self.settings, self.devices, self.module = settings, devices, module.train()
        self.sharded = sharded and devices.count > 1
        self._plain = copy.deepcopy(module).cpu()
        _adapt(module, self.settings)
        for parameter in parameters_named(module, settings.freeze):
            freeze_module(parameter)
        self.wrapped = devices.distribute(module, self.sharded)
        self.weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        if not self.weights:
            raise ConfigError(f"Freezing {', '.join(settings.freeze)} leaves nothing to train.")
        self.ema = {name: weight.detach().clone() for name, weight in self.weights.items()}
        self.optimizers = self._build_optimizers()

    def clip_gradients(self) -> Tensor:
        """Returns the norm before clipping."""
        return gathered(nn.utils.clip_grad_norm_(self.weights.values(), self.settings.clip))

    def set_rates(self, step: int, total_steps: float) -> dict[str, float]:
        rates = {}
        for name, optimizer in self.optimizers.items():
            schedule = self.settings.schedules.get(name, self.settings.schedule)
            factor = lr_factor(schedule.model_dump() | {"total_iters": total_steps})(step)
            for group in optimizer.param_groups:
                group["lr"] = self.settings.lr * factor
            rates[f"lr_{name}"] = self.settings.lr * factor
        return rates

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Take update number `step`, counted from 1."""
        for optimizer in self.optimizers.values():
            optimizer.step()
        # A power-function EMA (Karras et al. 2024) spans the same share of any budget.
        decay = (1 - 1 / step) ** (1 / self.settings.ema) if self.settings.ema else 0
        ema, weights = ([local(each) for each in group.values()] for group in (self.ema, self.weights))
        torch._foreach_lerp_(ema, weights, 1 - decay)

    def zero_gradients(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    def ema_network(self, state: Mapping[str, Tensor] | None = None) -> Network:
        """A plain copy on the CPU, with the present EMA weights or a `state`'s. All processes call it."""
        module = copy.deepcopy(self._plain)
        with torch.random.fork_rng(devices=[]):
            adapters = _adapt(module, self.settings)
        ema = self.ema if state is None else {name: state[f"average/{name}"] for name in self.ema}
        weights = {**self.module.state_dict(), **ema}
        module.load_state_dict({name: gathered(each).cpu() for name, each in weights.items()})
        if adapters:
            adapters.merge_and_unload()
        return module.requires_grad_().eval()

    def state(self) -> dict[str, Tensor]:
        state = {f"weights/{name}": weight for name, weight in self.module.state_dict().items()}
        state |= {f"average/{name}": value for name, value in self.ema.items()}
        for kind, optimizer in self.optimizers.items():
            for name, weight in self.weights.items():
                state |= {
                    f"{kind}/{name}/{key}": value for key, value in optimizer.state.get(weight, {}).items()
                }
        return state

    @torch.no_grad()
    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """From whole tensors, however many processes saved them."""
        tensors = {"weights": self.module.state_dict(), "average": self.ema}
        for key, value in state.items():
            kind, name, *part = key.split("/")
            if kind in self.optimizers:
                weight = self.weights[name]
                # Fused AdamW walks memory, so its moments must be laid out as their weight is.
                self.optimizers[kind].state[weight][part[0]] = (
                    torch.empty_like(weight).copy_(placed_like(value, weight))
                    if value.ndim
                    else value.to(weight.device, copy=True)
                )
            else:
                tensors[kind][name].copy_(placed_like(value, tensors[kind][name]))

    def _build_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        settings = self.settings
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for name, weight in self.weights.items():
            if lies_in(name, self.module.HIDDEN) and _is_matrix(weight) and "lora_" not in name:
                hidden.append(weight)
            else:
                others.append(weight)
        groups: list[dict[str, Any]] = [{"params": others, "weight_decay": 0.0}]
        optimizers: dict[str, torch.optim.Optimizer] = {}
        if settings.optimizer == "adamw":
            groups.append({"params": hidden, "weight_decay": settings.weight_decay})
        elif hidden:
            optimizers["muon"] = Muon(
                hidden, settings.lr, settings.weight_decay, self.devices.dtype, self.module.MOMENTUM
            )
        return optimizers | {"adamw": torch.optim.AdamW(groups, settings.lr, settings.betas, fused=True)}


def _adapt(module: Network, settings: TrainSettings) -> LoraModel | None:
    """Add LoRA adapters in place, if asked."""
    rank = settings.lora_rank
    if not rank:
        return None
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=adapter_targets(module))
    adapters = LoraModel(module, config, "default")
    for part in module.LABELS:
        module.get_submodule(part).requires_grad_()
    return adapters


def load_ema(module: Network, settings: TrainSettings, state: Mapping[str, Tensor], prefix: str = "") -> None:
    """Give `module` a checkpoint's EMA weights. `prefix` is its name in the network that was trained."""
    with torch.random.fork_rng(devices=[]):
        adapters = _adapt(module, settings)
    # What was frozen has no EMA.
    averaged = {name for key in state if (name := key.removeprefix(f"average/{prefix}")) != key}
    names = [name for name in module.state_dict() if not lies_in(name, module.TRAINED_APART)]
    kinds = {name: "average" if name in averaged else "weights" for name in names}
    module.load_state_dict(
        {name: state[f"{kind}/{prefix}{name}"] for name, kind in kinds.items()}, strict=False
    )
    if adapters:
        adapters.merge_and_unload()


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) > 1
