"""A small, briefly trained generator, away from which finishing guides the real one. No model holds it."""

import torch
from torch import nn

from onetake.flows.autoguidance import autoguided
from onetake.flows.distillation import Distillation
from onetake.run.opening import Run
from onetake.run.stage import Products
from onetake.training.budget import Budget
from onetake.training.learner import Learner
from onetake.training.loop import Loop
from onetake.workflows.stages.generator import GeneratorTask, untrained_generator

MOST_UPDATES = 300
WEAKER_BY = 8  # the generator has had at least so many times its updates
WIDTH_STEP = 32


class GuideTask(GeneratorTask):
    name = "guide"

    def validate(self, network: nn.Module) -> dict[str, float]:
        return {}

    def publish(self, network: nn.Module) -> None:
        """Its checkpoints are all that is kept."""


def distillation_of(run: Run, products: Products) -> Distillation:
    """Of the trained generator's path. With autoguidance, this trains the guide first."""
    assert products.pipe is not None
    generator, spec, settings = products.pipe.generator, products.pipe.spec, run.config.finishing
    if settings.autoguidance == 1 or not settings.distil_share:
        return Distillation(spec.flow, generator)
    guide = _fit_guide(run, products)
    teacher = autoguided(generator, guide, settings.autoguidance, spec.layout.shown, settings.coarse_push)
    return Distillation(spec.flow, teacher)


def _fit_guide(run: Run, products: Products) -> nn.Module:
    config = run.config
    settings = config.train.model_copy(update={"previews": 0, "freeze": [], "lora_rank": 0})
    task = GuideTask(run, products, settings)
    width = max(config.model.width // (2 * WIDTH_STEP), 1) * WIDTH_STEP
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        model = config.model.model_copy(update={"width": width, "depth": None})
        learner = Learner(untrained_generator(model, task.spec), task.settings, run.devices, sharded=False)
    # A generator from --init has had updates that this run did not count.
    updates = MOST_UPDATES if config.init else min(MOST_UPDATES, -(-products.updates // WEAKER_BY))
    return Loop(task, learner, Budget(updates, None), run).train().to(run.devices.device)
