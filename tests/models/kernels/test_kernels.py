"""The CPU's fast paths, at sizes that reach them, against torch's own rules in double precision."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

from onetake.models.generators.unet.feed_forward import FeedForward
from onetake.models.kernels import products
from onetake.models.tangent import attention, linear, with_constant_tangents

PRECISIONS = [(torch.float32, 3e-5), (torch.bfloat16, 3e-2)]


@pytest.fixture(autouse=True)
def seed_and_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more threads would raise the sizes at which the fast paths start
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["Intel", "AMD"])
def either_maker(request, monkeypatch):
    """With AVX-512, the processor's maker decides which library multiplies."""
    monkeypatch.setattr(products, "IS_INTEL", request.param == "Intel")


def value_tangent_gradients(function, primals, directions, by_result):
    with torch.no_grad():
        results = [function(*primals), *torch.func.jvp(function, primals, directions)]
    results.append(torch.func.jvp(function, primals, directions)[1])
    leaves = [primal.clone().requires_grad_() for primal in primals]
    return results + list(torch.autograd.grad(function(*leaves), leaves, by_result))


def in_one_pass(function, primals, directions, by_result):
    leaves = [primal.clone().requires_grad_() for primal in primals]
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, leaves, directions)
        value, tangent = forward_ad.unpack_dual(with_constant_tangents(function)(*duals))
    assert not tangent.requires_grad
    return [value, tangent, *torch.autograd.grad(value, leaves, by_result)]


def assert_agree(ours, reference, primals, dtype, tolerance):
    primals = tuple(primal.to(dtype) for primal in primals)
    directions = tuple(torch.randn_like(primal) for primal in primals)
    by_result = torch.randn_like(ours(*primals))
    exact = [tuple(x.double() for x in group) for group in (primals, directions)]
    wanted = value_tangent_gradients(reference, *exact, by_result.double())
    apart, joint = (
        way(ours, primals, directions, by_result) for way in (value_tangent_gradients, in_one_pass)
    )
    for found, truth in zip(apart + joint, wanted + wanted[:1] + wanted[3:], strict=True):
        assert found.dtype == dtype
        assert (found - truth).norm() < tolerance * truth.norm()


def textbook_attention(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize(("batch", "tokens"), [(2, 7), (2, 400), (1, 1100)])
def test_attention(batch, tokens, dtype, tolerance, either_maker):
    qkv = torch.randn(batch, tokens, 3, 2, 8).permute(2, 0, 3, 1, 4)
    assert_agree(attention, textbook_attention, qkv, dtype, tolerance)


@pytest.mark.parametrize("sharpness", [4, 8, 40])
def test_attention_with_scores_far_from_zero(sharpness, either_maker):
    q, k, v = torch.randn(3, 1, 2, 400, 8)
    assert_agree(attention, textbook_attention, (q * sharpness, k + 3, v), torch.float32, 1e-4)


def test_short_bf16_attention_ignores_invalid_keys():
    q, k, v = torch.randn(3, 1, 2, 5, 8).bfloat16()
    masked = attention(q, k, v, torch.tensor([[True, True, True, False, False]]))
    torch.testing.assert_close(masked, attention(q, k[:, :, :3], v[:, :, :3]))


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize(("inputs", "outputs"), [(64, 200), (200, 64)])
def test_linear(inputs, outputs, dtype, tolerance):
    x = torch.randn(2, inputs, 300).to(dtype).mT
    weight, bias = (torch.randn(shape).to(dtype).requires_grad_() for shape in [(outputs, inputs), outputs])

    def reference(x):
        return F.linear(x, weight.double(), bias.double())

    assert_agree(lambda x: linear(x, weight, bias), reference, [x], dtype, tolerance)
    found, wanted = (
        torch.autograd.grad(y.square().sum(), [weight, bias])
        for y in (linear(x, weight, bias), reference(x.double()))
    )
    for ours, truth in zip(found, wanted, strict=True):
        assert (ours - truth).norm() < tolerance * truth.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("tokens", [5, 1100])
def test_feed_forward(tokens, dtype, tolerance):
    layer, x = FeedForward(96), torch.randn(2, tokens, 96).to(dtype)

    def reference(x):
        expand, expand_bias, contract, contract_bias = (value.double() for value in layer.parameters())
        value, gate = F.linear(x, expand, expand_bias).chunk(2, dim=-1)
        return F.linear(value * F.gelu(gate), contract, contract_bias)

    assert_agree(layer, reference, [x], dtype, tolerance)
    found, wanted = (
        torch.autograd.grad(y.square().sum(), list(layer.parameters()))
        for y in (layer(x), reference(x.double()))
    )
    for ours, truth in zip(found, wanted, strict=True):
        assert (ours - truth).norm() < tolerance * truth.norm()


@pytest.mark.parametrize("kind", ["attention", "feed-forward"])
def test_a_gradient_passes_through_the_tangent_unless_that_is_declared_constant(kind):
    function = FeedForward(8).double() if kind == "feed-forward" else lambda x: attention(x, x.sin(), x.cos())
    x, along = torch.randn(2, 1, 2, 3, 8, dtype=torch.double)
    assert torch.autograd.gradcheck(lambda x: torch.func.jvp(function, (x,), (along,))[1], x.requires_grad_())


def test_attention_takes_more_heads_than_a_cuda_kernel_does():
    q, k, v = torch.randn(3, 1, 65_540, 2, 2, generator=torch.Generator().manual_seed(0))
    with torch.profiler.profile(record_shapes=True) as profile:
        result = attention(q, k, v)
    calls = [event for event in profile.events() if event.name == "aten::scaled_dot_product_attention"]
    assert max(event.input_shapes[0][1] for event in calls) <= 65_535
    torch.testing.assert_close(result, (q @ k.mT / 2**0.5).softmax(-1) @ v)
