import av
import numpy as np
import pytest
from PIL import Image

from onetake.errors import ConfigError
from onetake.media import WRITE_FORMATS, read_video, tile, write_picture, write_video


def gradient(count, channels, height=33, width=47):
    y, x = np.mgrid[:height, :width]
    frames = [np.stack([x * 4 + t // 2 * 9, y * 7, x + y], axis=-1) for t in range(count)]  # in equal pairs
    return np.array(frames, np.uint8)[..., :channels]


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", WRITE_FORMATS)
def test_what_is_written_reads_back(tmp_path, suffix, channels, count):
    frames = gradient(count, channels)
    write_video(tmp_path / f"a.{suffix}", frames, 20)
    clip = read_video(tmp_path / f"a.{suffix}")
    assert clip.frames.shape == ((count, 34, 48, channels) if suffix == "mp4" else frames.shape)
    lossless = suffix in ("mkv", "npy") or (suffix, channels) == ("gif", 1)
    error = np.abs(clip.frames[:, :33, :47].astype(int) - frames).mean()
    assert error <= (0 if lossless else 4 if suffix == "gif" else 2)
    if count > 1:
        assert clip.fps == (None if suffix == "npy" else 20)
    assert [path.name for path in tmp_path.iterdir()] == [f"a.{suffix}"]


@pytest.mark.parametrize("fps", [0.5, 21.689497716894977, 30000 / 1001, 200])
@pytest.mark.parametrize("suffix", ["mp4", "webm", "avi", "mkv"])
def test_any_rate_is_kept(tmp_path, suffix, fps):
    write_video(tmp_path / f"a.{suffix}", gradient(6, 1, 8, 8), fps)
    clip = read_video(tmp_path / f"a.{suffix}")
    assert (len(clip.frames), clip.fps) == (6, pytest.approx(fps, rel=0.005))


def test_mp4_is_what_browsers_play(tmp_path):
    write_video(path := tmp_path / "a.mp4", gradient(4, 3), 25)
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.profile) == ("h264", "yuv420p", "High")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'mp4'"):
        write_video(tmp_path / "a.mp5", gradient(1, 1), 25)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_is_written_exactly(tmp_path, channels):
    frame = gradient(1, channels)[0]
    write_picture(tmp_path / "a.png", frame)
    np.testing.assert_array_equal(np.atleast_3d(Image.open(tmp_path / "a.png")), frame)


def test_a_grid_centres_small_clips_and_loops_short_ones():
    large, small = gradient(5, 3, 8, 8), gradient(3, 1, 4, 6)
    grid = tile([large, small, large], columns=2)
    assert grid.shape == (5, 18, 18, 3)
    np.testing.assert_array_equal(grid[:, 10:, :8], large)
    np.testing.assert_array_equal(grid[:, 2:6, 11:17], small[[0, 1, 2, 0, 1]].repeat(3, axis=3))
