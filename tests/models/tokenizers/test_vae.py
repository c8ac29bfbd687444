import numpy as np
import pytest
import torch
from einops import rearrange

from onetake.errors import DataError
from onetake.models.tokenizers.kinds import VAES
from onetake.models.tokenizers.speckle import band_mismatch
from onetake.models.tokenizers.vae import haar_matrix
from onetake.workflows.stages.tokenizer import reconstruction_terms

SHAPES = [(1, 1, 4), (3, 4, 8), (1, 8, 16)]  # channels, time factor, space factor
KINDS = [(*shape, name) for name in VAES for shape in SHAPES]


def vae(channels=1, time_factor=4, space_factor=8, name="haar", random=True):
    torch.manual_seed(0)
    built = VAES[name](channels, 6, time_factor, space_factor, width=16, depth=2, fine_depth=1)
    for weight in built.parameters() if random else ():
        weight.data += 0.03 * torch.randn_like(weight)
    return built


def video(channels, frames, height=32, width=48):
    return torch.rand(2, channels, frames, height, width, generator=torch.Generator().manual_seed(1)) * 2 - 1


@pytest.mark.parametrize("kind", KINDS)
def test_each_length_from_1_to_18_and_any_size_round_trips(kind):
    tokenizer = vae(*kind)
    for frames in range(1, 19):
        clip = video(kind[0], frames, 19, 35)
        latents = tokenizer.encode(clip)
        assert latents.shape[2] == 1 + np.ceil((frames - 1) / kind[1])
        assert tokenizer.decode(latents, frames=frames, size=(19, 35)).shape == clip.shape


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("starts", "frames"), [([0, 5, 9], 9), ([7, 0], 11), ([3], 1)])
def test_windows_encoded_together_are_those_encoded_alone(kind, starts, frames):
    tokenizer, clip = vae(*kind), video(kind[0], 18, 19, 35)[:1]
    stills, windows = tokenizer.encode_windows(clip[0], starts, frames)
    alone = torch.cat([tokenizer.encode(frame) for frame in clip.split(1, dim=2)], dim=2)[0]
    torch.testing.assert_close(stills, alone, rtol=1e-4, atol=1e-4)
    each = torch.cat([tokenizer.encode(clip[:, :, start : start + frames]) for start in starts])
    torch.testing.assert_close(windows, each, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_later_frames_never_change_earlier_latents_nor_later_latents_earlier_frames(kind):
    tokenizer, clip = vae(*kind), video(kind[0], 17)
    other = torch.cat([clip[:, :, :9], -clip[:, :, 9:]], dim=2)
    first, second = tokenizer.encode(clip), tokenizer.encode(other)
    earlier = 1 + 8 // kind[1]
    assert torch.equal(first[:, :, :earlier], second[:, :, :earlier])
    assert not torch.allclose(first[:, :, earlier], second[:, :, earlier])
    assert torch.equal(tokenizer.decode(first)[:, :, :9], tokenizer.decode(second)[:, :, :9])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("limit", [{"cells_per_chunk": 1}, {"tile_side": 32}])
def test_chunks_and_tiles_equal_the_whole(kind, limit):
    whole, pieces, clip = vae(*kind), vae(*kind), video(kind[0], 19, 48, 144)
    whole.cells_per_chunk = 10**9
    vars(pieces).update(limit)
    latents = whole.encode(clip)
    torch.testing.assert_close(pieces.encode(clip), latents, atol=1e-4, rtol=0)
    torch.testing.assert_close(pieces.decode(latents), whole.decode(latents), atol=1e-4, rtol=0)
    noise = torch.randn_like(latents)
    speckled = (each.decode(latents, noise=noise) for each in (pieces, whole))
    torch.testing.assert_close(*speckled, atol=1e-4, rtol=0)


def test_the_start_is_block_pca():
    tokenizer, clip = vae(time_factor=1, space_factor=4, random=False), video(1, 5).cumsum(-1) / 20
    tokenizer.fit_linear_code([clip])
    blocks = rearrange(clip, "b 1 t (h p) (w q) -> (b t h w) (p q)", p=4, q=4).numpy()
    left_over = np.linalg.svd(blocks - blocks.mean(0), compute_uv=False)[6:]
    error = (tokenizer.decode(tokenizer.encode(clip)) - clip).square().sum()
    assert error == pytest.approx(np.square(left_over).sum(), rel=1e-3)


def test_the_lapped_code_loses_nothing_when_it_keeps_every_number():
    tokenizer, clip = VAES["lapped"](1, 16, 1, 4, width=16, depth=1, fine_depth=1), video(1, 3)
    tokenizer.fit_linear_code([clip])
    torch.testing.assert_close(tokenizer.decode(tokenizer.encode(clip)), clip, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "lowest", "highest"), [("haar", 3, np.inf), ("lapped", 0, 1.3)])
def test_errors_in_the_latents_show_a_grid_unless_the_blocks_overlap(name, lowest, highest):
    tokenizer = vae(time_factor=1, name=name, random=False)
    clip = 3 * torch.nn.functional.avg_pool3d(video(1, 20, 72, 72), (1, 9, 9), stride=1)
    tokenizer.fit_linear_code([clip])
    latents = tokenizer.encode(clip)
    steps = tokenizer.decode(latents * torch.randn_like(latents)).diff(dim=4).abs().mean((0, 1, 2, 3))
    assert lowest < steps[7::8].mean() / steps[6:-1:8].mean() < highest


@pytest.mark.parametrize("name", ["lapped", "speckled"])
def test_speckle_learns_where_the_clips_have_grain_and_how_much(name):
    tokenizer = vae(time_factor=1, name=name)
    clean = torch.tensor([-0.5, 0.5]).repeat_interleave(16).expand(4, 1, 4, 32, 32)
    optimizer = torch.optim.Adam(tokenizer.decoder.speckle.parameters(), 0.2)
    for _ in range(150):
        grainy = clean + 0.06 * torch.randn_like(clean) * (clean > 0)
        speckle = tokenizer(clean, torch.randn(4, 6, 4, 4, 4)).speckle
        optimizer.zero_grad()
        band_mismatch(clean + speckle, grainy, torch.ones_like(clean)).mean().backward()
        optimizer.step()
    assert speckle[..., 20:].diff(dim=2).std().item() == pytest.approx(0.06 * 2**0.5, rel=0.2)
    assert speckle[..., :12].diff(dim=2).std() < 0.02


@pytest.mark.parametrize("streak", [(1, 1, 4), (1, 4, 1)])
def test_fitted_speckle_has_the_direction_of_the_clips_own(streak):
    def across_over_down(frames):
        return (frames.diff(dim=4).std() / frames.diff(dim=3).std()).item()

    tokenizer = vae(name="speckled", random=False)
    layout = 20 * torch.nn.functional.avg_pool3d(torch.randn(4, 1, 1, 88, 88), (1, 25, 25), stride=1)
    grain = torch.nn.functional.avg_pool3d(torch.randn(4, 1, 9, 67, 67), streak, stride=1)[..., :64, :64]
    clips = layout + 0.05 * grain
    tokenizer.fit_linear_code(clips.split(1))
    latents = tokenizer.encode(clips)
    drawn = tokenizer.decode(latents, noise=torch.randn_like(latents)) - tokenizer.decode(latents)
    assert across_over_down(drawn.diff(dim=2)) == pytest.approx(across_over_down(grain), rel=0.15)


def test_a_few_strong_dots_do_not_pass_for_even_grain():
    torch.manual_seed(0)
    real, even, dots = 0.02 * torch.randn(3, 1, 1, 8, 32, 32)
    dots[..., torch.arange(32) % 8 != 4] = 0
    dots[..., torch.arange(32) % 8 != 4, :] = 0
    valid = torch.ones_like(real)
    best = min(band_mismatch(gain * dots, real, valid) for gain in 2 ** torch.arange(0, 9, 0.25))
    assert best > 150 * band_mismatch(even, real, valid)  # arithmetic means give under half of this


def test_the_haar_matrix_is_orthonormal_and_starts_with_the_mean():
    matrix = haar_matrix(8)
    torch.testing.assert_close(matrix @ matrix.T, torch.eye(8))
    torch.testing.assert_close(matrix[0], torch.full((8,), 8**-0.5))


def test_only_the_encoder_decides_the_cache_key():
    tokenizer = vae()
    before = tokenizer.digest(with_decoder=False)
    tokenizer.decoder.out.bias.data += 1
    assert tokenizer.digest(with_decoder=False) == before
    tokenizer.encoder.out.bias.data += 1
    assert tokenizer.digest(with_decoder=False) != before


def test_losses_leave_padded_pixels_out():
    result = torch.tensor([[0.1, 9], [0.4, 9], [9, 9]]).view(1, 1, 3, 1, 2)
    terms = reconstruction_terms(result, torch.zeros_like(result), result < 9)
    assert {name: term.item() for name, term in terms.items()} == pytest.approx({"l1": 0.25, "flicker": 0.3})


def test_the_wrong_layout_is_named():
    with pytest.raises(DataError, match=r"\(B, 1, T, H, W\)"):
        vae().encode(torch.zeros(5, 32, 32, 1))


def test_a_grainy_first_frame_does_not_make_up_for_smooth_later_ones():
    grain = 0.2 * torch.randn(1, 1, 9, 32, 32, generator=torch.Generator().manual_seed(0))
    gains = torch.tensor([4.0] + [4 ** (-1 / 8)] * 8)[:, None, None]  # their geometric mean is 1
    uneven, even = (band_mismatch(each * grain, grain, torch.ones_like(grain)) for each in (gains, 1.3))
    assert uneven > 2 * even
