import torch

from onetake.flows.batch import FlowBatch
from onetake.flows.objectives import LinearFlow
from onetake.flows.straying import straying
from tests.flows.test_distillation import SETTINGS, gaussian


def test_only_a_change_that_the_data_never_shows_counts_whatever_the_noise():
    trusted, noise, labels = torch.randn(3, 5, 2, generator=torch.Generator().manual_seed(0))
    conditions = {"labels": labels, "spread": torch.tensor([[100.0, 0.0]])}  # free, and fixed
    made = (trusted + torch.tensor([3.0, 0.5])).requires_grad_()
    strayed = straying(
        LinearFlow(SETTINGS), gaussian, made, FlowBatch(trusted, conditions), noise, torch.linspace(0, 1, 5)
    )
    strayed.sum().backward()
    torch.testing.assert_close(strayed, torch.full((5,), 0.5**2 / 2), atol=1e-4, rtol=0)
    torch.testing.assert_close(made.grad, torch.tensor([0, 0.5]).expand(5, 2), atol=2e-3, rtol=0)
