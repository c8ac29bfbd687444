"""`released.json` lists every public call, flag, preset and setting of the last release.

Only retired settings may go.
"""

import inspect
import json
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

from onetake.cli.commands import app
from onetake.config.layers import Layers
from onetake.config.tree import leaves, nested
from onetake.errors import ConfigError

RELEASED = json.loads((Path(__file__).parent / "released.json").read_text())


@pytest.mark.parametrize(("name", "arguments"), RELEASED["calls"].items())
def test_a_call_keeps_its_module_and_its_arguments_in_their_order(name, arguments):
    module, path = name.split(":")
    found = reduce(getattr, path.split("."), import_module(module))
    assert callable(found)
    if arguments:
        parameters = inspect.signature(found).parameters
        named = [key for key, each in parameters.items() if key != "self" and "VAR" not in each.kind.name]
        assert named[: len(arguments)] == arguments
        assert all(parameters[key].default is not inspect.Parameter.empty for key in named[len(arguments) :])


@pytest.mark.parametrize(("command", "flags"), RELEASED["flags"].items())
def test_a_command_keeps_its_flags(command, flags):
    assert set(flags) <= {name for each in app[command].assemble_argument_collection() for name in each.names}


def test_every_setting_and_preset_is_still_taken_or_has_its_upgrade_step():
    changelog, settings = (Path(__file__).parents[1] / "CHANGELOG.md").read_text(), {}
    for key, value in RELEASED["settings"].items():
        try:
            Layers({}, nested({key: value}))
            settings[key] = value
        except ConfigError as error:
            assert "is retired" in str(error)
            assert f"`{key}`" in changelog
    del settings["format_version"]
    settled = Layers({}, nested(settings)).settle().model_dump(mode="json")
    assert settings.items() <= dict(leaves(settled)).items()
    for name in RELEASED["presets"]:
        assert Layers({}, {"preset": name}).settle().preset == name
