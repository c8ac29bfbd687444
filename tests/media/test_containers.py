import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest

from onetake.errors import ConfigError, DataError
from onetake.media import ClipInfo, Source, frame_count, probe, read_frames, read_video

CODECS = {
    "mp4": ("libx264", "yuv420p"),
    "mov": ("mpeg4", "yuv420p"),
    "mkv": ("libx264", "yuv420p"),
    "webm": ("libvpx", "yuv420p"),
    "avi": ("mjpeg", "yuvj420p"),
    "mpeg": ("mpeg2video", "yuv420p"),
    "ts": ("libx264", "yuv420p"),
    "gif": ("gif", "gray"),
}


def flat(levels, size=(32, 48)):
    return [np.full(size, level, np.uint8) for level in levels]


def drifting(count, side=48):
    """Every frame differs from every other."""
    texture = np.random.default_rng(0).integers(0, 256, (side // 4, count + side), np.uint8)
    return [texture.repeat(4, axis=0)[:, t : t + side].copy() for t in range(count)]


def levels_of(frames):
    return frames.mean(axis=(1, 2, 3))


@pytest.mark.parametrize("suffix", CODECS)
def test_containers_are_read_whatever_their_name(tmp_path, encode, suffix):
    codec, pix_fmt = CODECS[suffix]
    path = encode(tmp_path / f"a.{suffix}", flat(range(20, 220, 20)), codec=codec, pix_fmt=pix_fmt)
    clip = read_video(path.rename(tmp_path / f"écho 1%d.{suffix.upper()}"))
    assert (clip.frames.shape, clip.fps) == ((10, 32, 48, 1), 25)
    np.testing.assert_allclose(levels_of(clip.frames), range(20, 220, 20), atol=3)


@pytest.mark.parametrize("stated", [0, 500])
def test_the_decoded_count_beats_the_header(tmp_path, encode, stated):
    path = encode(tmp_path / "a.avi", flat([9] * 7), codec="mjpeg", pix_fmt="yuvj420p")
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"avih") + 24, stated)
    struct.pack_into("<I", content, content.index(b"strh") + 40, stated)
    path.write_bytes(content)
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == stated
    assert probe(Source(path)).frames == 7


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_wide_pixels_are_undone_before_the_crop(tmp_path, encode, degrees, mirrored):
    shown = np.zeros((32, 96), np.uint8)
    shown[:16, :32] = 240

    def setup(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees, hflip=mirrored)

    source = Source(encode(tmp_path / "a.mp4", [shown[:, ::2].copy()], options={"qp": "0"}, setup=setup))
    expected = np.rot90(shown, degrees // 90)[:, :: -1 if mirrored else 1].astype(int)
    info = probe(source)
    assert (info.height, info.width) == expected.shape
    assert np.abs(read_video(source.path).frames[0, ..., 0] - expected).mean() < 2
    rows, columns = np.nonzero(expected)
    box = (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)
    assert read_frames(source, info, [0], fps=None, size=(8, 8), channels=1, crop=box).min() >= 238


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("tag", "kr", "kb"), [(6, 0.299, 0.114), (1, 0.2126, 0.0722)], ids=["601", "709"])
@pytest.mark.parametrize("colours", [[(200, 40, 60), (30, 180, 90), (20, 60, 230)], [(8,) * 3, (247,) * 3]])
def test_flat_patches_keep_their_levels(tmp_path, encode, full_range, tag, kr, kb, colours):
    def as_yuv(red, green, blue):
        luma = kr * red + (1 - kr - kb) * green + kb * blue
        cb, cr = (blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)
        if not full_range:
            luma, cb, cr = 16 + luma * 219 / 255, cb * 224 / 255, cr * 224 / 255
        planes = np.repeat(np.round([luma, 128 + cb, 128 + cr]), [32, 8, 8]).astype(np.uint8)
        return av.VideoFrame.from_ndarray(planes[:, None].repeat(32, axis=1), format="yuv420p")

    def setup(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, 2 if full_range else 1

    source = Source(
        encode(tmp_path / "a.mp4", [as_yuv(*c) for c in colours], options={"qp": "0"}, setup=setup)
    )
    for size in [(32, 32), (12, 20)]:
        frames = read_frames(source, probe(source), range(len(colours)), fps=None, size=size, channels=3)
        assert np.abs(frames - np.array(colours)[:, None, None]).max() <= 3


@pytest.mark.parametrize("pix_fmt", ["gray10le", "gray12le", "gray16le"])
def test_deep_grey_gets_one_window_per_clip(tmp_path, encode, pix_fmt):
    frames = [av.VideoFrame.from_ndarray(np.full((16, 16), v, "u2"), format=pix_fmt) for v in (300, 400, 810)]
    path = encode(tmp_path / "a.mkv", frames, codec="ffv1", pix_fmt=pix_fmt)
    assert levels_of(read_video(path).frames).tolist() == [0, 50, 255]


@pytest.mark.parametrize("rate", [24, 30, 60, "variable"])
def test_equal_windows_span_equal_time(tmp_path, encode, rate):
    if rate == "variable":
        times = [*range(0, 1000, 10), *range(1000, 1960, 40), *range(1960, 2000, 10)]
        path = encode(tmp_path / "a.mkv", flat(np.array(times) // 10), times=times, options={"qp": "0"})
    else:
        path = encode(
            tmp_path / "a.mp4", flat(np.arange(2 * rate) * 100 // rate), rate=rate, options={"qp": "0"}
        )
    info = probe(Source(path))
    assert frame_count(info, 10) == 20
    frames = read_frames(Source(path), info, range(4, 20), fps=10, size=(8, 8), channels=1)
    np.testing.assert_allclose(levels_of(frames), np.arange(4, 20) * 10, atol=3)  # 100 levels a second


def test_a_faster_timeline_repeats_frames(tmp_path, encode):
    source = Source(encode(tmp_path / "a.mkv", flat([10, 20, 30]), codec="ffv1", pix_fmt="gray", rate=10))
    frames = read_frames(source, probe(source), range(6), fps=20, size=(4, 4), channels=1)
    assert levels_of(frames).tolist() == [10, 10, 20, 20, 30, 30]


@pytest.mark.parametrize(
    ("frames", "own", "wanted", "count"),
    [(16, 30, 30, 16), (1, 5, 30, 1), (2, 60, 5, 1), (9, None, 30, 9), (9, 25, None, 9)],
)
def test_frame_count(frames, own, wanted, count):
    assert frame_count(ClipInfo(frames, 8, 8, 1, own), wanted) == count


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        ("webm", "libvpx", {}),
        ("mpeg", "mpeg2video", {"bf": "2"}),
        ("ts", "libx264", {}),
        ("mp4", "libx264", {"x264-params": "open-gop=1"}),
        ("avi", "libx264", {}),
        ("avi", "mpeg4", {"bf": "2"}),
    ],
)
def test_windows_equal_slices_of_a_full_decode(tmp_path, encode, suffix, codec, options):
    source = Source(
        encode(tmp_path / f"a.{suffix}", drifting(300), codec=codec, options={"g": "12", **options})
    )
    info, whole = probe(source), read_video(source.path).frames
    assert len(whole) == 300
    windows = [[*range(start, start + 5)] for start in range(0, 296, 13)] + [[3, 120, 121, 299]]
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda i: read_frames(source, info, i, fps=None, size=(48, 48), channels=1), windows)
        for indices, part in zip(windows, parts, strict=True):
            np.testing.assert_array_equal(part, whole[indices])


def test_a_late_window_does_not_decode_what_precedes_it(tmp_path, encode):
    source = Source(encode(tmp_path / "a.mp4", drifting(200), options={"g": "10"}))
    info, whole = probe(source), read_video(source.path).frames
    with av.open(str(source.path)) as container:
        packet = list(container.demux(video=0))[30]
    with source.path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    options = {"fps": None, "size": (48, 48), "channels": 1}
    np.testing.assert_array_equal(read_frames(source, info, [190], **options), whole[[190]])
    with pytest.raises(DataError, match="damaged"):
        read_frames(source, replace(info, start=None), [190], **options)


def test_an_hour_is_read_in_bounded_memory(tmp_path, encode):
    frames = (np.full((64, 64), second // 15, np.uint8) for second in range(3600))
    source = Source(encode(tmp_path / "a.mp4", frames, rate=1, options={"preset": "ultrafast", "qp": "0"}))
    tracemalloc.start()
    info = probe(source)
    window = read_frames(source, info, [1500, 3000], fps=None, size=(64, 64), channels=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert info.duration == 3600
    np.testing.assert_allclose(levels_of(window), [100, 200], atol=1)
    assert peak < 3600 * 64 * 64 / 10


def test_grey_survives_chroma_noise_and_a_small_late_colour_is_seen(tmp_path, encode):
    rng = np.random.default_rng(0)
    frames = (rng.integers(40, 200, (6, 96, 96, 1)) + rng.integers(-3, 4, (6, 96, 96, 3))).astype(np.uint8)
    assert probe(Source(encode(tmp_path / "grey.mp4", frames, options={"qp": "0"}))).channels == 1
    frames[-1, 40:46, 40:46] = (220, 30, 30)
    assert probe(Source(encode(tmp_path / "jet.mp4", frames))).channels == 3


@pytest.mark.parametrize("suffix", [*(s for s in CODECS if s != "ts"), "faststart"])
def test_a_cut_off_file_is_refused(tmp_path, encode, suffix):
    if suffix == "faststart":
        path = tmp_path / "a.mp4"
        with (
            av.open(str(encode(tmp_path / "plain.mp4", drifting(60)))) as plain,
            av.open(str(path), "w", container_options={"movflags": "+faststart"}) as copy,
        ):
            stream = copy.add_stream_from_template(plain.streams.video[0])
            for packet in (packet for packet in plain.demux() if packet.size):
                packet.stream = stream
                copy.mux(packet)
    else:
        path = encode(
            tmp_path / f"a.{suffix}", drifting(60), codec=CODECS[suffix][0], pix_fmt=CODECS[suffix][1]
        )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(DataError, match=f"{path.name}.*cut off"):
        read_video(path)


def test_audio_alone_is_refused(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), "f4"), format="fltp", layout="mono")
        silence.sample_rate = 8000
        container.mux([*stream.encode(silence), *stream.encode()])
    with pytest.raises(DataError, match="only audio"):
        read_video(tmp_path / "a.mp4")


def test_a_playlist_does_not_open_what_it_lists(tmp_path, encode):
    encode(tmp_path / "other.mp4", flat([1, 2]))
    playlist = tmp_path / "a.mp4"
    playlist.write_text("ffconcat version 1.0\nfile other.mp4\n")
    with av.open(str(playlist)) as unguarded:
        assert len(list(unguarded.decode(video=0))) == 2
    with pytest.raises(DataError, match="not a video"):
        read_video(playlist)


def test_a_name_is_not_taken_for_a_protocol(tmp_path, encode, monkeypatch):
    encode(tmp_path / "other.mp4", flat([1, 2]))
    encode(tmp_path / "a.mp4", flat([1, 2, 3])).rename(tmp_path / "concat:other.mp4")
    monkeypatch.chdir(tmp_path)
    assert len(read_video("concat:other.mp4").frames) == 3


def test_limits_are_enforced(tmp_path, encode):
    with pytest.raises(DataError, match="16,384"):
        read_video(encode(tmp_path / "wide.mkv", flat([0], (2, 16_386)), codec="ffv1", pix_fmt="gray"))
    source = Source(encode(tmp_path / "a.mp4", flat([1, 2])))
    info = probe(source)
    with pytest.raises(DataError, match="GiB of memory"):
        read_frames(source, info, range(80_000), fps=1e6, size=(16_000, 16_000), channels=3)
    with pytest.raises(DataError, match=r"a\.mp4.*48 wide and 32 high"):
        read_frames(source, info, [0], fps=None, size=(8, 8), channels=1, crop=(40, 0, 9, 8))
    for indices in ([2], [-1], [1, 0]):
        with pytest.raises(ConfigError, match="between 0 and 1"):
            read_frames(source, info, indices, fps=None, size=(8, 8), channels=1)
