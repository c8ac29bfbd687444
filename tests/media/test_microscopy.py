"""Positions, pages, rates and file names of TIFF, and faulty pixels."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from onetake.media import discover, probe, read_frames, read_video

CLIP = np.random.default_rng(0).integers(0, 256, (5, 6, 8), np.uint8)


def clips(path):
    found = []
    for source in discover(path)[0]:
        info = probe(source)
        size = (info.height, info.width)
        found.append(read_frames(source, info, range(info.frames), fps=None, size=size, channels=1)[..., 0])
    return found


def levels(path):
    return sorted(clip[:, 0, 0].tolist() for clip in clips(path))


def flat(values):
    return np.asarray(values, np.uint8)[..., None, None].repeat(6, -2).repeat(8, -1)


@given(st.permutations("TZC"), st.booleans())
def test_each_slice_and_channel_is_a_clip_in_any_order_of_axes(tmp_path_factory, order, ome):
    values, path = np.arange(24).reshape(4, 3, 2), tmp_path_factory.getbasetemp() / "axes.tif"
    stored = flat(values.transpose(["TZC".index(axis) for axis in order]))
    tifffile.imwrite(
        path, stored, ome=ome, photometric="minisblack", metadata={"axes": "".join(order) + "YX"}
    )
    assert levels(path) == values.reshape(4, 6).T.tolist()


def test_the_channels_of_a_picture_do_not_play_as_time(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", flat([1, 2]), imagej=True, metadata={"axes": "CYX"})
    assert levels(tmp_path) == [[1], [2]]


def test_values_of_a_pixel_that_are_not_read_are_named(tmp_path, caplog):
    tifffile.imwrite(tmp_path / "a.tif", CLIP.T, photometric="minisblack", planarconfig="contig")
    read_video(tmp_path / "a.tif")
    assert "Only 3 of a pixel's 5 values" in caplog.text


def test_pages_of_every_size_are_read_and_previews_are_named(tmp_path, caplog):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(CLIP[0, :3, :4], subfiletype=1, metadata=None)
        for frame in CLIP:
            file.write(frame, metadata=None)
            file.write(frame.T, metadata=None)
    wide, tall = clips(tmp_path)
    np.testing.assert_array_equal([wide, tall.swapaxes(1, 2)], [CLIP, CLIP])
    read_video(tmp_path / "a.tif", index=0)
    assert "smaller copies" in caplog.text


def test_a_description_of_several_files_arranges_the_pages_of_each(tmp_path):
    def image(position):
        blocks = "".join(
            f'<TiffData FirstT="{page // 2}" FirstC="{page % 2}" IFD="{page}">'
            f'<UUID FileName="Pos{position}.ome.tif">urn:uuid:{position}</UUID></TiffData>'
            for page in range(6)
        )
        sizes = 'SizeX="8" SizeY="6" SizeZ="1" SizeC="2" SizeT="3"'
        return f'<Image><Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{blocks}</Pixels></Image>'

    for position in range(2):
        text = f'<?xml version="1.0"?><OME xmlns="ome" UUID="urn:uuid:{position}">{image(0)}{image(1)}</OME>'
        pages = flat(np.arange(6) + 10 * position)
        tifffile.imwrite(tmp_path / f"Pos{position}.ome.tif", pages, description=text, metadata=None)
    assert levels(tmp_path) == [[0, 2, 4], [1, 3, 5], [10, 12, 14], [11, 13, 15]]


@pytest.mark.parametrize(
    ("flavour", "metadata", "rate"),
    [
        ("imagej", {"finterval": 2, "tunit": "hours"}, 1 / 7200),
        ("imagej", {"finterval": 500, "tunit": "\\u00B5s"}, 2000),
        ("imagej", {"finterval": 2, "tunit": "frames"}, None),
        ("ome", {"TimeIncrement": 0.5}, 2),
        ("ome", {"TimeIncrement": 40, "TimeIncrementUnit": "ms"}, 25),
        ("ome", {"Plane": {"DeltaT": [3, 5, 7, 9, 11], "DeltaTUnit": ["min"] * 5}}, 1 / 120),
    ],
)
def test_rates_are_in_the_unit_that_the_file_states(tmp_path, flavour, metadata, rate):
    tifffile.imwrite(tmp_path / "a.tif", CLIP, metadata={"axes": "TYX", **metadata}, **{flavour: True})
    assert read_video(tmp_path / "a.tif").fps == pytest.approx(rate)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("u1", {"compression": "zstd"}),
        ("u2", {"compression": "lzw", "predictor": True}),
        ("f4", {"compression": "zlib", "predictor": 3}),
        ("u2", {"compression": "jpeg2000", "compressionargs": {"reversible": True}}),
    ],
)
def test_compressions(tmp_path, kind, options):
    expected = CLIP.copy()
    expected[0, 0, :2] = 0, 255
    tifffile.imwrite(tmp_path / "a.tif", expected.astype(kind), **options)
    np.testing.assert_array_equal(clips(tmp_path), [expected])


@pytest.mark.parametrize(
    "pattern",
    [
        "a_t{t}_ch{other}",
        "a_T{t:03}Z{other}",
        "pos{other}_{t}",
        "im{t}_w{other}",
        "{t}_z{other}",
        "T{other}_{t}",
    ],
)
def test_the_names_say_which_number_is_time(tmp_path, pattern):
    for other, time in np.ndindex(2, 3):
        tifffile.imwrite(tmp_path / f"{pattern.format(t=time + 8, other=other)}.tif", flat(10 * other + time))
    assert levels(tmp_path) == [[0, 1, 2], [10, 11, 12]]


@pytest.mark.parametrize(
    ("name", "expected"), [("t{}", [[0, 5, 10], [1, 6, 11]]), ("movie{}", [[0, 1], [5, 6], [10, 11]])]
)
def test_stacks_are_time_points_only_if_their_names_say_so(tmp_path, name, expected):
    for number in range(3):
        tifffile.imwrite(tmp_path / f"{name.format(number)}.tif", flat([5 * number, 5 * number + 1]))
    assert levels(tmp_path) == expected


@given(st.integers(0, 15), st.integers(0, 15), st.sampled_from([0, 65535]))
def test_a_faulty_pixel_anywhere_leaves_the_levels_of_the_others(tmp_path_factory, row, column, fault):
    expected = np.random.default_rng(0).integers(0, 256, (3, 16, 16))
    pixels, path = (20_000 + 3 * expected).astype(np.uint16), tmp_path_factory.getbasetemp() / "faulty.npy"
    pixels[:, row, column], expected[:, row, column] = fault, min(fault, 255)
    np.save(path, pixels)
    assert np.abs(read_video(path).frames[..., 0] - expected).max() <= 1


def test_a_small_bright_spot_is_no_fault(tmp_path):
    pixels = np.random.default_rng(0).integers(100, 120, (3, 64, 64)).astype(np.uint16)
    pixels[1, 30:32, 30:32] = [[5200, 4180], [4180, 3160]]
    np.save(tmp_path / "a.npy", pixels)
    assert read_video(tmp_path / "a.npy").frames[1, 30:32, 30:32, 0].tolist() == [[255, 204], [204, 153]]
