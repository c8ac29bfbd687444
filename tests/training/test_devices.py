import torch

from onetake.system.hardware import allow_tf32
from onetake.training.devices import Devices


def test_fp32_means_fp32_whatever_was_set_before():
    allow_tf32(True)
    assert torch.backends.cuda.matmul.allow_tf32
    Devices("auto", "fp32")
    assert not torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cudnn.allow_tf32
