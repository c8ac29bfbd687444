import shutil
import signal
from dataclasses import replace

import pytest
import torch

from onetake.config import ModelSettings, RunConfig
from onetake.flows.objectives import MeanFlow
from onetake.models.generators import build_generator
from onetake.training.budget import Budget, Clock
from onetake.training.devices import Devices, whole
from onetake.training.generator_task import GeneratorTask, _collate
from onetake.training.history import History
from onetake.training.learner import Learner
from onetake.training.loop import Loop, Surroundings
from scripts.kill_and_resume import differences, train
from tests.training.harness import (
    command,
    last_state,
    logged,
    on_ranks,
    options,
    regress,
    saved_steps,
    succeed,
    train_until,
)

# With beta1 = 0 and no clipping, AdamW's first moment after one step is that step's gradient.
ONE_STEP = RunConfig(train={"steps": 1, "optimizer": "adamw", "betas": (0, 0.9), "clip": 1e9, "previews": 0})
LENGTHS, JUMPS = [3, 1, 2, 2, 1], [False, True, False, False, False]  # the second rank takes the last three


def fixed_row(index):
    generator, length = torch.Generator().manual_seed(index), LENGTHS[index]
    x, noise, observed = torch.randn(3, 2, length, 4, 4, generator=generator)
    observed = torch.cat([observed, torch.ones_like(observed[:1])])  # and the flag of being shown
    uniforms = torch.rand(MeanFlow.UNIFORMS, generator=generator)
    uniforms[2] = 0.9 if JUMPS[index] else 0.1
    rest = {"counted": torch.ones(length, dtype=torch.bool), "labels": torch.tensor([index / 5])}
    return {"x": x, "noise": noise, "observed": observed, "uniforms": uniforms} | rest


class FixedBatch(GeneratorTask):
    def __init__(self, settings, devices):
        self.settings, self.devices, self.held_out = settings, devices, []
        self.config, self.label_count, self.compiled = ONE_STEP, 1, None
        self.flow = MeanFlow(ONE_STEP.flow.model_copy(update={"max_guidance": 4}))

    def rows(self, step):
        return len(LENGTHS)

    def load(self, step, rows):
        return _collate([fixed_row(row) for row in rows])

    def publish(self, network):
        pass


def busy_network(backbone, recompute=False):
    torch.manual_seed(0)
    network = build_generator(
        ModelSettings(type=backbone, width=32, recompute_activations=recompute), 2, 3, [0]
    )
    for weight in network.parameters():  # zero-initialised outputs would hide every other gradient
        weight.data += 0.05 * torch.randn_like(weight)
    return network


# Of three passes over two rows, one is empty. Several passes also recompute their activations.
CASES = [("transformer", "ddp", 3), ("transformer", "fsdp", 3), ("unet", "ddp", 1), ("unet", "fsdp", 1)]


def take_one_step_in_each_case(folder):
    devices = Devices("cpu", "fp32")
    with devices.together():
        for backbone, parallel, passes in CASES:
            run = folder / f"{backbone}-{parallel}-{passes}"
            run.mkdir(exist_ok=True)
            settings = ONE_STEP.train.model_copy(update={"accumulate": passes})
            learner = Learner(busy_network(backbone, passes > 1), settings, devices, parallel == "fsdp")
            around = Surroundings(run, ONE_STEP, devices, Clock(), None)
            around = replace(around, history=History(run, [])) if devices.is_first else around
            Loop(FixedBatch(settings, devices), learner, Budget(1, None), around).train()
            weights = {name: whole(weight).detach() for name, weight in learner.weights.items()}
            torch.save(weights, run / f"rank-{devices.rank}.pt")


def test_two_ranks_keep_the_same_weights_and_have_the_gradient_of_the_joined_batch(tmp_path):
    succeed(*on_ranks(2, take_one_step_in_each_case, tmp_path))

    task, expected = FixedBatch(ONE_STEP.train, Devices("cpu", "fp32")), {}
    batch, draws = task._on_device(task.load(0, range(len(LENGTHS))), task.flow)
    assert draws.jumping.tolist() == [1]
    for backbone in ("transformer", "unet"):
        network = busy_network(backbone)
        task.flow.loss(network, batch, draws).total.mean().backward()
        expected[backbone] = {name: weight.grad for name, weight in network.named_parameters()}

    for backbone, parallel, passes in CASES:
        run = tmp_path / f"{backbone}-{parallel}-{passes}"
        state = last_state(run)
        found = {name: state[f"adamw/{name}/exp_avg"] for name in expected[backbone]}
        torch.testing.assert_close(
            found, expected[backbone], rtol=1e-3, atol=1e-5, msg=f"{run.name}: {{}}".format
        )
        norm = torch.nn.utils.get_total_norm(found.values()).item()
        assert logged(run, "grad_norm")[1] == pytest.approx(norm, rel=1e-4)
        first, second = (torch.load(run / f"rank-{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, rtol=0, atol=0)


SIX_STEPS = options("--condition=ef", "--steps=6", "--tokenizer-steps=2", "--checkpoint-every=2", log_every=1)
SHARDED = [*SIX_STEPS, "--set=parallel=fsdp"]


@pytest.fixture(scope="module")
def replicated(clips, tmp_path_factory):
    run = tmp_path_factory.mktemp("ddp") / "run"
    first, second = on_ranks(2, train, clips, run, *SIX_STEPS)
    succeed(first, second)
    assert "Encoded 16 of 16" in first.output
    assert "Encoded" not in second.output
    return run


def assert_agree(run, reference):
    """Sums run in another order, so only nearly. A step moves a weight by about 1e-3."""
    torch.testing.assert_close(last_state(run), last_state(reference), rtol=1e-2, atol=2e-4)
    for name in ("loss", "grad_norm", "lr_muon", "val_loss"):
        assert logged(run, name) == pytest.approx(logged(reference, name), rel=1e-3)


@pytest.fixture(scope="module")
def stopped_sharded(clips, tmp_path_factory):
    run = tmp_path_factory.mktemp("fsdp") / "run"
    ended = on_ranks(2, train_until, clips, run, "generator", "shard-1", signal.SIGTERM, 1, *SHARDED)
    assert [each.status for each in ended] == [130, 130], ended
    assert "saved the generator at step 3" in ended[0].output
    assert len(list(run.glob("checkpoints/generator/step-00000003/shard-*"))) == 2
    return run


@pytest.mark.parametrize("count", [1, 3])
def test_fsdp_agrees_with_ddp_and_resumes_on_any_number_of_ranks(
    clips, replicated, stopped_sharded, tmp_path, count
):
    run = shutil.copytree(stopped_sharded, tmp_path / "run")
    succeed(*on_ranks(count, train, clips, run, *SHARDED))
    assert_agree(run, replicated)


def test_a_killed_rank_ends_the_other_and_the_run_resumes_exactly(clips, replicated, tmp_path):
    run = tmp_path / "run"
    kill = ("generator", "rename generator/step-00000004", signal.SIGKILL, 0)
    killed, survivor = on_ranks(2, train_until, clips, run, *kill, *SIX_STEPS)
    assert (killed.status, survivor.status) == (-signal.SIGKILL, 1), survivor.output
    assert "lost another process" in survivor.output
    assert "Traceback" not in survivor.output
    assert max(saved_steps(run)) < 4

    succeed(*on_ranks(2, train, clips, run, *SIX_STEPS))
    assert differences(run, replicated) == []


def test_sharded_adapters_resume_exactly(clips, replicated, tmp_path):
    arguments = options("--steps=2", "--checkpoint-every=1", f"--init={replicated}")
    arguments += ["--set=parallel=fsdp", "--set=train.lora_rank=3", "--set=train.validations=1"]
    succeed(*on_ranks(2, train, clips, tmp_path / "whole", *arguments))
    cut = shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    (cut / "checkpoints/generator/step-00000002/shard-1.safetensors").write_bytes(b"")
    ended = on_ranks(2, train, clips, cut, *arguments)
    succeed(*ended)
    assert "Going back to step-00000001" in ended[0].output
    assert differences(cut, tmp_path / "whole") == []


def test_one_process_agrees_with_two(clips, replicated, tmp_path):
    succeed(command(clips, tmp_path / "run", *SIX_STEPS))
    assert_agree(tmp_path / "run", replicated)


def test_an_error_that_only_the_first_rank_meets_ends_all_with_its_message(clips, tmp_path):
    for ended in on_ranks(2, train, clips, tmp_path / "run", *options("--condition=absent")):
        assert ended.status == 1
        assert "absent" in ended.output
        assert "Traceback" not in ended.output


def spoil_step_two_on_the_second_rank(run):
    def spoil(step, losses, network):
        return losses * torch.nan if (step, torch.distributed.get_rank()) == (2, 1) else losses

    learner = regress(run, 4, spoil)
    torch.save(learner.state(), run / f"rank-{learner.devices.rank}.pt")


def test_all_ranks_skip_a_step_that_is_not_finite_on_one(tmp_path):
    succeed(*on_ranks(2, spoil_step_two_on_the_second_rank, tmp_path))
    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["adamw/block.bias/step"] == 3
    assert list(logged(tmp_path, "loss")) == [1, 3, 4]
