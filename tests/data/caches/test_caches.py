"""From files to cached latents, through the same steps as `train`."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from onetake.config.schema import DataSettings
from onetake.data.caches.frames import FrameCache
from onetake.data.caches.latents import LatentCache, plan_latents
from onetake.data.catalog import build_catalog
from onetake.data.windows import common_rate, plan_windows, window_starts
from onetake.errors import RunError
from onetake.media import write_video
from onetake.models.generators.observed import ObservedLayout
from onetake.models.pixels import to_unit_range
from onetake.models.retired.vae import CausalVAE


def tokenizer(seed=0):
    torch.manual_seed(seed)
    built = CausalVAE(1, 4, 4, 8, 16, 1, 1)
    torch.nn.init.normal_(built.encoder.out.weight, std=0.1)
    return built


def noise(frames, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (frames, 32, 32, 1), dtype=np.uint8)


class Cached:
    def __init__(self, data, folder, seed=0, **settings):
        settings = DataSettings(**{"size": 32, "frames": 9, "channels": 1} | settings)
        self.frames, self.latents = FrameCache(folder / "frames"), LatentCache(folder / "latents")
        self.clips = plan_windows(build_catalog(data, val_fraction=0).entries, settings, 8)
        self.decoded = self.frames.fill(self.clips, settings)
        self.coded = plan_latents(self.clips, tokenizer(seed), settings)
        pairs = list(zip(self.clips, self.coded, strict=True))
        self.encoded = self.latents.fill(pairs, self.frames, tokenizer(seed), settings)
        self.work = (self.decoded, self.encoded)


@pytest.fixture
def data(tmp_path):
    for index, frames in enumerate([1, 5, 9, 30]):
        write_video(tmp_path / "data" / f"{index}.mkv", noise(frames, index), 20)
    return tmp_path / "data"


def test_only_what_a_change_affects_is_rebuilt(data, tmp_path):
    assert Cached(data, tmp_path).work == (4, 4)
    assert Cached(data, tmp_path).work == (0, 0)
    write_video(data / "new.mkv", noise(9, 9), 20)
    assert Cached(data, tmp_path).work == (1, 1)
    write_video(data / "1.mkv", noise(5, 10), 20)
    assert Cached(data, tmp_path).work == (1, 1)
    (data / "labels.csv").write_text("path,ef\n1.mkv,50\n")
    shutil.move(data / "2.mkv", data / "renamed.mkv")
    assert Cached(data, tmp_path).work == (0, 0)
    assert Cached(data, tmp_path, seed=1).work == (0, 5)
    assert Cached(data, tmp_path, frames=13).work == (1, 1)  # only one clip is longer than 9
    for change in ({"size": 16}, {"fps": 10}, {"crop": (0, 0, 24, 24)}):
        assert Cached(data, tmp_path, **change).work == (5, 5)


def test_clips_encoded_side_by_side_equal_those_encoded_on_one_core(data, tmp_path, two_threads):
    together = Cached(data, tmp_path / "together")
    torch.set_num_threads(1)
    alone = Cached(data, tmp_path / "alone")
    for clip in together.coded:
        for window in range(clip.windows):
            first, second = (each.latents.window(clip, 0, window) for each in (together, alone))
            assert all(map(torch.equal, first, second))


def test_short_clips_keep_every_frame_and_long_ones_give_windows(data, tmp_path):
    cached = Cached(data, tmp_path, max_windows=5)
    assert [(clip.frames, clip.windows) for clip in cached.coded] == [(1, 1), (5, 1), (9, 1), (9, 5)]
    long = cached.clips[3]
    for window, start in enumerate(long.starts):
        pixels = cached.frames.window(long, window)
        assert np.array_equal(pixels[0], noise(30, 3)[start : start + 9, ..., 0])
        expected = tokenizer().encode(to_unit_range(pixels[None]))[0]
        torch.testing.assert_close(
            cached.latents.window(cached.coded[3], 0, window)[0], expected, atol=2e-3, rtol=2e-3
        )


@given(st.integers(1, 10**6), st.integers(1, 64), st.integers(2, 40))
def test_windows_span_the_clip_and_are_bounded_in_number(length, frames, most):
    starts = window_starts(length, frames, most)
    assert list(starts) == sorted(set(starts))
    assert len(starts) <= most
    assert (starts[0], starts[-1]) == (0, max(length - frames, 0))


def test_the_values_of_hidden_frames_cannot_reach_the_conditioning(tmp_path):
    shown, first, second = [0, 3, 4], noise(9, 0), noise(9, 1)
    second[shown] = first[shown]
    write_video(tmp_path / "data" / "a.npy", first, None)
    write_video(tmp_path / "data" / "b.npy", second, None)
    cached = Cached(tmp_path / "data", tmp_path)
    (latents_a, stills_a), (latents_b, stills_b) = (
        cached.latents.window(clip, 0, 0) for clip in cached.coded
    )
    grid = tokenizer().grid
    assert torch.equal(
        *(
            ObservedLayout(grid.latent_channels, grid.time_factor).pack(9, shown, stills[:, shown])
            for stills in (stills_a, stills_b)
        )
    )
    assert not torch.allclose(
        latents_a[:, 1], latents_b[:, 1]
    )  # which is why the clip's own latents would leak


def test_windows_of_equal_length_span_equal_time(tmp_path):
    for rate in (24, 30, 60):  # brightness is time
        ramp = (np.arange(2 * rate) / rate * 100).round().astype(np.uint8)
        write_video(
            tmp_path / "data" / f"{rate}.mkv", np.tile(ramp[:, None, None, None], (1, 32, 32, 1)), rate
        )
    infos = [entry.info for entry in build_catalog(tmp_path / "data").entries]
    cached = Cached(tmp_path / "data", tmp_path, fps=common_rate(infos, 16), frames=16)
    spans = [np.ptp(cached.frames.window(clip).numpy()) for clip in cached.clips]
    assert spans == pytest.approx([50, 50, 50], abs=2)


def test_gated_loops_keep_their_own_frames(shared):
    infos = [
        entry.info
        for entry in build_catalog(shared / "data" / "cardiac_mri" / "videos" / "SCD0000101_s00.mp4").entries
    ]
    assert common_rate(infos, 20) is None


def test_views_are_encoded_from_pixels_and_flip_only_when_asked(tmp_path):
    half = np.zeros((9, 32, 32, 1), np.uint8)
    half[:, :, 16:] = 255
    write_video(tmp_path / "data" / "a.npy", half, None)
    corners = {}
    for name, picture in {"plain": half, "mirrored": half[:, :, ::-1].copy()}.items():
        corners[name] = tokenizer().encode(to_unit_range(torch.tensor(picture).movedim(-1, 0)[None]))[
            0, ..., 0
        ]

    def kinds(**settings):
        cached = Cached(tmp_path / "data", tmp_path, views=8, **settings)
        views = [cached.latents.window(cached.coded[0], view, 0)[0][..., 0] for view in range(1, 9)]
        return {min(corners, key=lambda name: (corners[name] - view).norm()) for view in views}

    assert kinds() == {"plain"}
    assert kinds(flip_views=True) == {"plain", "mirrored"}


def test_statistics_are_those_of_the_stored_latents(data, tmp_path):
    cached = Cached(data, tmp_path)
    windows = [cached.latents.window(clip, 0, i)[0] for clip in cached.coded for i in range(clip.windows)]
    values = torch.cat(windows, dim=1).flatten(1)
    torch.testing.assert_close(
        cached.latents.statistics(cached.coded), (values.mean(1), values.std(1, correction=0))
    )


def test_two_writers_leave_whole_entries(data, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        first = Cached(data, tmp_path / "alone")
        settings = DataSettings(size=32, frames=9, channels=1)
        list(pool.map(lambda _: FrameCache(tmp_path / "both").fill(first.clips, settings), range(2)))
    both = FrameCache(tmp_path / "both")
    assert both.keys() == first.frames.keys()
    assert all(torch.equal(both.read(clip), first.frames.read(clip)) for clip in first.clips)


def test_a_half_written_entry_is_never_read(data, tmp_path):
    cached = Cached(data, tmp_path)
    entry = tmp_path / "latents" / f"{cached.coded[2].keys[0]}.safetensors"
    entry.write_bytes(entry.read_bytes()[:-10])
    with pytest.raises(RunError, match="damaged"):
        cached.latents.window(cached.coded[2], 0, 0)
    assert Cached(data, tmp_path).work == (0, 1)
