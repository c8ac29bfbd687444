"""Weights that others trained: loading them from the Hub's cache, and crediting them."""

import pytest
import torch
from diffusers import AutoencoderKL

import onetake
from tests.pipeline.conftest import REPO, commit_of
from tests.workflows.conftest import STORED

pytestmark = pytest.mark.filterwarnings("ignore:The `local_dir_use_symlinks` argument")

CLIPS = STORED / "v2/clips"
LICENCE = b"---\nlicense: openrail\n---\n"
QUICK = {"preset": "tiny", "device": "cpu", "set": {"train.previews": 0}}


def files_of(folder, within=""):
    files = filter(lambda file: file.is_file(), folder.rglob("*"))
    return {within + file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def save_vae(folder, seed=0):
    torch.manual_seed(seed)
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 3, "up_block_types": ("UpDecoderBlock2D",) * 3}
    AutoencoderKL(block_out_channels=(4, 4, 4), norm_num_groups=2, **blocks).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", ["vae", "pipeline", "ours"])
def test_a_cached_tokenizer_loads_without_a_request(hub, tmp_path, kind):
    folder = STORED / "v2/run/model" if kind == "ours" else save_vae(tmp_path / "vae")
    hub.files |= files_of(folder, "vae/" * (kind == "pipeline")) | {"README.md": LICENCE}
    first = onetake.load_tokenizer(REPO)
    hub.requests.clear()
    again = onetake.load_tokenizer(REPO)
    assert hub.requests == []
    torch.testing.assert_close(again.state_dict(), first.state_dict())
    assert [each.model_dump() for each in again.credits] == [
        {"name": REPO, "revision": commit_of(hub.files), "licence": "openrail"}
    ]


def test_a_run_keeps_to_the_revision_that_it_began_with(hub, tmp_path):
    hub.files |= files_of(save_vae(tmp_path / "first"))
    began, run = commit_of(hub.files), tmp_path / "run"
    onetake.train(CLIPS, run, tokenizer=REPO, steps=1, **QUICK)
    hub.files |= files_of(save_vae(tmp_path / "second", seed=1))
    newer = onetake.load_tokenizer(REPO, revision=commit_of(hub.files))
    (tmp_path / "cache/models--someone--echo/refs/main").write_text(newer.credits[0].revision)
    onetake.train(CLIPS, run, tokenizer=REPO, steps=2, **QUICK)
    assert onetake.load(run).tokenizer.credits[0].revision == began
