"""Real processes, and a task small enough to put a fault at a chosen step of the real loop."""

import os
import socket

import torch
from safetensors.torch import load_file
from torch import nn

from onetake.config.schema import RunConfig
from onetake.models.network import Network
from onetake.system.storage import read_lines
from onetake.training.budget import Budget, Clock
from onetake.training.checkpoints import open_state
from onetake.training.devices import Devices
from onetake.training.learner import Learner
from onetake.training.loop import Loop, RunContext
from onetake.training.metrics import MetricsLog
from scripts.kill_and_resume import Child, train, watch_files

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


def options(*flags, **settings):
    """For a tiny run in fp32. In the settings' names, __ stands for a dot."""
    settings = {"precision": "fp32", "train__previews": 0, "tokenizer__train__previews": 0} | settings
    assignments = [f"--set={name.replace('__', '.')}={value}" for name, value in settings.items()]
    return ["--preset=tiny", "--device=cpu", *map(str, flags), *assignments]


def command(data, run, *arguments):
    return Child(train, data, run, *arguments).wait()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def _as_rank(work, arguments):
    # On a shared core, gloo's thread would pre-empt the holder of a lock and then spin on that lock.
    if hasattr(os, "SCHED_BATCH"):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    work(*arguments)


def on_ranks(count, work, *arguments):
    """With the environment of a launcher, but none to clean up after a rank that fails."""
    shared = LOOPBACK | {"MASTER_PORT": free_port(), "WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    children = [
        Child(_as_rank, work, arguments, env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank in range(count)
    ]
    return [child.wait() for child in children]


def succeed(*ended):
    for each in ended:
        assert each.status == 0, each.output


def train_until(data, run, stage, operation, number, rank, *arguments):
    """Rank `rank` sends itself the signal `number` at the stage's first file operation with these words."""
    sent = []

    def notice(current, found):
        if current == stage and operation in found and not sent:
            sent.append(number)
            os.kill(os.getpid(), number)

    if os.environ.get("RANK", "0") == str(rank):
        watch_files([data, run], notice)
    train(data, run, *arguments)


def saved_steps(run, stage="generator"):
    return sorted(int(path.name[5:]) for path in run.glob(f"checkpoints/{stage}/step-*"))


def last_state(run, stage="generator"):
    with open_state(max(run.glob(f"checkpoints/{stage}/step-*"))) as state:
        return {name: tensor.clone() for name, tensor in state.items()}


def model_weights(run):
    return load_file(next(run.glob("model/generator/*.safetensors")))


def logged(run, name, stage="generator"):
    rows = read_lines(run / "metrics.jsonl")
    return {row["step"]: row[name] for row in rows if row["stage"] == stage and name in row}


class OneLayer(Network):
    HIDDEN = ("block",)

    def __init__(self):
        super().__init__()
        self.block = nn.Linear(3, 3)

    def forward(self, x):
        return self.block(x)


class Regression:
    """`spoil(step, losses, network)` may change a step's losses. Validation reads `held_out` in turn."""

    name, memory_settings = "generator", "Lower it."

    def __init__(self, settings, spoil, held_out):
        self.settings, self.spoil, self.held_out = settings, spoil, iter(held_out)

    def rows(self, step):
        return 4

    def load(self, step, rows):
        x = torch.randn(4, 3, generator=torch.Generator().manual_seed(step))
        return {"x": x[rows.start : rows.stop], "step": torch.tensor(step + 1)}

    def losses(self, learner, batch, progress):
        losses = (learner.wrapped(batch["x"]) - batch["x"]).square().mean(1)
        losses = self.spoil(int(batch["step"]), losses, learner.module)
        return {"objective": losses, "loss": losses}

    def validate(self, network):
        found = next(self.held_out, {})
        return found if isinstance(found, dict) else {"val_loss": found}

    def preview(self, network):
        return None

    def publish(self, network):
        pass


def regress(
    run, steps, spoil=lambda step, losses, _: losses, held_out=(), train=None, stops_early=False, **settings
):
    """Returns the learner, with the network that the loop `published`."""
    config = RunConfig(**{"log_every": 1, "train": {"steps": steps} | (train or {})} | settings)
    devices = Devices("cpu", "fp32")
    run.mkdir(exist_ok=True)
    torch.manual_seed(0)
    network = OneLayer()
    learner = Learner(network, config.train, devices, sharded=False)
    history = MetricsLog(run, []) if devices.is_first else None
    task = Regression(config.train, spoil, held_out)
    with devices.together():
        context = RunContext(run, config, devices, Clock(), history)
        learner.published = Loop(task, learner, Budget(steps, None), context, stops_early).train()
    return learner
