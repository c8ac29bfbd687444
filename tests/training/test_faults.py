import logging
import resource
import shutil
import signal

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

import onetake
from onetake.errors import DataError, ModelError, RunError
from onetake.run.folder.ownership import locked
from scripts.kill_and_resume import Child, differences, train
from tests.training.harness import (
    command,
    last_state,
    logged,
    options,
    regress,
    saved_steps,
    succeed,
    train_until,
)

FOUR_STEPS = options("--condition=ef", "--steps=4", "--tokenizer-steps=1", "--checkpoint-every=2")


@pytest.fixture(scope="module")
def reference(clips, tmp_path_factory):
    run = tmp_path_factory.mktemp("whole") / "run"
    succeed(command(clips, run, *FOUR_STEPS))
    return run


@pytest.fixture
def run(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "run")


@pytest.fixture
def warnings(caplog):
    with caplog.at_level(logging.WARNING, "onetake"):
        yield caplog


def assert_refused(ended, *words):
    assert ended.status == 1, ended.output
    assert "Traceback" not in ended.output
    for each in words:
        assert each in ended.output


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


DAMAGE = {
    "flipped bit": lambda folder: flip_last_bit(folder / "shard-0.safetensors"),
    "empty shard": lambda folder: (folder / "shard-0.safetensors").write_bytes(b""),
    "no shard": lambda folder: (folder / "shard-0.safetensors").unlink(),
    "torn state": lambda folder: (folder / "state.json").write_text('{"format_version": 1, "sha'),
    "other state": lambda folder: (folder / "state.json").write_text("[]"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, warnings, damage):
    regress(tmp_path, 6, checkpoint_every=2)
    state, history = last_state(tmp_path), (tmp_path / "metrics.jsonl").read_text()
    DAMAGE[damage](tmp_path / "checkpoints/generator/step-00000006")
    regress(tmp_path, 6, checkpoint_every=2)
    assert "step-00000006 is damaged. Going back to step-00000004" in warnings.text
    torch.testing.assert_close(last_state(tmp_path), state, rtol=0, atol=0)
    assert (tmp_path / "metrics.jsonl").read_text() == history


def test_a_whole_run_recovers_from_a_damaged_checkpoint(clips, run, reference):
    flip_last_bit(run / "checkpoints/generator/step-00000004/shard-0.safetensors")
    ended = command(clips, run, *FOUR_STEPS)
    succeed(ended)
    assert "Warning: The checkpoint" in ended.output
    assert differences(run, reference) == []


def test_checkpoints_that_cannot_be_used_are_never_overwritten(tmp_path):
    regress(tmp_path, 2)
    state = tmp_path / "checkpoints/generator/step-00000002/state.json"
    state.write_text('{"format_version": 99}')
    with pytest.raises(ModelError, match="Upgrade"):
        regress(tmp_path, 2)
    state.unlink()
    with pytest.raises(RunError, match=r"Every checkpoint .* is damaged"):
        regress(tmp_path, 2)


def train_within(limit, size, *arguments):
    if limit == resource.RLIMIT_AS:
        size += psutil.Process().memory_info().vms
    resource.setrlimit(limit, (size, size))
    train(*arguments)


@pytest.mark.parametrize(
    ("size", "steps", "words"),
    [
        (100_000, 6, "Cannot write a checkpoint"),
        (100_000, 4, "Cannot write the model"),
        (1000, 6, "is full"),
    ],
)
def test_a_full_disk_leaves_the_checkpoints_and_the_model_whole(clips, run, reference, size, steps, words):
    """The system's limit on a file's size fails a write midway, as a full disk does."""
    ended = Child(train_within, resource.RLIMIT_FSIZE, size, clips, run, f"--steps={steps}").wait()
    assert_refused(ended, words, "Free some")
    assert not list(run.rglob(".partial-*"))
    assert saved_steps(run) == saved_steps(reference)
    assert set(differences(run, reference)) <= {"metrics.jsonl"}
    onetake.train(clips, run, steps=6)
    assert list(logged(run, "loss")) == [2, 4, 6]


def test_a_network_that_outgrows_memory_names_the_settings(clips, tmp_path):
    """The plan lets this width pass, since the limit is on the process and not on the machine."""
    arguments = options("--steps=1", tokenizer__width=2**12)
    ended = Child(train_within, resource.RLIMIT_AS, 2**31, clips, tmp_path, *arguments).wait()
    assert_refused(ended, "out of memory", "tokenizer.width")


def test_a_step_that_outgrows_memory_names_the_tasks_settings(tmp_path):
    with pytest.raises(RunError, match=r"generator ran out of memory\. Lower it\."):
        regress(tmp_path, 2, lambda step, losses, network: torch.empty(2**55))


SPOILERS = {
    "loss": lambda losses, network: losses + torch.inf,
    "gradient": lambda losses, network: losses + (0 * network.block.bias[0]).sqrt(),
}


@pytest.mark.parametrize("what", SPOILERS)
def test_a_step_that_is_not_finite_changes_nothing(tmp_path, warnings, what):
    def spoil(step, losses, network):
        return SPOILERS[what](losses, network) if step == 5 else losses

    regress(tmp_path, 4)
    before = last_state(tmp_path)
    regress(tmp_path, 5, spoil)
    assert f"Skipped step 5 of the generator: its {what} is not finite" in warnings.text
    assert saved_steps(tmp_path) == [4, 5]
    torch.testing.assert_close(last_state(tmp_path), before, rtol=0, atol=0)
    regress(tmp_path, 6, spoil)
    assert list(logged(tmp_path, "loss")) == [1, 2, 3, 4, 6]


@pytest.mark.parametrize(("steps", "repeats"), [(30, 10), (8, 5)])
def test_repeats_stop_the_run_and_leave_the_good_checkpoints(tmp_path, steps, repeats):
    with pytest.raises(RunError, match=f"loss was not finite for {repeats} steps in a row"):
        regress(tmp_path, steps, lambda step, losses, _: losses / (step <= 3), checkpoint_every=1)
    assert saved_steps(tmp_path) == [2, 3]


def test_a_rate_far_too_high_stops_with_the_reason(clips, tmp_path):
    ended = command(clips, tmp_path, *options("--tokenizer-steps=1", train__lr=1e30, train__previews=20))
    assert_refused(ended, "lower learning rate")
    assert "NaN" not in (tmp_path / "metrics.jsonl").read_text()
    for path in tmp_path.rglob("*.safetensors"):
        assert all(tensor.isfinite().all() for tensor in load_file(path).values()), path


def test_a_second_process_is_refused_and_a_dead_one_is_no_obstacle(clips, run):
    with locked(run):
        assert_refused(command(clips, run, "--steps=6"), "Another process is training")
    assert saved_steps(run)[-1] == 4
    holder = Child(train_until, clips, run, "generator", "", signal.SIGKILL, 0, "--steps=6").wait()
    assert holder.status == -signal.SIGKILL
    onetake.train(clips, run, steps=6)
    assert saved_steps(run)[-1] == 6


def test_changed_data_is_named(clips, run, tmp_path, warnings):
    data = shutil.copytree(clips, tmp_path / "clips")
    (data / "00.mp4").rename(data / "16.mp4")
    (data / "04.mp4").replace(data / "01.mp4")
    table = (data / "labels.csv").read_text().replace("00.mp4", "16.mp4").replace("05.mp4,37.5", "05.mp4,40")
    (data / "labels.csv").write_text(table)
    onetake.train(data, run, steps=5)
    for change in ("1 added (16.mp4)", "2 removed (00.mp4, 04.mp4)", "1 changed (01.mp4)", "split (05.mp4)"):
        assert change in warnings.text


def test_other_data_altogether_is_refused(clips, run, tmp_path):
    data = shutil.copytree(clips, tmp_path / "clips")
    for path in data.glob("*.mp4"):
        path.write_bytes(path.read_bytes() + b"\0\0\0\x08free")
    with pytest.raises(DataError, match="None of these clips"):
        onetake.train(data, run)


def test_a_changed_tokenizer_is_named(clips, run, warnings):
    def change(part):
        path = next(run.glob("tokenizer/*.safetensors"))
        weights = {name: each.clone() for name, each in load_file(path).items()}
        weights[next(name for name in weights if name.startswith(part))] += 0.1
        save_file(weights, path)

    change("decoder")
    onetake.train(clips, run)
    assert "The decoder of the tokenizer" in warnings.text
    change("encoder")
    with pytest.raises(RunError, match=r"tokenizer .* changed since this run began"):
        onetake.train(clips, run)


@pytest.mark.parametrize("steps", [1000, 1_000_000])
def test_early_memorising_is_caught_and_ends_the_stage_whatever_the_budget(tmp_path, steps):
    held_out, train = [5.0, 3.0, 2.0, 1.0, *[9.0] * 20], {"keep": "best", "validations": 1}
    learner = regress(tmp_path, steps, held_out=held_out, train=train, stops_early=True)
    errors = logged(tmp_path, "val_loss")
    best, last = saved_steps(tmp_path)
    assert errors[best] == 1
    assert best < 200 < last < 800
    assert not torch.equal(learner.published.block.weight, learner.ema_network().block.weight)
    again = regress(tmp_path, 2 * steps, train=train, stops_early=True)
    assert saved_steps(tmp_path) == [best, last]
    assert torch.equal(again.published.block.weight, learner.published.block.weight)
