import re

import pytest
import torch

import onetake
from onetake.errors import ConfigError
from onetake.system.storage import read_lines

QUICK = {"preset": "tiny", "steps": 3, "device": "cpu"}


def changed(before, after):
    weights = before.state_dict()
    return {
        name
        for name, value in after.state_dict().items()
        if name not in weights or not torch.equal(value, weights[name])
    }


def test_a_new_column_and_category_are_added_and_frozen_weights_stay_bit_identical(
    clips, tiny_run, tmp_path, capsys
):
    table = tmp_path / "labels.csv"
    rows = (f"{i:02}.mp4,{20 + i},{'ABC'[i % 3]},{i * i}\n" for i in range(16))
    table.write_text("path,ef,view,age\n" + "".join(rows))
    settings = {"train.freeze": ["blocks.0", "cells_*"], "precision": "fp32"}
    run = onetake.train(
        clips,
        tmp_path / "run",
        init=tiny_run,
        labels=table,
        condition=["age", "view", "ef"],
        set=settings,
        **QUICK,
    )
    assert "Starting fresh: the label 'age', 1 new categories of 'view'." in capsys.readouterr().err

    before, after = onetake.load(tiny_run), onetake.load(run)
    moved = changed(before.generator, after.generator)
    assert not [name for name in moved if name.startswith(("blocks.0.", "cells_"))]
    assert {"blocks.1.space.weight", "modulation.weight"} <= moved
    assert {name.split(".")[0] for name in changed(before.tokenizer, after.tokenizer)} == {
        "decoder",
        "detail",
    }
    assert after.spec.latent_std == before.spec.latent_std
    assert after(conditions={"age": 50, "view": "C"}).frames.shape == (1, 9, 32, 32, 1)


def test_labels_follow_their_columns_to_new_places(clips, tiny_run, tmp_path):
    settings = {
        "train.lr": 1e-12,
        "detail.time_share": 0,
        "tokenizer.source": str(tiny_run),
        "precision": "fp32",
    }
    run = onetake.train(
        clips, tmp_path / "run", init=tiny_run, condition=["view", "ef"], set=settings, **QUICK
    )
    before, after = (
        onetake.load(each)(conditions={"ef": 70, "view": "B"}).frames for each in (tiny_run, run)
    )
    assert abs(before.astype(int) - after).max() <= 1


@pytest.mark.parametrize("backbone", ["convnet", "unet"])
def test_lora_changes_only_the_blocks_by_low_rank_and_is_merged(clips, tiny_run, tmp_path, backbone):
    base = tiny_run
    if backbone != "convnet":
        base = onetake.train(
            clips,
            tmp_path / "base",
            tokenizer=tiny_run,
            set={"model.type": backbone, "precision": "fp32"},
            **QUICK,
        )
    run = onetake.train(
        clips, tmp_path / "run", init=base, set={"train.lora_rank": 2, "precision": "fp32"}, **QUICK
    )
    before, after = (onetake.load(each).generator for each in (base, run))
    adapted = {name for name in changed(before, after) if not name.startswith(("condition.", "sketch."))}
    # The blocks' layers adapt. Inputs, outputs, norms and biases do not.
    wanted = {
        "convnet": {"blocks.0.space.weight", "blocks.1.from_still.weight"},
        "unet": {"mid_block.attentions.0.transformer_blocks.0.attn1.to_v.weight"},
    }
    assert wanted[backbone] <= adapted
    assert not [name for name in adapted if re.search(r"^(cells|conv)_|^step|norm\d?.weight|bias", name)]
    assert after.state_dict().keys() == before.state_dict().keys()
    for name in adapted:
        change = after.get_parameter(name) - before.get_parameter(name)
        assert torch.linalg.matrix_rank(change.flatten(1), atol=1e-6) <= 2


def test_tuning_leaves_the_encoder_and_so_keeps_the_cache_valid(clips, tiny_run, tmp_path, capsys):
    shared = {"cache": tmp_path / "cache", "precision": "fp32"}
    onetake.train(clips, tmp_path / "first", init=tiny_run, set=shared, **QUICK)
    assert "Encoded 16 of 16" in capsys.readouterr().err
    run = onetake.train(clips, tmp_path / "second", init=tiny_run, tokenizer_steps=3, set=shared, **QUICK)
    assert "All 16 clips are encoded already" in capsys.readouterr().err
    moved = changed(onetake.load_tokenizer(tiny_run), onetake.load_tokenizer(run))
    assert {name.split(".")[0] for name in moved} == {"decoder", "detail"}


def test_a_part_that_does_not_exist_lists_those_that_do(clips, tiny_run, tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'decoder'"):
        onetake.train_tokenizer(
            clips, tmp_path / "run", init=tiny_run, set={"tokenizer.train.freeze": ["decodr"]}, **QUICK
        )


def test_a_setting_that_the_tokenizer_overrules_is_named_and_does_not_block_resuming(
    clips, tiny_run, tmp_path, caplog
):
    for _ in range(2):
        onetake.train(clips, tmp_path / "run", init=tiny_run, set={"tokenizer.width": 64}, **QUICK)
    assert "makes tokenizer.width 16, not 64" in caplog.text


@pytest.mark.parametrize(
    ("options", "steps"), [({"preset": "tiny"}, 20), ({"set": {"tokenizer.train.steps": 2}}, 2)]
)
def test_the_budget_of_a_tokenizer_tuned_alone(clips, tiny_run, tmp_path, options, steps):
    run = onetake.train_tokenizer(clips, tmp_path / "run", init=tiny_run, device="cpu", **options)
    assert read_lines(run / "metrics.jsonl")[-1]["step"] == steps
