import sys
from collections import defaultdict, deque

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file
from torch import nn

from onetake.errors import ModelError
from onetake.models.weights import (
    implements_method,
    load_pl_state_dict,
    load_state_dict,
    read_pl_state_dict,
    torch_load,
    tree_value_at_path,
)


class Call:
    """Unpickles as `function(*arguments)`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def same(a, b):
    return all(torch.equal(p, q) for p, q in zip(a.parameters(), b.parameters(), strict=True))


def prefixed(module, prefix):
    return {prefix + key: value for key, value in module.state_dict().items()}


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_formats_are_told_by_content_and_damage_is_reported(tmp_path, save):
    path = tmp_path / "weights.bin"
    save({"a": torch.arange(300.0)}, path)
    assert torch.equal(torch_load(tmp_path, "weights.bin")["a"], torch.arange(300.0))
    for content in (path.read_bytes()[:-200], b"", b"not weights at all"):
        path.write_bytes(content)
        for read in (torch_load, read_pl_state_dict):
            with pytest.raises(ModelError, match=r"weights\.bin is damaged"):
                read(path)
    with pytest.raises(ModelError, match="no weights file"):
        torch_load(tmp_path, "absent.pt")


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_never_runs(tmp_path, zipped):
    source, marker, path = nn.Linear(2, 3), tmp_path / "ran", tmp_path / "last.ckpt"
    content = {"callbacks": Call(marker.touch), "state_dict": source.state_dict()}
    torch.save(content, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(ModelError, match="Python objects"):
        torch_load(path)
    load_pl_state_dict(target := nn.Linear(2, 3), path)
    assert same(source, target) and not marker.exists()
    torch.load(path, weights_only=False)
    assert marker.exists()


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save(tmp_path / "script.pt")
    with pytest.raises(ModelError, match="not a weights file"):
        read_pl_state_dict(tmp_path / "script.pt")


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_weights_come_out_of_a_checkpoint_full_of_foreign_objects(tmp_path, monkeypatch, protocol):
    (tmp_path / "their_trainer.py").write_text("class Settings(dict): pass\nclass History(list): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    import their_trainer

    tagged = torch.ones(2)
    tagged.origin = tmp_path
    weights = {
        "half": torch.randn(3).bfloat16(),
        "new_dtype": torch.tensor([7], dtype=torch.uint16),
        "parameter": nn.Parameter(torch.randn(3, 2).T),
        "tagged": tagged,
    }
    extras = [
        OmegaConf.create({"model": {"sizes": [1, 2]}, "alias": "${model}"}),
        their_trainer.Settings(lr=1),
        their_trainer.History([1, 2]),
        {tmp_path: defaultdict(list, a=[np.float64(1), np.ones(2)])},
        (deque([1]), {1, 2}, b"bytes", torch.device("cpu")),
    ]
    torch.save({"hyper_parameters": extras, "state_dict": weights}, tmp_path / "a", pickle_protocol=protocol)
    del sys.modules["their_trainer"]
    torch.testing.assert_close(read_pl_state_dict(tmp_path / "a"), weights, rtol=0, atol=0)
    assert "their_trainer" not in sys.modules


@pytest.mark.parametrize("prefix", ["model", "model."])
@pytest.mark.parametrize("bare", [True, False])
def test_lightning_prefix_ends_at_a_dot(prefix, bare):
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    weights = prefixed(source, "model.") | prefixed(nn.Linear(2, 2), "model_ema.")
    load_pl_state_dict(target, weights if bare else {"state_dict": weights, "epoch": 3}, prefix)
    assert same(source, target)


def test_a_checkpoint_without_weights_is_refused():
    with pytest.raises(ModelError, match="holds no weights"):
        load_pl_state_dict(nn.Linear(2, 2), {"epoch": 3}, strict=False)


@pytest.mark.parametrize("dropped", ["bi", ["other", "bias"]])
def test_strips_first_and_filters_second(dropped):
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    states = prefixed(source, "net.") | {"loss.scale": torch.ones(1)}
    assert load_state_dict(target, states, "net.", strict=False, filter_prefix=dropped) == (["bias"], [])
    assert torch.equal(target.weight, source.weight) and not torch.equal(target.bias, source.bias)


def test_nested_modules_and_optimizers():
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    saved, fresh = torch.optim.SGD(source.parameters(), 0.5), torch.optim.SGD(target.parameters(), 0.1)
    states = {"nets": [prefixed(source, "module.")], "optimizer": saved.state_dict()}
    assert load_state_dict({"nets": [target], "optimizer": fresh}, states, "module.") == ([], [])
    assert same(source, target) and fresh.param_groups[0]["lr"] == 0.5


def test_nested_loads_report_their_keys_unless_strict(caplog):
    objects = {"nets": [nn.Linear(1, 1), nn.Linear(1, 1)]}
    states = {"nets": [{"weight": torch.ones(1, 1), "extra": torch.ones(1)}]}
    expected = (["nets.0.bias", "nets.1"], ["nets.0.extra"])
    assert load_state_dict(objects, states, strict=False, verbose=False) == expected
    assert not caplog.text
    load_state_dict(objects, states, strict=False)
    assert "nets.0.bias" in caplog.text and "nets.0.extra" in caplog.text
    with pytest.raises(ModelError, match=r"does not fit nets\.0"):
        load_state_dict(objects, states)
    with pytest.raises(ModelError, match="stored at nets"):
        load_state_dict(objects, {})


def test_wrong_shapes_and_objects_are_errors_even_when_not_strict():
    with pytest.raises(ModelError, match="size mismatch"):
        load_state_dict(nn.Linear(1, 1), nn.Linear(2, 1).state_dict(), strict=False)
    with pytest.raises(ModelError, match="step: it has no load_state_dict"):
        load_state_dict({"step": 3}, {"step": 4}, strict=False)


def test_look_ups():
    assert tree_value_at_path({"a": [1, {"b": 2}]}, ("a", 1, "b")) == 2
    with pytest.raises(ValueError, match=r"a\.0\.b"):
        tree_value_at_path({"a": [1]}, ("a", 0, "b"))
    found = [implements_method(nn.ReLU(), name) for name in ("train", "training", "absent")]
    assert found == [True, False, False]
