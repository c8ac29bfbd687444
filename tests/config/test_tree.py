import pytest

from onetake.config.presets import PRESETS, preset
from onetake.config.tree import checked, merge, parse_yaml, read_tree
from onetake.errors import ConfigError


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_is_valid_and_survives_being_stored(name):
    config = checked(preset(name))
    assert checked(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"train": {"learning_rate": 1}}, "no setting 'train.learning_rate'"),
        ({"flow": {"tpye": "mean"}}, "Did you mean 'type'"),
        ({"train": {"lr": -1}}, "'train.lr' cannot be -1"),
        ({"flow": {"output": "noise"}}, "'preconditioned' or 'velocity'"),
        ({"minutes": None}, "no budget"),
        ({"data": {"condition": ["ef", "EF"]}}, "named twice"),
        ({"data": {"flip_views": True}}, "no augmented copies"),
    ],
)
def test_a_wrong_setting_is_named(tree, message):
    with pytest.raises(ConfigError, match=message):
        checked(merge(preset("cpu"), tree))


def test_configs_beyond_the_limits_are_refused(tmp_path):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(25))
    for text in (bomb, "[" * 33 + "]" * 33, "[" * 100_000, "a: &a [*a]"):
        with pytest.raises(ConfigError, match="limits for a config"):
            parse_yaml(text, "it")
    assert parse_yaml("a: &a [1]\nb: *a", "it") == {"a": [1], "b": [1]}
    assert parse_yaml("[" * 32 + "]" * 32, "it")
    (tmp_path / "large.yaml").write_text("#" * (2**20 + 1))
    with pytest.raises(ConfigError, match="1 MB"):
        read_tree(tmp_path / "large.yaml")


def test_a_config_never_runs_code(tmp_path):
    with pytest.raises(ConfigError, match="not valid YAML"):
        parse_yaml(f"a: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']", "it")
    assert not (tmp_path / "ran").exists()
