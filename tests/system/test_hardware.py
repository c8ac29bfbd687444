import os

import pytest
import torch

from onetake.errors import ConfigError
from onetake.system.hardware import has_native_bf16, pick_device

pytestmark = pytest.mark.skipif(
    torch.accelerator.is_available() or os.name == "nt", reason="needs a shell script, and no working GPU"
)


@pytest.fixture
def listed_gpu(tmp_path, monkeypatch):
    """A driver's tool that lists a GPU, as it does where torch was built without CUDA."""
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100-SXM2-16GB, 470.57.02'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_gpu_that_torch_cannot_see_is_named_with_its_cure(listed_gpu, caplog):
    assert pick_device("cpu").type == "cpu"
    assert not caplog.text
    assert pick_device("auto").type == "cpu"
    for words in ("Tesla V100-SXM2-16GB, driver 470.57.02", "pip install", "cu126", "The CPU is used"):
        assert words in caplog.text
    with pytest.raises(ConfigError, match=r"no device 'cuda'.*V100.*pip install"):
        pick_device("cuda")


def test_a_gpu_that_was_hidden_on_purpose_is_not_mentioned(listed_gpu, caplog, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (pick_device("auto").type, caplog.text) == ("cpu", "")


def test_the_gpu_that_was_chosen_is_asked_about_bf16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 0), (8, 6)][device.index])
    assert [has_native_bf16(torch.device("cuda", index)) for index in (0, 1)] == [False, True]
