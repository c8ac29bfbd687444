import numpy as np
import pytest
import torch
import transformers
from scipy import ndimage

from onetake.errors import ModelError
from onetake.evaluation.intervals import proportion
from onetake.evaluation.real_clips import ClipSet
from onetake.evaluation.realism.comparison import Comparison
from onetake.evaluation.realism.network_features import FeatureNetwork
from onetake.evaluation.report.of_realism import limiting_network
from onetake.evaluation.report.verdict import after_evaluation, summarise
from onetake.evaluation.results import Evaluation
from onetake.evaluation.scoring import Measured

CPU = torch.device("cpu")
TINY = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}

DEGRADATIONS = {
    "blur": lambda clips: [ndimage.gaussian_filter(clip, (0, 1.5, 1.5, 0)) for clip in clips],
    "frozen": lambda clips: [clip[:1].repeat(len(clip), 0) for clip in clips],
    "shuffled": lambda clips: [np.random.default_rng(i).permutation(clip) for i, clip in enumerate(clips)],
    "collapsed": lambda clips: clips[:1] * len(clips),
}


def saved(folder, kind, **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**TINY, **settings)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("dinov2"), "Dinov2", image_size=64)


def clip_set(clips):
    return ClipSet(clips, [None] * len(clips), [])


@pytest.fixture(scope="module")
def judge(phantoms, dinov2):
    clips = phantoms[0]
    comparison = Comparison(clip_set(clips[40:80]), clip_set(clips[80:112]), FeatureNetwork(dinov2, CPU), 0)

    def judged(**sets):
        found = Evaluation(seed=0, device="cpu")
        return Measured(found, comparison.fill(found, {k: clip_set(x) for k, x in sets.items()}), []).scored()

    return judged


@pytest.mark.parametrize(
    ("name", "view", "kind"),
    [("blur", "frame", "texture"), ("shuffled", "motion", "motion"), ("collapsed", "frame", "appearance")],
)
def test_degraded_clips_are_told_from_real_ones(judge, phantoms, name, view, kind):
    found = judge(generated=DEGRADATIONS[name](phantoms[0][:40]))
    assert found.told[view]["generated"].low > 0.5
    assert found.realism[kind]["generated"].kernel.low > found.realism[kind]["real"].kernel.high
    assert summarise(found)[0].startswith("Generated clips ")
    if name != "blur":  # which also takes away some of what clips differ in
        assert ("vary too little" in " ".join(summarise(found))) == (name == "collapsed")


def test_real_clips_are_not_told_from_real_ones_and_few_prove_nothing(judge, phantoms):
    found = judge(generated=phantoms[0][:40])
    assert all(sets["generated"].low < 0.5 < sets["generated"].high for sets in found.told.values())
    assert all(x["generated"].kernel.low < 0 < x["generated"].kernel.high for x in found.realism.values())
    assert "is not settled" in summarise(judge(generated=phantoms[0][:8]))[0]


@pytest.mark.parametrize(("tokenizer_freezes", "limit"), [(True, "tokenizer"), (False, "generator")])
def test_the_network_that_limits_realism_is_named_and_decides_the_advice(
    judge, phantoms, tokenizer_freezes, limit
):
    frozen, others = DEGRADATIONS["frozen"], phantoms[0][120:152]
    found = judge(
        generated=frozen(phantoms[0][:32]), reconstructed=frozen(others) if tokenizer_freezes else others
    )
    assert f"The {limit} is the limit" in summarise(found)[0]
    assert ("will not help" in after_evaluation(found).advice) == tokenizer_freezes


@pytest.mark.parametrize(
    ("reconstructed", "generated", "limit"), [(0.88, 0.99, "generator"), (0.73, 0.76, "tokenizer")]
)
def test_an_accuracy_that_saturates_does_not_blame_the_tokenizer(reconstructed, generated, limit):
    told = {
        "reconstructed": proportion(100 * reconstructed, 100),
        "generated": proportion(100 * generated, 100),
    }
    assert limiting_network(Evaluation.model_construct(told={"frame": told})) == limit


def test_appearance_is_the_middle_frames_class_token_whatever_else_is_in_the_batch(phantoms, dinov2):
    clip, network = phantoms[0][0], FeatureNetwork(dinov2, CPU)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    pixels = (torch.tensor(clip[[6]]).movedim(-1, 1) / 255 - mean) / std
    expected = network.network(pixels.to(network.network.dtype)).pooler_output.float()[0]
    others = [phantoms[0][3][:1], phantoms[0][4][:2, :40].repeat(3, axis=3)]
    np.testing.assert_allclose(network([clip, *others])[0], expected.detach(), atol=0.02)


def test_a_video_model_sees_the_order_of_frames(tmp_path):
    predictor = {"pred_hidden_size": 24, "pred_num_attention_heads": 2, "pred_num_hidden_layers": 1}
    network = FeatureNetwork(saved(tmp_path, "VJEPA2", crop_size=16, **predictor), CPU)
    clip = np.random.default_rng(0).integers(0, 256, (16, 16, 16, 3), dtype=np.uint8)
    forward, backward = network([clip, clip[::-1]])
    assert np.abs(forward - backward).max() > 0.02
    assert str(tmp_path.parent) not in network.description


def test_a_resnet_gives_its_pooled_channels(phantoms, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    network = FeatureNetwork(str(tmp_path), CPU)
    assert (network(phantoms[0][:3]).shape, network.may_flatter) == ((3, 16), False)


def test_other_networks_are_refused(tmp_path):
    with pytest.raises(ModelError, match="not a plain vision transformer"):
        FeatureNetwork(saved(tmp_path, "Bert", vocab_size=8, intermediate_size=8), CPU)
