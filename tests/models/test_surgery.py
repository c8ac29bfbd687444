import copy

import pytest
import torch
from torch import nn

from onetake.errors import ConfigError
from onetake.models.surgery import bn_to_gn, freeze_bn, freeze_module, replace_submodules, unfreeze_module


def test_freezing_and_unfreezing_modules_and_tensors():
    net, tensor = nn.Sequential(nn.Linear(2, 2), nn.Dropout()), nn.Parameter(torch.ones(2))
    for tool, expected in ((freeze_module, False), (unfreeze_module, True)):
        assert tool(net) is net and tool(tensor) is tensor
        assert {p.requires_grad for p in (*net.parameters(), tensor)} == {expected}
        assert {module.training for module in net.modules()} == {expected}


def test_frozen_statistics_survive_train_and_copying_until_unfrozen():
    net = freeze_bn(nn.Sequential(nn.BatchNorm1d(2), nn.Dropout()))
    twin, x = copy.deepcopy(net), torch.arange(8.0).view(4, 2)
    unfreeze_module(net)
    for model in (twin, net):
        model.train()(x).sum().backward()
    assert net[0].running_mean.tolist() == pytest.approx([0.3, 0.4])
    assert twin[0].running_mean.tolist() == [0, 0]
    assert twin[1].training and twin[0].weight.grad is not None


def test_replaces_at_any_depth_once_and_keeps_sharing():
    shared = nn.ReLU()
    net = nn.Sequential(shared, shared, nn.ModuleDict({"deep": nn.ModuleList([shared, nn.ReLU()])}))
    assert replace_submodules(net, lambda m: isinstance(m, nn.ReLU), nn.Sequential) is net
    deep = net[2]["deep"]
    assert net[0] is net[1] is deep[0] is not deep[1]
    assert net[0][0] is shared and isinstance(deep[1][0], nn.ReLU)


def test_replaces_the_root_and_the_matches_inside_it():
    net = nn.Sequential(nn.Sequential(nn.ReLU()))
    result = replace_submodules(net, lambda m: isinstance(m, nn.Sequential), nn.ModuleList)
    assert [type(module) for module in result.modules()] == [nn.ModuleList, nn.ModuleList, nn.ReLU]


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm])
@pytest.mark.parametrize(("width", "groups"), [(64, 4), (3, 1), (50, 2), (67, 1)])
def test_group_norm_keeps_what_batch_norm_had(kind, width, groups):
    norm = kind(width, eps=0.01, dtype=torch.float64).eval()
    weight, bias = (nn.init.normal_(p).detach().clone() for p in (norm.weight, norm.bias))
    result, x = bn_to_gn(norm), torch.randn(2, width, 5, dtype=torch.float64)
    assert torch.equal(result(x), nn.functional.group_norm(x, groups, weight, bias, eps=0.01))
    assert not result.training


def test_group_norm_devices_and_missing_affine():
    assert bn_to_gn(nn.BatchNorm2d(4, device="meta")).weight.is_meta
    assert bn_to_gn(nn.BatchNorm2d(4), device="meta").weight.is_meta
    assert not list(bn_to_gn(nn.BatchNorm2d(4, affine=False)).parameters())
    with pytest.raises(ConfigError, match="group_ratio"):
        bn_to_gn(nn.BatchNorm2d(4), group_ratio=0)
