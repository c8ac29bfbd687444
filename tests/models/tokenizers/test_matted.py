import json

import pytest
import torch

import onetake
from onetake.errors import ModelError
from onetake.models.tokenizers.kinds import VAES
from onetake.models.tokenizers.matted import STRONGEST_GRAIN, composed, split
from onetake.pipeline.folder import save_network


def pattern(seed, *shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed)) - 0.5


def squares(scene):
    """(12, 3, 1, 32, 32): a white square at twelve places."""
    clips = scene[None, :, None].repeat(12, 1, 1, 1, 1)
    for index, clip in enumerate(clips):
        clip[..., 2 * index : 2 * index + 9, 5:14] = 1
    return clips


def fitted(scene, kind="matted"):
    torch.manual_seed(0)
    tokenizer = VAES[kind](3, 6, 4, 8, width=16, depth=1, fine_depth=1)
    if kind == "matted":
        tokenizer.set_scene(scene)
    tokenizer.fit_linear_code([squares(scene)])
    return tokenizer


def test_the_split_is_exact():
    video, scene = 2 * pattern(0, 2, 3, 5, 16, 24), pattern(1, 3, 1, 16, 24)
    torch.testing.assert_close(composed(split(video, scene), scene), video)


def test_the_front_lacks_the_detail_that_it_hides():
    scene = pattern(0, 3, 1, 32, 32)
    white = torch.ones(1, 3, 1, 32, 32)
    assert split(white, scene)[:, :3].std() < 0.2 * (white - scene).std()
    assert not split(scene[None], scene).any()


def test_a_few_channels_keep_the_scenes_detail():
    scene = pattern(0, 3, 32, 32)
    errors = []
    for tokenizer in (fitted(scene), fitted(scene, "speckled")):
        result = tokenizer.decode(tokenizer.encode(squares(scene)))
        errors.append((result - squares(scene)).square().mean())
    assert errors[0] < errors[1] / 5


def test_tiles_and_crops_meet_their_own_part_of_the_scene():
    scene = pattern(0, 3, 32, 96)
    tokenizer, bare = fitted(scene), scene[None, :, None]
    tokenizer.tile_side = 32
    assert (tokenizer.decode(tokenizer.encode(bare)) - bare).abs().max() < 0.05
    crop = bare[..., :16, :16]
    assert (tokenizer(crop, torch.zeros(1, 6, 1, 2, 2), crop).video - crop).abs().max() < 0.05


def test_the_grain_stays_faint():
    tokenizer = fitted(pattern(0, 3, 32, 32))
    tokenizer.decoder.speckle.strength.bias.data.fill_(100)
    latents = torch.zeros(1, 6, 3, 8, 8)
    grain = tokenizer.render(latents, torch.randn_like(latents)) - tokenizer.render(latents)
    assert STRONGEST_GRAIN / 2 < grain.std() < 2 * STRONGEST_GRAIN


def test_the_scene_is_stored_and_a_damaged_size_is_named(tmp_path):
    scene = pattern(0, 3, 32, 48)
    save_network(fitted(scene), tmp_path)
    assert torch.equal(onetake.load_tokenizer(tmp_path).scene, scene)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"size": [10**6, 10**6]}))
    with pytest.raises(ModelError, match="damaged"):
        onetake.load_tokenizer(tmp_path)
