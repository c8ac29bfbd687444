import numpy as np
import pytest
import torch
import transformers
from scipy import ndimage

from onetake.errors import ModelError
from onetake.evaluation import network_features
from onetake.evaluation.network_features import FeatureNetwork, NetworkFeatures
from onetake.evaluation.realism import compare, extract
from onetake.evaluation.results import Evaluation
from onetake.evaluation.summary import summarise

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


@pytest.fixture(scope="module")
def network(dinov2):
    return NetworkFeatures.load(dinov2, CPU, trained_against=False)


@pytest.fixture(scope="module")
def sets(phantoms, network):
    clips = phantoms[0]
    return clips[:32], extract(clips[:32], network), extract(clips[32:64], network)


def sentences(realism):
    return " ".join(summarise(Evaluation(seed=0, device="cpu", realism=realism)))


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("blur", ["texture"]),
        ("frozen", ["motion"]),
        ("shuffled", ["motion"]),
        ("collapsed", ["appearance", "texture", "motion"]),
    ],
)
def test_degraded_clips_score_worse(sets, network, name, kinds):
    clips, intact, real = sets
    found = compare({"generated": extract(DEGRADATIONS[name](clips), network), "real": intact}, real, 0)
    for kind in kinds:
        worse, good = found[kind]["generated"], found[kind]["real"]
        assert worse.kernel.low > good.kernel.high
        assert worse.frechet.value > good.frechet.value
        assert worse.coverage < good.coverage
    assert "clearly differ from real ones" in sentences(found)
    assert "vary too little" in sentences(found) or name not in ("frozen", "collapsed")


def test_real_clips_cannot_be_told_from_real_ones_but_few_prove_nothing(phantoms, sets):
    found = compare({"generated": extract(phantoms[0][:100], None)}, extract(phantoms[0][100:200], None), 0)
    assert all(each["generated"].kernel.low < 0 < each["generated"].kernel.high for each in found.values())
    assert all("real" in each for each in found.values())
    assert all(
        each["generated"].spread_interval.low < 1 < each["generated"].spread_interval.high
        for each in found.values()
    )
    assert "have not collapsed" in sentences(found)
    assert "differ" not in sentences(found)
    made, real = ({kind: rows[:6] for kind, rows in each.items()} for each in sets[1:])
    assert "could not be told" not in sentences(compare({"generated": made}, real, 0))


def test_features_do_not_depend_on_the_batch(phantoms, dinov2):
    clips = [*phantoms[0][:3], phantoms[0][3][:1], phantoms[0][4][:2, :40].repeat(3, axis=3)]
    together, alone = (extract(clips, NetworkFeatures.load(dinov2, CPU, False), size) for size in (5, 1))
    assert {kind: len(rows) for kind, rows in together.items()} == {
        "appearance": 5,
        "texture": 5,
        "motion": 4,
    }
    for kind, rows in together.items():
        np.testing.assert_allclose(rows, alone[kind], atol=0.02 if kind == "appearance" else 0)  # bf16


def test_appearance_is_the_mean_class_token(phantoms, dinov2):
    clip, network = phantoms[0][0], FeatureNetwork(dinov2, CPU)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    pixels = (torch.tensor(clip[[3, 9]]).movedim(-1, 1) / 255 - mean) / std
    expected = network.network(pixels.to(network.network.dtype)).pooler_output.float().mean(0)
    np.testing.assert_allclose(network([clip])[0], expected.detach(), atol=0.02)


def test_a_video_model_sees_the_order_of_frames(phantoms, tmp_path):
    predictor = {"pred_hidden_size": 24, "pred_num_attention_heads": 2, "pred_num_hidden_layers": 1}
    network = NetworkFeatures.load(saved(tmp_path, "VJEPA2", crop_size=16, **predictor), CPU, True)
    clip = np.random.default_rng(0).integers(0, 256, (16, 16, 16, 3), dtype=np.uint8)
    forward, backward = extract([clip, clip[::-1]], network)["video"]
    assert np.abs(forward - backward).max() > 0.02
    assert str(tmp_path.parent) not in network.networks["video"].description
    assert (list(network.networks), network.trainable_kinds) == (["video"], [])


def test_a_resnet_joins_a_network_that_was_trained_against(phantoms, dinov2, tmp_path, monkeypatch):
    monkeypatch.setattr(network_features, "INDEPENDENT_NETWORK", str(tmp_path))
    assert "could not be loaded" in NetworkFeatures.load(dinov2, CPU, trained_against=True).notes[0]
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    both = NetworkFeatures.load(dinov2, CPU, trained_against=True)
    assert {kind: rows.shape for kind, rows in both(phantoms[0][:3]).items()} == {
        "appearance": (3, 24),
        "independent": (3, 16),
    }
    assert both.trainable_kinds == ["appearance"]
    assert list(NetworkFeatures.load(dinov2, CPU, trained_against=False).networks) == ["appearance"]


def test_other_networks_are_refused(tmp_path):
    with pytest.raises(ModelError, match="not a plain vision transformer"):
        FeatureNetwork(saved(tmp_path, "Bert", vocab_size=8, intermediate_size=8), CPU)
