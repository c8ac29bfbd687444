"""A condition, a backbone, a stage, an objective and a reader, added as docs/architecture.md says."""

import sys
from contextlib import contextmanager
from typing import ClassVar

import numpy as np
import pytest
import torch
from diffusers.configuration_utils import register_to_config
from torch import nn

import onetake
from onetake.conditioning import Condition, register_condition
from onetake.conditioning.condition import CONDITIONS
from onetake.data.catalog import build_catalog
from onetake.errors import ConfigError, ModelError
from onetake.flows.objectives import FLOWS, FlowMatching
from onetake.media import readers
from onetake.media.readers.stack import Stack
from onetake.models.generators import Backbone, register_backbone
from onetake.run.stage import Stage
from onetake.workflows import train


@register_condition
class Level(Condition):
    """The mean of a clip's first latent channel."""

    NAME: ClassVar[str] = "level"
    clips: int

    @classmethod
    def fit(cls, config, clips):
        return cls(clips=len(clips))

    def of_example(self, example, earlier, rng):
        return example.latents[0].mean()

    def of_request(self, request, earlier):
        return request.noise.new_full((len(request.noise),), request.given.get(self.NAME, 0.0))

    def dropped(self, values):
        return torch.zeros_like(values)


@register_backbone
class Pointwise(Backbone):
    NAME = "pointwise"
    HIDDEN = ADAPTED = ("inner",)
    LABELS = ()

    @register_to_config
    def __init__(self, latent_channels, width):
        super().__init__()
        self.inner, self.out = nn.Linear(latent_channels + 2, width), nn.Linear(width, latent_channels)
        self.gain = nn.Parameter(torch.zeros(latent_channels, 1, 1, 1))

    @classmethod
    def build(cls, settings, flow, shape):
        return cls(shape.latent_channels, settings.width)

    def settings(self):
        return {"width": self.config.width}

    def forward(self, z, t, h, *, labels, level, observed=None, valid=None, guidance=None):
        x = z.movedim(1, -1)
        times = torch.stack([t, h], dim=1)[:, None, None, None].expand(*x.shape[:-1], 2)
        out = self.out(self.inner(torch.cat([x, times], dim=-1)).tanh()).movedim(-1, 1)
        return out + 30 * self.gain * level[:, None, None, None, None]


TOY = {"model.type": "pointwise", "model.conditions": ["level"], "precision": "fp32"}


@pytest.fixture(scope="module")
def toy_run(clips, tiny_run, tmp_path_factory):
    run = tmp_path_factory.mktemp("toy") / "run"
    return onetake.train(clips, run, preset="tiny", steps=60, tokenizer=tiny_run, set=TOY)


def test_they_train_save_load_and_sample(toy_run, tmp_path):
    onetake.load(toy_run).save_pretrained(tmp_path)
    pipe = onetake.load(tmp_path)
    assert isinstance(pipe.generator, Pointwise)
    assert pipe.spec.further == {"level": Level(clips=12)}

    def level_made(level):
        made = onetake.VideoPipeline(pipe.generator, None, pipe.spec)(count=4, level=level)
        return pipe.spec.standardise(made.latents)[:, 0].mean()

    assert level_made(-1.0) + 0.3 < level_made(0.0) < level_made(1.0) - 0.3
    assert (pipe(level=1.0).frames == onetake.load(toy_run)(level=1.0).frames).all()


def test_the_trainer_does_what_the_backbone_declares(clips, toy_run, tmp_path):
    settings = {"train.lora_rank": 1, "precision": "fp32"}
    run = onetake.train(clips, tmp_path, preset="tiny", steps=2, init=toy_run, set=settings)
    before, after = (onetake.load(each).generator.state_dict() for each in (toy_run, run))
    assert [name for name in before if not torch.equal(before[name], after[name])] == ["inner.weight"]


def test_what_is_unknown_is_refused_and_never_dropped(clips, tiny_run, toy_run, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="Did you mean 'level'"):
        onetake.load(toy_run)(lever=1.0)
    for settings, message in [
        ({"model.conditions": ["level"]}, "has no input 'level'"),
        ({"model.conditions": ["lever"]}, "no kind of condition 'lever'"),
        ({"model.type": "pointwize"}, "Did you mean 'pointwise'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            onetake.train(clips, tmp_path, preset="tiny", tokenizer=tiny_run, set=settings)
    monkeypatch.delitem(CONDITIONS, "level")
    with pytest.raises(ModelError, match="needs code that is not loaded"):
        onetake.load(toy_run)


class FewStepFlow(FlowMatching):
    TITLE, SOLVERS, DEFAULT_STEPS = "three-step flow", ("heun",), 3


def test_a_stage_runs_in_its_place_and_an_objective_brings_its_own_sampler(
    clips, tiny_run, tmp_path, monkeypatch, capsys
):
    def count_weights(run, products):
        (run.folder / "weights.txt").write_text(str(products.pipe.generator.num_parameters()))

    monkeypatch.setattr(train, "STAGES", [*train.STAGES, Stage("census", count_weights, lambda run: "on")])
    monkeypatch.setitem(FLOWS, "few", FewStepFlow)
    run = onetake.train(clips, tmp_path, preset="tiny", steps=2, tokenizer=tiny_run, set={"flow.type": "few"})
    pipe, plan = onetake.load(run), capsys.readouterr().err
    assert "Census     on" in plan and "three-step flow" in plan
    assert (run / "weights.txt").read_text() == str(pipe.generator.num_parameters())
    assert (pipe().frames == pipe(steps=3, solver="heun").frames).all()


@contextmanager
def open_stack(path, index):
    """A reader of text files that hold one grey level for each frame."""
    levels = [int(word) for word in path.read_text().split()]
    yield Stack(
        len(levels), 16, 24, lambda indices: (np.full((16, 24), levels[i], np.uint8) for i in indices)
    )


def test_a_reader_needs_a_module_and_a_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onetake.media.readers.levels_text", sys.modules[__name__])
    monkeypatch.setattr(readers, "FORMATS", [*readers.FORMATS, readers.Format("levels_text", "levels")])
    (tmp_path / "ramp.levels").write_text("0 100 255")
    assert onetake.read_video(tmp_path / "ramp.levels").frames[:, 0, 0, 0].tolist() == [0, 100, 255]
    assert [entry.name for entry in build_catalog(tmp_path, columns=[]).entries] == ["ramp.levels"]
