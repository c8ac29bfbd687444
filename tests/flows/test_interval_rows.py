"""For CUDA graphs, a few rows with h = 0 are taken through the passes of the rows with h > 0."""

import pytest
import torch

from onetake.config.schema import FlowSettings
from onetake.flows.batch import FlowBatch, per_row
from onetake.flows.objectives import MeanFlow


def network(z, t, h, labels, guidance=None):
    return (z * per_row(1 + t - h.square(), z) + labels).sin()


@pytest.mark.parametrize("joint", [None, network], ids=["two passes", "joint"])
def test_they_change_no_loss_and_leave_few_counts(joint):
    flow = MeanFlow(FlowSettings(max_guidance=4))
    torch.manual_seed(0)
    counts, added = set(), 0
    for _ in range(20):
        (x, noise, labels), uniforms = torch.randn(3, 10, 6), torch.rand(10, flow.UNIFORMS)
        batch = FlowBatch(x, {"labels": labels}, {"labels": torch.zeros_like(labels)})
        exact, rounded = flow.draw(noise, uniforms), flow.draw(noise, uniforms, flow.interval_rows(uniforms))
        wanted, found = (flow.loss(network, batch, each, joint=joint).total for each in (exact, rounded))
        torch.testing.assert_close(found, wanted)
        counts.add(len(rounded.interval_rows))
        added += len(rounded.interval_rows) - len(exact.interval_rows)
    assert counts <= {0, 4, 8, 10} and added
