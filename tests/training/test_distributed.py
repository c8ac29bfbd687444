import shutil
import signal

import pytest
import torch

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

# With beta1 = 0 and no clipping, AdamW's first moment after a step is that step's gradient.
ONE_STEP = {"train__optimizer": "adamw", "train__betas": "[0,0.9]", "train__clip": 1e9, "log_every": 1}
# Five rows of mixed lengths, so that the ranks' shares are uneven and one of three passes is empty.
ONE_STEP |= {"train__batch_size": 5, "data__frames": 13, "train__validations": 1}
BACKBONES = ["convnet", "unet"]


@pytest.fixture(scope="module", params=BACKBONES)
def trained(request, clips, tmp_path_factory):
    """A model to start from, since outputs that start at zero would hide every other gradient."""
    run = tmp_path_factory.mktemp("initial") / "run"
    arguments = options("--condition=ef", "--steps=4", "--tokenizer-steps=1", model__type=request.param)
    succeed(command(clips, run, *arguments))
    return run


def test_ranks_and_passes_have_the_gradient_of_the_joined_batch(clips, trained, tmp_path):
    def gradient(name, ranks, **settings):
        arguments = options("--steps=1", f"--init={trained}", detail__time_share=0, **ONE_STEP, **settings)
        succeed(*on_ranks(ranks, train, clips, tmp_path / name, *arguments))
        found = {k: v for k, v in last_state(tmp_path / name).items() if k.endswith("/exp_avg")}
        norm = torch.nn.utils.get_total_norm(found.values()).item()
        assert logged(tmp_path / name, "grad_norm")[1] == pytest.approx(norm, rel=1e-4)
        return found

    expected = gradient("alone", 1)
    assert sum(bool(each.any()) for each in expected.values()) > 0.9 * len(expected)
    in_passes = {"train__accumulate": 3, "model__recompute_activations": True}
    for name, settings in {"ddp": in_passes, "fsdp": {"parallel": "fsdp"}}.items():
        torch.testing.assert_close(gradient(name, 2, **settings), expected, rtol=1e-3, atol=1e-5)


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
    for name in ("loss", "grad_norm"):
        assert logged(run, name, "detail")[1] == pytest.approx(logged(reference, name, "detail")[1], rel=1e-2)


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
    succeed(command(clips, alone := tmp_path / "alone", *SIX_STEPS))
    torch.testing.assert_close(
        last_state(alone, "tokenizer"), last_state(replicated, "tokenizer"), rtol=1e-2, atol=2e-4
    )
    # Rounding in the latents turns the Gaussian's weakest components, so the later stages get the same ones.
    run = shutil.copytree(replicated, tmp_path / "run")
    for later in ("model", "checkpoints/sketch", "checkpoints/generator", "checkpoints/detail"):
        shutil.rmtree(run / later)
    succeed(command(clips, run, *SIX_STEPS))
    assert_agree(run, replicated)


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
