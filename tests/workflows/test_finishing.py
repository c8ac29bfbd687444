import json
import shutil

import numpy as np
import pytest
import torch
import yaml

import onetake
from onetake.errors import RunError
from onetake.flows.objectives import MeanFlow
from tests.training.harness import last_state, logged, saved_steps
from tests.training.test_perceptual import save

QUICK = {"preset": "tiny", "steps": 4, "tokenizer_steps": 1, "device": "cpu"}


def train(clips, run, **settings):
    settings = {name.replace("__", "."): value for name, value in settings.items()}
    return onetake.train(clips, run, set=settings, **QUICK)


def test_the_model_is_the_finished_generator_on_the_same_tokenizer(tiny_run):
    pipe, tokenizer = onetake.load(tiny_run), onetake.load_tokenizer(tiny_run / "tokenizer")
    before, after = last_state(tiny_run), last_state(tiny_run, "finishing")
    for name, weight in pipe.generator.named_parameters():
        assert weight.equal(after[f"average/generator.{name}"])
    assert not pipe.generator.frame_out.weight.equal(before["average/frame_out.weight"])
    latents = torch.randn(1, 8, 3, 4, 4)
    assert pipe.tokenizer.decode(latents).equal(tokenizer.decode(latents))
    assert "The finishing stage trained for 2 steps." in (tiny_run / "report.html").read_text()


def test_it_starts_again_when_the_generator_has_trained_on(clips, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    onetake.train(clips, run)
    assert logged(run, "loss", "finishing") == logged(tiny_run, "loss", "finishing")
    onetake.train(clips, run, steps=22)
    assert logged(run, "val_loss", "finishing")[0] == logged(run, "val_loss")[22]


@pytest.mark.parametrize(
    "settings",
    [
        {"finishing__time_share": 0},
        {"flow__type": "linear"},
        {"train__freeze": ["step"]},
        {"observe__share": 1},
    ],
    ids=str,
)
def test_it_is_off_when_asked_and_where_it_does_not_apply(clips, tmp_path, capsys, settings):
    run = train(clips, tmp_path, **settings)
    assert "Finishing  off" in capsys.readouterr().err
    assert saved_steps(run, "finishing") == []
    assert onetake.load(run).generator.frame_out.weight.equal(last_state(run)["average/frame_out.weight"])


def test_it_distils_first_and_its_last_update_always_matches(clips, tmp_path):
    run = train(clips, tmp_path, finishing__train__steps=5, finishing__distil_share=0.9, log_every=1)
    assert list(logged(run, "distilled", "finishing")) == [1, 2, 3, 4]
    assert list(logged(run, "loss", "finishing")) == [5]


@pytest.mark.parametrize(
    ("settings", "instant_share", "time_mean"),
    [
        ({}, 0.9, 0.8),
        ({"finishing__distil_share": 0}, 0.5, 0.8),
        ({"finishing__time_share": 0}, 0.5, 0.8),
        ({"flow__instant_share": 0.6, "flow__time_mean": 0}, 0.6, 0),
    ],
    ids=str,
)
def test_the_generator_leaves_the_jumps_to_finishing_only_if_that_distils(
    clips, tmp_path, settings, instant_share, time_mean
):
    spec = onetake.load(train(clips, tmp_path, **{"finishing__distil_share": 0.5} | settings)).spec
    assert (spec.flow.instant_share, spec.flow.time_mean) == (instant_share, time_mean)


def test_rare_jumps_share_every_fifth_update_and_keep_their_share(clips, tmp_path, monkeypatch):
    jumps, draw = [], MeanFlow.draw

    def counted(flow, noise, *given):
        draws = draw(flow, noise, *given)
        jumps.append(len(draws.jumping) / len(noise))
        return draws

    monkeypatch.setattr(MeanFlow, "draw", counted)
    train(clips, tmp_path, finishing__distil_share=0.5, train__steps=30, train__batch_size=16)
    assert list(np.flatnonzero(jumps[:30])) == [4, 9, 14, 19, 24, 29]
    assert np.mean(jumps[:30]) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(("first", "second"), [(0, 0.5), (0.5, 0)])
def test_a_distilled_backbone_is_gated_and_fine_tuning_keeps_it_as_it_was(clips, tmp_path, first, second):
    run = train(clips, tmp_path / "run", finishing__distil_share=first)
    tuned = onetake.train(
        clips, tmp_path / "tuned", init=run, steps=1, preset="tiny", set={"finishing.distil_share": second}
    )
    assert [onetake.load(each).generator.gate is not None for each in (run, tuned)] == [bool(first)] * 2
    flows = [onetake.load(each).spec.flow for each in (run, tuned)]
    wanted = ("preconditioned", 0) if first else ("clean", 1)
    assert [(flow.output, flow.weight_power) for flow in flows] == [wanted] * 2


def test_a_weaker_guide_changes_what_is_distilled_and_stays_out_of_the_model(clips, tmp_path):
    settings = {"finishing__distil_share": 0.5, "finishing__train__steps": 2, "train__steps": 9}
    settings["observe__share"] = 0  # such rows are not guided
    plain, guided = (
        train(clips, tmp_path / str(w), finishing__autoguidance=w, model__width=64, log_every=1, **settings)
        for w in (1, 3)
    )
    assert (saved_steps(plain, "guide"), saved_steps(guided, "guide")) == ([], [2])
    generator, guide = (last_state(guided, stage)["weights/length"] for stage in ("generator", "guide"))
    assert (len(generator), len(guide)) == (64, 32)
    assert logged(plain, "loss") == logged(guided, "loss")
    assert logged(plain, "distilled", "finishing") != logged(guided, "distilled", "finishing")
    first, second = (onetake.load(run).generator.state_dict() for run in (plain, guided))
    assert first.keys() == second.keys()


def test_whole_jumps_add_to_what_distilling_learns_from(clips, tmp_path):
    settings = {"finishing__distil_share": 0.5, "finishing__train__steps": 2, "log_every": 1}
    runs = [train(clips, tmp_path / str(n), finishing__whole_jumps=n, **settings) for n in (0, 2)]
    usual, objective = (
        [logged(run, name, "finishing")[1] for run in runs] for name in ("distilled", "objective")
    )
    assert usual[0] == usual[1]
    assert objective[0] < objective[1]


def test_the_view_of_shifts_counts_in_proportion_to_its_weight(clips, tmp_path):
    def first_objective(weight):
        run = train(clips, tmp_path / str(weight), finishing__shift_weight=weight, **settings)
        return logged(run, "objective", "finishing")[1]

    settings = {"finishing__train__steps": 1, "log_every": 1}
    off, once, thrice = map(first_objective, (0, 1, 3))
    assert abs(once - off) > 0.01
    assert thrice - off == pytest.approx(3 * (once - off), rel=0.01)


def test_an_anchor_over_larger_squares_sees_less_of_the_same_change(clips, tmp_path):
    def first_anchor(cells):
        settings = {"finishing__distil_share": 0.5, "finishing__train__steps": 2, "log_every": 1}
        run = train(clips, tmp_path / str(cells), finishing__anchor_cells=cells, **settings)
        return logged(run, "anchor", "finishing")[2]

    assert 0 < first_anchor(4) < first_anchor(1)


def test_without_its_network_it_says_so_and_uses_the_weight_free_views(clips, tmp_path, caplog):
    (tmp_path / "empty").mkdir()
    run = train(clips, tmp_path / "run", finishing__network=str(tmp_path / "empty"))
    assert "weight-free views alone" in caplog.text
    assert json.loads((run / "record.json").read_text())["finishing_network"] is None
    plain = train(clips, tmp_path / "plain")
    torch.testing.assert_close(last_state(run, "finishing"), last_state(plain, "finishing"), rtol=0, atol=0)


def test_a_network_joins_the_views_is_needed_to_go_on_and_is_named_in_the_evaluation(clips, tmp_path):
    save(network := tmp_path / "network")
    run, plain = (
        train(clips, tmp_path / "run", finishing__network=str(network)),
        train(clips, tmp_path / "plain"),
    )
    assert logged(run, "objective", "finishing") != logged(plain, "objective", "finishing")
    assert any("flatters" in note for note in onetake.evaluate(run, count=4, features=network).notes)
    shutil.rmtree(network)
    network.mkdir()
    with pytest.raises(RunError, match="needs it to go on"):
        onetake.train(clips, run, set={"finishing.train.steps": 3})


def test_too_few_clips_to_guard_against_copies_are_named(clips, tmp_path, caplog):
    train(clips, tmp_path)
    assert "that takes 20 held-out ones, and there are 4" in caplog.text


def test_a_setting_of_the_transformer_alone_chooses_it(clips, tmp_path):
    run = train(clips, tmp_path, model__patch=1)
    assert yaml.safe_load((run / "config.yaml").read_text())["model"]["type"] == "transformer"


@pytest.mark.parametrize(("frames", "shown"), [(9, [3]), (9, [0, 4, 8]), (20, [1, 2, 12, 19])])
def test_observed_frames_come_back_as_they_were_given(tiny_run, frames, shown):
    pictures = np.random.default_rng(0).integers(256, size=(frames, 32, 32, 1), dtype=np.uint8)
    made = onetake.load(tiny_run)(frames=frames, observed={index: pictures[index] for index in shown}).frames
    assert np.array_equal(made[0, shown], pictures[shown])


def test_detail_that_the_tokenizer_loses_is_carried_between_observed_frames(tiny_run):
    pipe, detail = onetake.load(tiny_run), np.random.default_rng(0).choice([90, 170], (32, 32, 1))
    between = pipe(observed=dict.fromkeys((0, 4, 8), detail.astype(np.uint8))).frames[0, [2, 6]]
    assert np.corrcoef(between.ravel(), np.tile(detail.ravel(), 2))[0, 1] > 0.9
