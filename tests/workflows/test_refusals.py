"""Mistakes that once crashed, ground on or passed in silence. Each is refused by its cause, under caps."""

import gzip
import json
import os
import resource
import shutil
import signal
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from safetensors.torch import load_file, save_file

import onetake
from onetake.conditioning.label_column import LabelColumn
from onetake.config.layers import Layers
from onetake.config.sample_options import SampleOptions
from onetake.config.tree import nested
from onetake.data.buckets import buckets_for_data, side_multiple, size_that_gives
from onetake.errors import OnetakeError
from onetake.workflows.inspect import inspect
from onetake.workflows.sample import sample
from tests.training.harness import logged, regress

INDEX, WEIGHTS = "run/model/model_index.json", "run/model/generator/diffusion_pytorch_model.safetensors"
NEW = {"preset": "tiny", "device": "cpu", "condition": ["ef"]}
PLAIN = {"detail.time_share": 0, "train.previews": 0, "tokenizer.train.previews": 0}


@pytest.fixture
def refused(small, capped):
    def check(words, work, *arguments, **options):
        with capped(), pytest.raises(OnetakeError, match=words) as caught:
            work(*arguments, **options)
        return str(caught.value)

    return check


def draw(out=Path("out"), **options):
    return sample("run", out, SampleOptions(device="cpu", **options))


def store(file, key, value):
    content = place = json.loads(Path(file).read_text())
    *parts, last = (int(part) if part.isdigit() else part for part in key.split("."))
    for part in parts:
        place = place[part]
    place[last] = value
    Path(file).write_text(json.dumps(content))


def relabel(change):
    header, *rows = (line.split(",") for line in Path("clips/labels.csv").read_text().split())
    rows = [[path, str(change(float(ef))), *others] for path, ef, *others in rows]
    Path("clips/labels.csv").write_text("\n".join(map(",".join, [header, *rows])))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, []) for key in ("lengths", "cells", "labels.conditions.0.edges", "phases.groups")),
        *(("time_factor", 0), ("time_factor", 8), ("labels.conditions.0.std", 0), ("latent_mean", [0])),
    ],
)
def test_a_damaged_index_is_named(refused, key, value):
    store(INDEX, f"spec.{key}", value)
    refused(r"model_index\.json is damaged.*Copy the model again", onetake.load, "run")


@pytest.mark.parametrize(("key", "value"), [("depth", 10**7), ("width", 2**20), ("depth", 2)])
def test_a_config_is_checked_against_its_weights(refused, key, value):
    store("run/model/generator/config.json", key, value)
    refused(r"config\.json is damaged, or does not fit", onetake.load, "run")


def test_a_damaged_record_or_config_is_named(refused):
    store("run/record.json", "clips", 3)
    refused(r"record\.json is damaged at clips\. Restore", onetake.train, "clips", "run")
    text = Path("run/config.yaml").read_text()
    for end in ("\ndata:", "\ntrain:", "\nfinishing:", "\n  anchor_weight"):
        Path("run/config.yaml").write_text(text[: text.index(end)])
        refused(r"config\.yaml is damaged\. It is cut off", onetake.train, "clips", "run")


@pytest.mark.parametrize(
    ("value", "words"), [(torch.nan, "is damaged: .* not finite"), (1e38, "result is not")]
)
def test_broken_weights_give_no_clip(refused, value, words):
    save_file({name: torch.full_like(each, value) for name, each in load_file(WEIGHTS).items()}, WEIGHTS)
    refused(words, draw)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"with_": ["ef=1e30"]}, r"takes a number \(25 to 70\)"),
        ({"frames": -3, "from_": Path("clips/0.npy"), "keep": "every:2"}, "--frames must be at least 1"),
        ({"size": "4096"}, "over this model's limit"),
        ({"steps": 10**9}, "at most 10,000"),
    ],
)
def test_sample_refuses(refused, options, words):
    refused(words, draw, **options)


DEEP_U_NET = (
    "{widths: [32], heads: [1], transformer_layers: [1], down_attention: [false], up_attention: [false], "
    "layers_per_block: 100000}"
)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"set": ["train.betas=[1,1]"]}, "'train.betas' cannot be 1"),
        ({"minutes": 1e308}, "'minutes' cannot be"),
        ({"fps": 1e300}, "'data.fps' cannot be"),
        ({"set": ["a." * 3000 + "a=1"]}, "over 32 parts"),
        ({"set": ["model.type=unet", f"model.unet={DEEP_U_NET}"]}, "over 20,000 tensors.* Lower model.width"),
        ({"set": ["model.width=1048576", "model.depth=1"]}, "The generator, with .* parameters, needs"),
        ({"set": ["tokenizer.width=1048576"]}, "The tokenizer, with .* parameters, needs"),
        ({"set": ["model.depth=1000000"]}, "'model.depth' cannot be"),
        ({"set": ["data.views=100000000"]}, "'data.views' cannot be"),
        ({"size": 16384}, "--size 16384 is over the limit"),
        ({"condition": ["age"]}, "age"),
    ],
)
def test_train_refuses_before_it_decodes(refused, options, words):
    refused(words, onetake.train, "clips", "new", **NEW | options)
    assert not Path("new/cache/frames").exists()
    assert "condition" not in options or not list(Path("new").glob("cache/catalog-*"))  # no clip was probed


def test_settings_are_judged_together():
    layers = Layers(
        {}, nested({"model.unet.layers_per_block": 1, "preset": "small", "flow.label_dropout": 0})
    )
    levels = dict.fromkeys(("heads", "transformer_layers", "down_attention", "up_attention"), (1,))
    layers.derive(
        {"model": {"type": "unet", "unet": {"widths": [32], **levels}}, "flow": {"max_guidance": 1}}
    )
    config = layers.settle()
    assert (config.model.unet.layers_per_block, config.flow.label_dropout) == (1, 0)


def test_labels_that_a_run_cannot_take_are_refused(refused):
    record = Path("run/record.json").read_bytes()
    relabel(lambda ef: ef / 100)
    refused("were 25 to 70 .* now have 0.25 to 0.7", onetake.train, "clips", "run")
    assert Path("run/record.json").read_bytes() == record
    relabel(lambda ef: ef * 1e308)
    refused("'ef' holds 7e\\+307", onetake.train, "clips", "new", **NEW)
    relabel(lambda _: "low")
    refused("'ef' now holds words", onetake.evaluate, "run", features=None)


def test_an_export_that_cannot_be_written_is_refused(refused):
    Path("loop").symlink_to("loop")
    refused("Cannot write to loop", onetake.export, "run", "loop")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        refused("Free some disk space", onetake.export, "run", "exported")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not [*Path().glob("exported"), *Path().glob(".partial-*")]


def test_a_path_that_is_not_utf8_is_named_as_such(refused):
    name = os.fsdecode(b"caf\xe9")
    refused("is not UTF-8", onetake.train, "clips", name, **NEW)
    assert draw(Path(name, "samples"))[0].exists()  # only weights cannot be read from there
    shutil.rmtree(name)
    Path("run").rename(name)
    refused("is not UTF-8", onetake.load, name)


def test_hostile_files_cost_only_themselves(small, capped):
    Path("clips/self").symlink_to("self")
    deep = [Path("clips", *"d" * depth) for depth in range(1, 1101)]
    for folder in deep:
        folder.mkdir()
    header = nibabel.Nifti1Header()
    for name, frames in (("wide.nii", 32_000), ("short.nii", 2), ("packed.nii.gz", 200)):
        header.set_data_shape((2, 2, 32_000, frames))
        content = header.binaryblock.ljust(1000, b"\0")
        Path("clips", name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    Path("clips/labels.csv").write_text(Path("clips/labels.csv").read_text().replace(",A,", ",\x1b[2JA,"))
    try:
        with capped():
            found = inspect("clips")
    finally:
        for folder in reversed(deep):  # shutil.rmtree would recurse too deeply
            folder.rmdir()
    assert len(found.catalog.entries) == 10
    skipped = [each.path.partition("/")[0] for each in found.catalog.skipped]
    assert skipped == ["d", "packed.nii.gz", "self", "short.nii", "wide.nii"]
    assert ("\x1b" in found.summary(), "\\x1b[2JA" in found.summary()) == (False, True)


def test_a_card_shows_a_label_as_it_is_written(small):
    store(INDEX, "spec.labels.conditions.1.categories", ["_x_", "~~x~~ a_b &lt;"])
    card = (onetake.export("run", "exported", publish="view") / "README.md").read_text(encoding="utf-8")
    page = MarkdownIt().enable(["table", "strikethrough"]).render(card)
    assert "_x_, ~~x~~ a_b &amp;lt;" in page


def test_an_unknown_category_names_a_few_and_keeps_them_apart(refused):
    column = LabelColumn(name="site", categories=[f"ward {i}, east" for i in range(5000)])
    message = refused("'ward 0, east', 'ward 1, east', .* and 4,970 more", column.parse, "moon")
    assert len(message) < 1000


@pytest.mark.parametrize("factor", [4, 8, 16])
def test_an_initial_models_sizes_come_back(factor):
    # A size between multiples of 16 cannot be told from cells of 16: other clips give the same at another.
    for size in (16, 40, 56, 64, 70, 72, 100) if factor < 16 else (16, 48, 64, 112):
        for ratios in ([1], [0.4], [0.75, 2], [9 / 16, 1]):
            first = buckets_for_data(ratios, size, side_multiple(size, factor)).buckets
            found = size_that_gives([sizes[0] for sizes, _ in first.values()], factor)
            assert buckets_for_data(ratios, found, side_multiple(found, factor)).buckets == first


def test_init_keeps_the_size(small):
    def train(name, seed, **options):
        for number in range(8):
            Path(name).mkdir(exist_ok=True)
            pixels = np.random.default_rng([seed, number]).integers(0, 256, (2, 48, 48, 1), np.uint8)
            np.save(f"{name}/{number}.npy", pixels[: 2 - seed * (number < 2)])
        return onetake.train(name, f"{name}-run", preset="tiny", device="cpu", **options)

    first = train("first", 0, steps=1, size=24, set=PLAIN)
    second = train("second", 1, steps=1, init=first, set=PLAIN)
    assert onetake.load(second).sizes == onetake.load(first).sizes == [(24, 24)]


@pytest.mark.parametrize("count", [30, 70, 500])
def test_validations_are_as_many_as_asked(tmp_path, count):
    steps = count + 7
    regress(tmp_path, steps, held_out=range(steps + 1), train={"validations": count}, log_every=steps)
    assert sum(step > 0 for step in logged(tmp_path, "val_loss")) == count
