import json

import numpy as np
import pytest
from PIL import Image

from onetake.errors import ConfigError
from onetake.media import write_video
from onetake.workflows.inspect import inspect


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    write_video(folder / "a.mkv", np.full((10, 16, 32, 1), 90, np.uint8), 20)
    write_video(folder / "b.npy", np.full((4, 32, 16, 3), (200, 0, 0), np.uint8), None)
    (folder / "c.mp4").touch()
    (folder / "labels.csv").write_text("file,ef,view,split\na.mkv,55,A4C,train\nb.npy,30.5,,val\n")
    return folder


def test_json(data):
    keys = ("path", "frames", "height", "width", "channels", "fps", "labels", "split", "group", "mask")
    rows = [
        ("a.mkv", 10, 16, 32, 1, 20, {"ef": 55, "view": "A4C"}, "train", "a.mkv", None),
        ("b.npy", 4, 32, 16, 3, None, {"ef": 30.5, "view": None}, "val", "b.npy", None),
    ]
    assert json.loads(json.dumps(inspect(data).to_json())) == {
        "clips": [dict(zip(keys, row, strict=True), caption=None, blanked=[]) for row in rows],
        "skipped": [{"path": "c.mp4", "reason": "the file is empty"}],
        "notes": [
            "Labels come from labels.csv, where 'file' names the clips.",
            "The split comes from labels.csv.",
        ],
    }


def test_summary(data):
    summary = inspect(data).summary()
    for fact in [
        "2 usable, 1 skipped",
        "16x32 (1), 32x16 (1)",
        "20 fps (1), none (1)",
        "4 to 10, median 7",
        "train (1), val (1)",
        "30.5 to 55",
        "A4C (1); unknown for 1",
        "c.mp4: the file is empty",
    ]:
        assert fact in summary


def test_the_contact_sheet_shows_each_clip_and_overwrites_nothing(data, tmp_path):
    inspect(data, contact_sheet=(sheet := tmp_path / "sheet.png"))
    picture, written = np.asarray(Image.open(sheet)), sheet.read_bytes()
    np.testing.assert_allclose([picture[80, 80], picture[80, 242]], [(90, 90, 90), (200, 0, 0)], atol=1)
    with pytest.raises(ConfigError, match="exists already"):
        inspect(data / "a.mkv", contact_sheet=sheet)
    assert sheet.read_bytes() == written
