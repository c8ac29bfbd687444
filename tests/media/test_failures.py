import av
import numpy as np
import pydicom
import pytest

from onetake.data.catalog import build_catalog
from onetake.errors import DataError, InstallError
from onetake.media import read_video, write_video

FRAMES = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 1), np.uint8)


@pytest.mark.parametrize(("suffix", "library", "name"), [("mp4", av, "open"), ("dcm", pydicom, "dcmread")])
def test_a_library_that_has_changed_is_named_and_no_file_is_blamed(
    tmp_path, monkeypatch, suffix, library, name
):
    write_video(tmp_path / f"clip.{suffix}", FRAMES, 10)
    monkeypatch.setattr(library, name, lambda: None)  # it has lost its arguments
    with pytest.raises(InstallError, match=r"TypeError.*Your files are not the cause"):
        build_catalog(tmp_path)
    monkeypatch.delattr(library, name)
    with pytest.raises(InstallError, match=f"no attribute '{name}'"):
        build_catalog(tmp_path)


def test_a_failure_that_may_be_ours_is_not_called_damage(tmp_path, monkeypatch):
    write_video(path := tmp_path / "clip.mp4", FRAMES, 10)
    monkeypatch.setattr(av, "open", lambda *_, **__: object())  # it returns another kind of thing
    with pytest.raises(DataError, match="Onetake failed on it") as caught:
        read_video(path)
    assert "damaged" not in str(caught.value)


def test_a_tag_that_is_not_utf8_stops_no_version_of_pyav(tmp_path):
    write_video(path := tmp_path / "clip.avi", FRAMES, 10)
    content = path.read_bytes()
    assert b"Lavf" in content
    expected = read_video(path).frames
    path.write_bytes(content.replace(b"Lavf", "Lävf".encode("latin-1")))
    np.testing.assert_array_equal(read_video(path).frames, expected)
