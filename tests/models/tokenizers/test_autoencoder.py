import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from onetake.models.tokenizers import autoencoder
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.models.tokenizers.detail import ANGLES, Critic, Detail, positions
from onetake.workflows.stages.detail import CRITIC_LOSS, Game
from onetake.workflows.stages.tokenizer import reconstruction_loss


def randomised(network):
    """The real start has zeros that would hide faults."""
    for weight in network.parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    return network


def tokenizer(space_factor=8, channels=1):
    torch.manual_seed(0)
    return randomised(FrameAutoencoder(channels, 4, space_factor, width=16, detail_width=8))


@given(
    st.sampled_from([4, 8, 16, 32, 64]),
    st.sampled_from([1, 3]),
    st.integers(1, 3),
    st.integers(1, 40),
    st.integers(1, 40),
)
def test_any_shape_comes_back(factor, channels, frames, height, width):
    network, video = tokenizer(factor, channels), torch.rand(1, channels, frames, height, width)
    latents = network.encode(video)
    assert latents.shape == (1, 4, frames, -(-height // factor), -(-width // factor))
    assert network.decode(latents, frames, (height, width), torch.randn_like(latents)).shape == video.shape


def test_a_frame_is_coded_as_its_still_is_and_chunks_change_nothing(monkeypatch):
    network, video = tokenizer(), torch.rand(2, 1, 5, 16, 24)
    latents = network.encode(video)
    torch.testing.assert_close(network.encode(video[:, :, 3:4]), latents[:, :, 3:4])
    noise = torch.randn_like(latents)
    whole = network.decode(latents, noise=noise)
    monkeypatch.setitem(autoencoder.PIXELS_AT_ONCE, "cpu", 1)
    torch.testing.assert_close(network.decode(latents, noise=noise), whole, atol=1e-4, rtol=0)


def test_detail_stays_where_the_picture_stays_and_is_renewed_where_it_moves():
    network = tokenizer()
    network.detail.log_rates.data[1] = -10  # nothing turns with time alone
    latents, noise = torch.randn(2, 1, 4, 1, 4, 4).expand(-1, -1, -1, 3, -1, -1)

    def detail(latents, noise=noise):
        return network.decode(latents, noise=noise) - network.decode(latents)

    still, there_and_back = detail(latents), detail(latents * torch.tensor([1, -9, 1])[:, None, None])
    torch.testing.assert_close(still[:, :, 2], still[:, :, 0], atol=1e-5, rtol=0)
    of_other_noise = (detail(latents, -noise.flip(1)) - still).std()
    assert (there_and_back[:, :, 2] - there_and_back[:, :, 0]).std() > 0.3 * of_other_noise > 0


def test_the_detail_network_changes_neither_digest():
    network = FrameAutoencoder(1, 4, 8, 16)
    before = [network.digest(with_decoder=each) for each in (False, True)]
    network.add_detail(8)
    assert [network.digest(with_decoder=each) for each in (False, True)] == before


def test_the_loss_of_an_even_error_and_of_padding():
    frames, valid = torch.zeros(1, 1, 4, 4), torch.ones(1, 1, 4, 4, dtype=torch.bool)
    assert [each.item() for each in reconstruction_loss(frames + 0.2, frames, valid)] == pytest.approx(
        [0.2, 0.3]
    )
    assert reconstruction_loss(frames + 0.2, frames, ~valid)[1].item() < 1e-3


def flat_against_speckled():
    return {
        "plain": torch.zeros(8, 1, 2, 16, 16),
        "reconstructed": torch.zeros(8, 1, 2, 16, 16),
        "real": torch.randint(100, 156, (8, 1, 2, 16, 16), dtype=torch.uint8),
        "times": torch.tensor([[0.0, 1]] * 8),
        "is_paired": torch.zeros(8, dtype=torch.bool),
        "angles": 6.28 * torch.rand(8, ANGLES, 8, 8),
        "places": positions(8, 8, "cpu").expand(8, -1, -1, -1),
    }


@pytest.mark.parametrize(("lost", "low", "high"), [(1, 0.03, 1), (0, 0, 0.015)])
def test_a_generated_clip_gets_only_as_much_detail_as_reconstructions_lose(lost, low, high):
    torch.manual_seed(0)
    game, batch = Game(Detail(1, 8, 2), Critic(1, 8, 2)), flat_against_speckled()
    batch["reconstructed"] = (1 - lost) * (batch["real"] / 127.5 - 1)
    optimizer = torch.optim.Adam(game.parameters(), 3e-3, (0.0, 0.99))
    for _ in range(100):
        optimizer.zero_grad()
        game(batch, False)["objective"].mean().backward()
        optimizer.step()
    made = game.detail(
        batch["plain"], torch.zeros(8, 2, 8, 8), *map(batch.get, ("times", "angles", "places"))
    )
    assert low < made.std() < high  # the real clips have 0.13


def test_one_backward_pass_sends_the_critic_and_the_detail_network_opposite_ways():
    torch.manual_seed(0)
    game, batch = Game(Detail(1, 8, 2), Critic(1, 8, 2)), flat_against_speckled()

    def loss_after_training(part):
        optimizer = torch.optim.Adam(part.parameters(), 1e-3)
        for _ in range(15):
            optimizer.zero_grad()
            game(batch, False)["objective"].mean().backward()
            optimizer.step()
        return game(batch, False)["loss"].mean().item()

    told = loss_after_training(game.critic)
    assert told < 0.6
    game.zero_grad()
    game(batch, False)["objective"].mean().backward()
    assert game.log_penalty.grad.item() == pytest.approx(told - CRITIC_LOSS)  # a winning critic is held back
    assert loss_after_training(game.detail) > told + 0.02
