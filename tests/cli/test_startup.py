import os
import subprocess
import sys

import pytest

REPORT = """
import gc, os
from onetake.cli.startup import loading_torch
with loading_torch():
    pass
print(gc.isenabled(), os.environ.get("GOMP_SPINCOUNT"))
"""


@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, "600"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "None")],
)
def test_a_command_shortens_the_threads_wait_unless_the_user_chose_one(given, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | given
    printed = subprocess.check_output([sys.executable, "-c", REPORT], env=environment, text=True)
    assert printed.split() == ["True", spins]
