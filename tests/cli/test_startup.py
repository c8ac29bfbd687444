import os
import subprocess
import sys

import pytest

from tests.workflows.conftest import STORED

REPORT = """
import gc, os, sys
from onetake.cli.startup import loading_torch
with loading_torch(trains=sys.argv[1] == "train"):
    pass
print(gc.isenabled(), os.environ.get("GOMP_SPINCOUNT"))
"""


@pytest.mark.parametrize(
    ("verb", "given", "spins"),
    [
        ("sample", {}, "600"),
        ("sample", {"GOMP_SPINCOUNT": "7"}, "7"),
        ("sample", {"OMP_WAIT_POLICY": "ACTIVE"}, "None"),
        ("train", {}, "None"),
    ],
)
def test_a_command_shortens_the_threads_wait_unless_it_trains_or_the_user_chose_one(verb, given, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | given
    printed = subprocess.check_output([sys.executable, "-c", REPORT, verb], env=environment, text=True)
    assert printed.split() == ["True", spins]


def test_sample_waits_for_no_library_that_it_does_not_use(tmp_path):
    """Each of these takes a good part of the time of torch itself."""
    code = "import sys; from onetake.cli import main\ntry: main(sys.argv[1:])\nfinally: print(*sys.modules)"
    command = [sys.executable, "-c", code, "sample", STORED / "v3/run", "--out", tmp_path]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert (tmp_path / "0000.mp4").exists()
    assert [name for name in ("torch._dynamo", "transformers", "peft", "scipy.stats") if name in loaded] == []
