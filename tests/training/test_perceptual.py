import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file

from onetake.errors import DataError, ModelError
from onetake.training.perceptual import PerceptualLoss

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4, "image_size": 8}


def save(folder, kind="Dinov2"):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**TINY, hidden_dropout_prob=0.5)
    network = getattr(transformers, f"{kind}Model")(config).eval()
    network.save_pretrained(folder)
    return network


@pytest.fixture(scope="module")
def loss(tmp_path_factory):
    save(folder := tmp_path_factory.mktemp("dinov2"))
    return PerceptualLoss(str(folder))


def videos(*shape):
    return torch.rand(2, *shape, generator=torch.Generator().manual_seed(1)) * 2 - 1


@pytest.mark.parametrize(("kind", "extra_tokens"), [("Dinov2", 1), ("Dinov2WithRegisters", 5), ("ViT", 1)])
def test_is_the_cosine_distance_of_patch_features(tmp_path, kind, extra_tokens):
    network, pair = save(tmp_path, kind), videos(2, 3, 1, 8, 8)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x, y = (
        torch.stack(network((v[:, :, 0] / 2 + 0.5 - mean) / std, output_hidden_states=True).hidden_states[1:])
        for v in pair
    )
    expected = (2 - 2 * F.cosine_similarity(x, y, dim=-1))[:, :, extra_tokens:].mean((0, 2))
    loss = PerceptualLoss(str(tmp_path))
    torch.testing.assert_close(loss(*pair), expected)
    assert loss(*videos(1, 3, 2, 5, 14)).item() > 0


def test_padding_changes_neither_value_nor_gradient(loss):
    prediction, target = videos(3, 3, 9, 10, 13)
    valid = torch.zeros(3, 1, 9, 10, 13, dtype=torch.bool)
    valid[0, :, :5, :7, 2:] = valid[1] = True

    def value_and_gradient(filler):
        x = prediction.masked_fill(~valid, filler).requires_grad_()
        value = loss(x, target.masked_fill(~valid, -filler), valid)
        return value, torch.autograd.grad(value.sum(), x)[0]

    value, gradient = value_and_gradient(0.7)
    torch.testing.assert_close(value_and_gradient(math.nan), (value, gradient), rtol=0, atol=0)
    assert not gradient.masked_select(~valid).any() and value[2] == 0
    used = [clip.abs().sum((0, 2, 3)).nonzero().flatten().tolist() for clip in gradient]
    assert used == [[0, 2, 4], [0, 4, 8], []]


def test_grey_counts_as_three_equal_channels(loss):
    pair = videos(2, 1, 2, 8, 8)
    torch.testing.assert_close(loss(*pair), loss(*pair.repeat(1, 1, 3, 1, 1, 1)))
    with pytest.raises(DataError, match="1 or 3 channels"):
        loss(*videos(1, 2, 1, 8, 8))


def test_stays_frozen_inside_a_model_in_training(loss):
    torch.nn.Sequential(loss).train()
    video = videos(1, 3, 2, 8, 8)[0]
    assert loss(video, video).item() == pytest.approx(0, abs=1e-9)
    assert not any(parameter.requires_grad for parameter in loss.parameters())


def test_unusable_networks_are_refused_with_the_cure(tmp_path):
    with pytest.raises(ModelError, match="without the perceptual loss"):
        PerceptualLoss(str(tmp_path))
    save(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["embeddings.cls_token"]
    save_file({key: value.clone() for key, value in weights.items()}, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match="lacks 1 of its weights"):
        PerceptualLoss(str(tmp_path))
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "resnet")
    with pytest.raises(ModelError, match="not a plain vision transformer"):
        PerceptualLoss(str(tmp_path / "resnet"))
