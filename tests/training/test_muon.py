import pytest
import torch

from onetake.training.muon import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(3, 8, 24), (1, 2, 50), (2, 16, 32)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    core = u.mT @ orthogonalise(matrices * 1e3) @ vh.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, torch.diag_embed(values))
    assert values.min() > 0.65
    assert values.max() < 1.21


def test_updates_match_torchs_muon_for_matrices_and_flattened_kernels():
    generator = torch.Generator().manual_seed(0)
    shapes = [(8, 24), (24, 8), (8, 24), (8, 6, 2, 2), (16, 2, 3, 3)]
    start = [torch.randn(shape, generator=generator) for shape in shapes]
    ours, theirs = [each.clone() for each in start], [each.flatten(1).clone() for each in start]
    optimizers = (
        Muon(ours, 0.1, 0.2, torch.float32),
        torch.optim.Muon(theirs, lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        for our, their in zip(ours, theirs, strict=True):
            our.grad = torch.randn(our.shape, generator=generator)
            their.grad = our.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for first, our, their in zip(start, ours, theirs, strict=True):
        assert (our.flatten(1) - their).norm() < 0.03 * (our - first).norm()  # theirs computes in bf16


def test_a_zero_or_absent_gradient_moves_nothing():
    zero, absent = torch.ones(4, 4), torch.ones(4, 4)
    zero.grad = torch.zeros(4, 4)
    Muon([zero, absent], 0.1, 0, torch.float32).step()
    assert (zero == 1).all()
    assert (absent == 1).all()
