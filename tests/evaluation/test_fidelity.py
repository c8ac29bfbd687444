import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from onetake.evaluation.realism.fidelity import psnr, ssim


def noisy_pair(*shape):
    generator = torch.Generator().manual_seed(0)
    target = torch.rand(shape, generator=generator) * 1.5 - 0.5
    return (target + 0.3 * torch.randn(shape, generator=generator)).clamp(-1, 1), target


def test_psnr_of_known_errors():
    target = torch.zeros(3, 3, 2, 4, 4)
    errors = torch.tensor([0.2, 0.02, 0]).view(3, 1, 1, 1, 1)
    assert psnr(target + errors, target).tolist() == pytest.approx([20, 40, 100])


def test_ssim_agrees_with_scipy():
    prediction, target = noisy_pair(2, 3, 2, 17, 23)
    x, y = prediction.double().numpy(), target.double().numpy()

    def blur(image):
        return gaussian_filter(image, 1.5, radius=5, axes=(3, 4))[..., 5:-5, 5:-5]

    mx, my = blur(x), blur(y)
    vx, vy, cov = blur(x * x) - mx**2, blur(y * y) - my**2, blur(x * y) - mx * my
    expected = (2 * mx * my + 0.0004) * (2 * cov + 0.0036) / ((mx**2 + my**2 + 0.0004) * (vx + vy + 0.0036))
    with torch.autocast("cpu"):
        np.testing.assert_allclose(ssim(prediction, target), expected.mean((1, 2, 3, 4)), atol=1e-5)


@given(st.integers(1, 14), st.integers(1, 14))
def test_ssim_of_flat_frames_of_any_size_is_their_luminance_term(height, width):
    flat = torch.ones(1, 1, 1, height, width)
    assert ssim(0.2 * flat, 0.4 * flat).item() == pytest.approx(0.1604 / 0.2004, abs=1e-4)
