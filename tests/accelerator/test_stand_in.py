"""The whole pipeline on a device that is not the CPU, and whether Apple's GPUs have its operators."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

EVERY_DEVICE = {
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
}


@pytest.fixture(scope="module")
def operators(clips, tmp_path_factory):
    script, folder = Path(__file__).with_name("whole_pipeline.py"), tmp_path_factory.mktemp("stand_in")
    result = subprocess.run([sys.executable, script, clips, folder], capture_output=True, text=True)
    assert not result.returncode, result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def declared():
    """torch's own table of which devices have a kernel for each operator."""
    table = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_bytes()
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}


def runs_on_mps(name, declared):
    entry = declared[name]
    devices = {device for key in entry.get("dispatch", {}) for device in key.split(", ")}
    if "MPS" in devices:
        return True
    if "structured_delegate" in entry:
        return runs_on_mps(entry["structured_delegate"], declared)
    if not devices or devices & EVERY_DEVICE:
        # A factory fills an empty tensor through its `out` form, which may have fewer kernels than it does.
        out = declared.get(f"{name.partition('.')[0]}.out", {}) if "Device? device" in entry["func"] else {}
        return "dispatch" not in out or runs_on_mps(out["func"].partition("(")[0], declared)
    return False


def test_every_verb_runs_there(operators):
    assert {"convolution", "convolution_backward", "_fused_adamw_", "bmm"} <= set(operators)


def test_apples_gpus_have_every_operator_that_it_used(operators, declared):
    assert not runs_on_mps("logspace", declared)  # the check can fail
    assert [name for name in operators if not runs_on_mps(name, declared)] == []
