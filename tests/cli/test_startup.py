import os
import subprocess
import sys

import pytest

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
