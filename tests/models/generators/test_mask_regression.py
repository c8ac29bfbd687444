"""An untrained convnet with a fitted guess, on latents that are a known function of their masks."""

import pytest
import torch
import torch.nn.functional as F

from onetake.config.schema import FlowSettings, ModelSettings
from onetake.flows.objectives import MeanFlow
from onetake.flows.samplers import integrate
from onetake.models.generators import InputShape, build_generator

FRAMES, SHARES, NOISE = 6, 4, 0.1


def pairs(count, cells):
    """Masks with their flags, the latents that they imply, and those with noise. A neighbour counts too."""
    shares = torch.rand(count, SHARES, FRAMES, *cells)
    implied = 2 + torch.stack([3 * shares[:, 0], shares[:, 1] - F.pad(shares[:, 2], (1, -1))], dim=1)
    return (
        F.pad(shares, (0, 0, 0, 0, 0, 0, 0, 1), value=1),
        implied,
        implied + NOISE * torch.randn_like(implied),
    )


def fitted(cells):
    torch.manual_seed(0)
    network = build_generator(ModelSettings(width=32, depth=1), FlowSettings(), InputShape(2, 3, []))
    network.add_gaussian((FRAMES, 2, 3))
    network.add_mask_input(SHARES + 1)
    network.gaussian.fit(pairs(500, (2, 3))[2])
    network.mask_regression.fit(network.gaussian, *pairs(500, cells)[::2])
    return network.requires_grad_(False)


def drawn(network, noise, mask, observed=None):
    conditions = {"labels": torch.zeros(len(noise), 0), "mask": mask}
    conditions |= {} if observed is None else {"observed": observed}
    field = MeanFlow(FlowSettings()).field(network, conditions)
    return network.prior(noise, observed, None, mask=mask).unwhiten(integrate(field, noise, 1, "jump"))


@pytest.mark.parametrize("cells", [(2, 3), (4, 4)], ids=["the Gaussian's size", "another size"])
def test_a_clip_strays_from_its_masks_only_as_far_as_real_ones_do(cells):
    network, (masks, implied, _) = fitted(cells), pairs(300, cells)
    assert (network.mask_regression(masks).latents - implied).std() < NOISE / 4
    assert 0.5 < (drawn(network, torch.randn_like(implied), masks) - implied).std() / NOISE < 2


def test_a_row_without_masks_is_drawn_as_by_a_model_that_takes_none():
    network, (masks, implied, _) = fitted((2, 3)), pairs(4, (2, 3))
    noise = torch.randn_like(implied)
    torch.testing.assert_close(
        drawn(network, noise, 0 * masks), drawn(network, noise, None), atol=1e-3, rtol=0
    )


def test_outlined_frames_are_followed_and_an_observed_frame_outweighs_its_mask():
    network, (masks, implied, _) = fitted((2, 3)), pairs(300, (2, 3))
    masks[:, :, [1, 2, 3, 5]] = 0
    errors = (drawn(network, torch.randn_like(implied), masks) - implied).square().mean((0, 1, 3, 4)).sqrt()
    assert errors[[0, 4]].max() < 0.8 * errors[[1, 2, 3, 5]].min()
    observed = torch.stack([network.layout.pack(FRAMES, [0], row[:, :1] + 5) for row in implied])
    centre = drawn(network, torch.zeros_like(implied), masks, observed)
    torch.testing.assert_close(centre[:, :, 0], implied[:, :, 0] + 5, atol=1e-3, rtol=0)
