import json
import random
import shutil
import signal

import pytest
import torch

import onetake
from onetake.errors import ConfigError
from onetake.training.checkpoints import open_state, seconds_trained
from scripts.kill_and_resume import OPTIONS, STAGES, Child, broken, differences, unbroken
from tests.training.harness import (
    command,
    last_state,
    logged,
    model_weights,
    options,
    regress,
    saved_steps,
    succeed,
    train_until,
)


@pytest.fixture(scope="module")
def reference(clips, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    return run, unbroken(clips, run)


@pytest.fixture
def finished(reference, tmp_path):
    return shutil.copytree(reference[0], tmp_path / "run")


def stop(data, run, stage, operation, number, *arguments):
    return Child(train_until, data, run, stage, operation, number, 0, *arguments).wait()


def test_a_kill_in_every_stage_changes_nothing(clips, reference, tmp_path):
    stages = [
        stage for stage in STAGES.values() if stage not in ("masks", "segmenter")
    ]  # these have no masks
    kills = list(broken(clips, tmp_path / "run", stages, reference[1], random.Random(1)))
    assert differences(tmp_path / "run", reference[0]) == [], kills


def test_signals_save_first_and_change_nothing(clips, reference, tmp_path):
    run = tmp_path / "run"
    for stage, checkpoint, number, message in [
        ("decoding", "frames", signal.SIGTERM, "Stopped."),
        ("tokenizer", "step-00000003", signal.SIGINT, "saved the tokenizer at step 4."),
        (
            "tokenizer",
            "step-00000009",
            signal.SIGTERM,
            "saved the tokenizer at step 9.",
        ),  # after its last step
        ("generator", "step-00000006", signal.SIGTERM, "saved the generator at step 7."),
    ]:
        ended = stop(clips, run, stage, checkpoint, number, *OPTIONS)
        assert ended.status == 130, ended.output
        assert f"{message} Run the same command to continue." in ended.output
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"format_version": 1, "stage": "gen')
    succeed(command(clips, run, *OPTIONS))
    assert differences(run, reference[0]) == []


def test_validation_and_previews_do_not_disturb_training(clips, reference, tmp_path):
    settings = ["train.validations=9", "train.previews=0", "tokenizer.train.previews=0"]
    settings += ["detail.train.previews=0"]
    succeed(command(clips, tmp_path, *OPTIONS, *(f"--set={each}" for each in settings)))
    assert len(logged(tmp_path, "val_loss")) > len(logged(reference[0], "val_loss"))
    assert not (tmp_path / "previews").exists()
    assert differences(tmp_path, reference[0]) == ["metrics.jsonl"]


@pytest.mark.parametrize(
    "settings",
    [
        {"train__lora_rank": 2},
        {"train__freeze": "[blocks.0]"},
        {"model__type": "unet", "train__optimizer": "adamw"},
    ],
    ids=["lora", "frozen", "unet"],
)
def test_tuning_resumes_exactly_even_when_its_initial_model_is_gone(clips, finished, tmp_path, settings):
    arguments = options("--steps=4", "--checkpoint-every=1", f"--init={finished}", **settings)
    succeed(command(clips, tmp_path / "whole", *arguments))
    killed = stop(clips, tmp_path / "cut", "generator", "step-00000003", signal.SIGKILL, *arguments)
    assert killed.status == -signal.SIGKILL, killed.output
    shutil.rmtree(finished)
    succeed(command(clips, tmp_path / "cut", *arguments))
    assert differences(tmp_path / "cut", tmp_path / "whole") == []


def test_a_run_on_latents_keeps_the_tokenizer_of_its_initial_model(clips, tmp_path):
    settings = {"precision": "fp32", "train.previews": 0}
    keywords = {"preset": "tiny", "device": "cpu", "set": settings}
    initial = onetake.train(clips, tmp_path / "initial", steps=1, **keywords)
    (data := tmp_path / "latents").mkdir()
    for index in range(3):
        torch.save({"mu": torch.randn(3, 8, 4, 4)}, data / f"{index}.pt")
    (data / "metadata.csv").write_text("path,split\n0.pt,train\n1.pt,train\n2.pt,train\n")
    for steps in (1, 2):
        run = onetake.train(data, tmp_path / "run", steps=steps, init=str(initial), **keywords)
        assert onetake.load(run).tokenizer is not None


def test_a_larger_budget_extends_a_finished_run(clips, reference, finished):
    onetake.train(clips, finished, steps=12)
    assert saved_steps(finished)[-1] == 12
    before, after = logged(reference[0], "loss"), logged(finished, "loss")
    assert after.items() > before.items()
    added, rates = sorted(after.keys() - before.keys()), logged(finished, "lr_muon")
    assert max(before) < added[0] and added[-1] == 12
    assert rates[added[0]] > rates[max(before)]  # the schedule is stretched, so the rate rises again
    state = last_state(finished)
    assert {int(each) for key, each in state.items() if key.startswith("adamw/") and not each.ndim} == {12}
    model = model_weights(finished)
    averages = {key.removeprefix("average/"): each for key, each in state.items() if "average/" in key}
    assert averages and all(model[name].equal(each) for name, each in averages.items())
    assert saved_steps(finished, "tokenizer") == saved_steps(reference[0], "tokenizer")


def test_conflicting_settings_are_named(clips, finished):
    with pytest.raises(
        ConfigError, match=r"seed: 0 in the run, 5 now\s+tokenizer.train.steps: 9 in the run, 20"
    ):
        onetake.train(clips, finished, seed=5, tokenizer_steps=20)


def test_minutes_count_the_time_already_trained(clips, finished):
    path = finished / "checkpoints/detail/step-00000005/state.json"
    state = json.loads(path.read_text())
    state["position"]["seconds"] = 3600
    path.write_text(json.dumps(state))

    onetake.train(clips, finished, minutes=60, set={"detail.train.steps": None})
    assert saved_steps(finished, "detail")[-1] == 5
    onetake.train(clips, finished, set={"minutes": 70, "train.steps": 10, "detail.train.steps": 6})
    assert (saved_steps(finished)[-1], saved_steps(finished, "detail")[-1]) == (10, 6)
    assert seconds_trained(finished / "checkpoints") > 3600


def test_a_timed_run_stopped_in_its_tokenizer_ends_under_a_budget_in_steps(clips, tmp_path):
    timed = options("--minutes=60", "--checkpoint-every=1")
    assert stop(clips, tmp_path, "tokenizer", "step-00000001", signal.SIGTERM, *timed).status == 130
    succeed(command(clips, tmp_path, "--steps=3"))
    assert saved_steps(tmp_path, "tokenizer")[-1] == saved_steps(tmp_path)[-1] == 3


def test_the_last_few_checkpoints_and_the_best_are_kept_across_a_resume(tmp_path):
    regress(tmp_path, 4, held_out=[0, 5, 1, 3, 4], checkpoint_every=1, train={"validations": 4})
    assert saved_steps(tmp_path) == [2, 3, 4]
    regress(tmp_path, 8, held_out=[2, 2], checkpoint_every=1, keep_checkpoints=3, train={"validations": 4})
    assert saved_steps(tmp_path) == [2, 4, 6, 7, 8]  # 4 ended the first budget


@pytest.mark.parametrize(
    ("keep", "scores", "step"),
    [
        ("best", [9, 5, 1, 3, 4], 2),
        ("last", [9, 5, 1, 3, 4], 4),
        ("best", [{"val_score": each} for each in (9, 0.5, 0.1, 0.14, 0.18)], 3),  # within noise of the best
    ],
)
def test_the_published_weights_are_the_best_or_the_last(tmp_path, keep, scores, step):
    train = {"validations": 4, "keep": keep}
    learner = regress(tmp_path, 4, held_out=scores, checkpoint_every=1, train=train)
    with open_state(tmp_path / f"checkpoints/generator/step-{step:08}") as state:
        assert learner.published.block.weight.equal(state["average/block.weight"])


def test_each_optimizer_follows_its_own_schedule(tmp_path):
    halving = {
        "lr_type": "STEP",
        "warmup_type": "NO",
        "warmup_iters": 0,
        "decay_step": 2,
        "decay_factor": 0.5,
    }
    schedules = {"muon": halving, "adamw": {"lr_type": "FIXED", "warmup_type": "NO", "warmup_iters": 0}}
    regress(tmp_path, 5, train={"lr": 0.1, "schedules": schedules})
    assert list(logged(tmp_path, "lr_muon").values()) == pytest.approx([0.1, 0.1, 0.05, 0.05, 0.025])
    assert set(logged(tmp_path, "lr_adamw").values()) == {0.1}
