"""Refuse, before anything is decoded or trained, a plan that this machine cannot carry out."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial

from onetake.data.windows import WindowedClip
from onetake.echolvfm.latents import LatentFolder
from onetake.errors import ConfigError
from onetake.models.generators import InputShape, build_generator
from onetake.models.generators.observed import ObservedLayout
from onetake.models.parameter_count import count_parameters
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.models.tokenizers.detail import Detail
from onetake.run.setup.opening import Run
from onetake.system.hardware import check_fits

LARGEST_SIDE = 4096  # of a square of the largest area that is trained on
MOST_TENSORS = 20_000
# Lower bounds, so that nothing is refused that could run. On the CPU a weight has a gradient and a moment.
BYTES_PER_WEIGHT, BYTES_PER_TRAINED_WEIGHT, BYTES_PER_PIXEL = 4, 12, 16


def check_plan(run: Run, clips: Sequence[WindowedClip], *, generator: bool) -> None:
    config = run.config
    if clips:
        _check_clips(run, clips)
    if clips and not run.tokenizer:
        shape = {name: getattr(config.tokenizer, name) for name in FrameAutoencoder.SHAPE}
        build = partial(FrameAutoencoder, channels=config.data.channels, **shape)
        _check_network(run, build, "The tokenizer", "Lower tokenizer.width.")
    if generator and config.detail.time_share:
        detail = partial(Detail, config.data.channels, config.detail.width)
        _check_network(run, detail, "The detail network", "Lower detail.width.")
    if generator and not run.record.spec:
        channels = (
            run.data.channels if isinstance(run.data, LatentFolder) else config.tokenizer.latent_channels
        )
        inputs = InputShape(channels, ObservedLayout(channels, 1).channels, [])
        network = partial(build_generator, config.model, config.flow, inputs)
        _check_network(run, network, "The generator", "Lower model.width or model.depth.")


def _check_clips(run: Run, clips: Sequence[WindowedClip]) -> None:
    data = run.config.data
    height, width = max((clip.size for clip in clips), key=lambda size: size[0] * size[1])
    if data.size > LARGEST_SIDE and not data.buckets:
        raise ConfigError(f"--size {data.size} is over the limit of {LARGEST_SIDE:,}. Lower it.")
    window = height * width * max(clip.frames for clip in clips) * data.channels
    check_fits(window * BYTES_PER_PIXEL, f"A window of {height}x{width}", "Lower --size or --frames.")

    cached = run.frames.keys()
    missing = {clip.key: clip for clip in clips if clip.key not in cached}.values()
    needed = data.channels * sum(clip.stored_frames * clip.size[0] * clip.size[1] for clip in missing)
    disk = next(each for each in run.frames.folder.absolute().parents if each.exists())
    usage = shutil.disk_usage(disk)
    if usage.total and needed > usage.free:  # some network disks state no size
        raise ConfigError(
            f"The decoded clips need {needed / 2**30:,.1f} GiB, and {disk} has {usage.free / 2**30:,.1f} "
            "free. Free some disk space, set cache to another disk, or lower --size or data.max_windows."
        )


def _check_network(run: Run, build: Callable[[], object], what: str, cure: str) -> None:
    if (weights := count_parameters(build, MOST_TENSORS)) is None:
        raise ConfigError(f"{what} would have over {MOST_TENSORS:,} tensors, which is the limit. {cure}")
    is_whole_on_host = run.devices.device.type == "cpu" and not (run.config.init or run.config.train.freeze)
    size = weights * (BYTES_PER_TRAINED_WEIGHT if is_whole_on_host else BYTES_PER_WEIGHT)
    check_fits(size, f"{what}, with {weights:,} parameters,", cure)
