"""Open a run: settle its config, look at its data, and load what it starts from."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from onetake.config import DataSettings, RunConfig
from onetake.config_tree import Tree, checked, leaves, merge, read_tree
from onetake.data.catalog import Catalog, Entry, build_catalog
from onetake.data.frame_cache import FrameCache
from onetake.data.latent_cache import LatentCache, LatentClip
from onetake.data.windows import cache_key
from onetake.echolvfm.latents import LatentFolder, is_latent_folder
from onetake.echolvfm.recipe import Recipe, is_echolvfm_config
from onetake.errors import DataError, RunError
from onetake.hardware import is_out_of_memory
from onetake.models.generators import settings_of
from onetake.models.tokenizer import Tokenizer
from onetake.models.vae import CausalVAE
from onetake.pipeline import VideoPipeline
from onetake.pipeline.folder import load_tokenizer
from onetake.progress import bar
from onetake.storage import whole_folder
from onetake.training.budget import Clock
from onetake.training.checkpoints import seconds_trained
from onetake.training.devices import Devices
from onetake.training.history import History, check_trackers
from onetake.training.learner import check_schedules
from onetake.training.loop import Surroundings
from onetake.workflows import settings
from onetake.workflows.load import load_model
from onetake.workflows.options import TrainOptions
from onetake.workflows.run_folder import Record, claimed, clip_digests, write_config

logger = logging.getLogger(__name__)

NAMED_SKIPS = 20


@dataclass(frozen=True)
class Run(Surroundings):
    record: Record
    data: Catalog | LatentFolder
    initial: VideoPipeline | None  # what `init` names, while the generator has no checkpoint
    tokenizer: Tokenizer | None  # the one to use, or to start from

    @property
    def frames(self) -> FrameCache:
        return FrameCache(cache_folder(self.config, self.folder) / "frames")

    @property
    def latents(self) -> LatentCache:
        return LatentCache(cache_folder(self.config, self.folder) / "latents")

    def save_record(self) -> None:
        if self.devices.is_first:
            self.record.write(self.folder)


def cache_folder(config: RunConfig, run: Path) -> Path:
    return Path(config.cache) if config.cache else run / "cache"


@contextmanager
def open_run(
    data: str | Path, folder: Path, options: TrainOptions, clock: Clock, *, generator: bool
) -> Iterator[Run]:
    """`generator` is false when only the tokenizer is trained."""
    if not Path(data).expanduser().exists():
        raise DataError(f"There is no folder or file {data}. Check the path.")
    from_file = read_tree(Path(options.config).expanduser()) if options.config else {}
    recipe = Recipe(from_file) if is_echolvfm_config(from_file) else None
    flags = settings.given_settings(data, options)

    def given(training_clips: int) -> Tree:
        return merge(settings.layer(recipe.settings(training_clips) if recipe else from_file), flags)

    def provisional(asked: Tree, *derived: Tree) -> RunConfig:
        if stored is None:
            return settings.resolve(asked, *derived)
        return settings.continued(stored, flags if recipe else asked, folder, bool(record.spec))

    # A run that has saved nothing has nothing to conflict with, so a corrected command just starts over.
    has_begun = any(folder.glob("checkpoints/*/step-*")) or whole_folder(folder / "model").exists()
    stored = settings.read_stored(folder / "config.yaml") if has_begun else None
    record = Record.read(folder) if stored else Record()
    config = provisional(given(1))
    for stage in (config.train, config.tokenizer.train):
        check_schedules(stage)
    check_trackers(config.trackers)

    devices = Devices(config.device, config.precision)
    with ExitStack() as stack, devices.together(), _naming_memory_settings():
        devices.on_first(lambda: stack.enter_context(claimed(folder)))
        needs_initial = generator and config.init and not any(folder.glob("checkpoints/generator/step-*"))
        initial = load_model(config.init) if needs_initial and config.init else None
        inherited = [_settings_from_model(initial)] if initial else []
        config = provisional(given(1), *inherited)

        found = devices.on_first(lambda: _find_data(config, folder))
        clips: Sequence[Entry | LatentClip] = found.entries if isinstance(found, Catalog) else found.clips
        asked = given(sum(clip.split == "train" for clip in clips))
        preset = {"preset": settings.pick_preset(devices.device, len(clips))}
        config = provisional(asked, preset, *inherited)
        if isinstance(found, Catalog):
            derived = settings.settings_from_clips([entry.info for entry in found.entries], config)
        else:
            derived = _settings_from_latents(found)
        unguided = {} if config.data.condition else {"flow": {"max_guidance": 1.0}}
        config = provisional(asked, preset, derived, *inherited, unguided)
        tokenizer = _find_tokenizer(config, folder, record, initial, found, generator)
        config = _with_facts(config, devices, tokenizer)

        def take_note() -> None:
            _warn_of(found)
            _warn_of_unused(asked, config, initial)
            record.notice_clips(clip_digests(clips), folder)
            write_config(folder, config)
            record.write(folder)
            if not stored:
                (folder / "metrics.jsonl").unlink(missing_ok=True)

        devices.on_first(take_note)
        history = stack.enter_context(closing(History(folder, config.trackers))) if devices.is_first else None
        clock.earlier = seconds_trained(folder / "checkpoints")
        yield Run(folder, config, devices, clock, history, record, found, initial, tokenizer)


@contextmanager
def _naming_memory_settings() -> Iterator[None]:
    """For the work around the training loops, which name their own."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RunError) or not is_out_of_memory(error):
            raise
        raise RunError(
            "Ran out of memory. Start a run with a lower --size, --frames, data.max_windows, "
            "model.width or tokenizer.width."
        ) from error


def _find_data(config: RunConfig, folder: Path) -> Catalog | LatentFolder:
    cache = cache_folder(config, folder)
    if is_latent_folder(Path(config.data.path)):
        return LatentFolder(config.data, LatentCache(cache / "latents"))
    return read_catalog(config.data, cache)


def read_catalog(data: DataSettings, cache: Path) -> Catalog:
    with bar("Reading") as advance:
        return build_catalog(
            Path(data.path),
            labels=Path(data.labels) if data.labels else None,
            columns=data.condition,
            group=data.group,
            val_fraction=data.val_fraction,
            index=cache / f"catalog-{cache_key(data.path)}.json",
            on_progress=advance,
        )


def _warn_of(found: Catalog | LatentFolder) -> None:
    for note in found.notes:
        logger.warning("%s", note)
    for file in found.skipped[:NAMED_SKIPS]:
        logger.warning("Skipped %s: %s", file.path, file.reason)
    if found.skipped:
        logger.warning("Skipped %d in all. `onetake inspect` lists them.", len(found.skipped))


def _warn_of_unused(asked: Tree, config: RunConfig, initial: VideoPipeline | None) -> None:
    given, used = dict(leaves(asked)), dict(leaves(config.model_dump()))
    for key in settings.TOKENIZER_FACTS:
        if given.get(key, used[key]) != used[key]:
            logger.warning("The loaded tokenizer makes %s %s, not %s.", key, used[key], given[key])
    if config.model.unet and "model.width" in given and "model.unet.widths" not in given:
        logger.warning("model.width has no effect, since model.unet gives the levels.")
    if initial and initial.spec.crop and not config.data.crop:
        crop = ",".join(map(str, initial.spec.crop))
        logger.warning("%s was trained with --crop %s, and this run has no crop.", config.init, crop)


def _settings_from_model(initial: VideoPipeline) -> Tree:
    spec = initial.spec
    data: Tree = {"condition": spec.labels.names, "frames": spec.window}
    if not spec.decodable:  # imported, and its statistics are to be measured as EchoLVFM does
        data |= {"standardise": "per_channel", "latent_scale": 1 / spec.latent_std[0]}
    if initial.tokenizer:
        height, width = initial.sizes[0]
        data["size"] = max(16, round((height * width) ** 0.5 / 16) * 16)
    flow, observe = spec.flow.model_dump(), spec.observe.model_dump()
    model = settings_of(initial.generator) | {"clusters": spec.clusters.most if spec.clusters else 0}
    tokenizer = {"scaled": bool(initial.tokenizer and initial.tokenizer.config.get("scaled", True))}
    return {"model": model, "flow": flow, "observe": observe, "data": data, "tokenizer": tokenizer}


def _settings_from_latents(found: LatentFolder) -> Tree:
    statistics = str(found.statistics[0]) if len(found.statistics) == 1 else None
    return {"data": {"standardise": "per_channel", "latent_stats": statistics}}


def _find_tokenizer(
    config: RunConfig,
    folder: Path,
    record: Record,
    initial: VideoPipeline | None,
    found: Catalog | LatentFolder,
    generator: bool,
) -> Tokenizer | None:
    source = config.tokenizer.source
    if isinstance(found, LatentFolder):  # theirs are the VAE's own latents, unscaled
        if source:
            return load_tokenizer(source, scaled=False)
        kept = whole_folder(folder / "tokenizer")
        return initial.tokenizer if initial else load_tokenizer(kept) if kept.exists() else None
    if source:
        return load_tokenizer(source, channels=config.data.channels, scaled=config.tokenizer.scaled)
    if record.spec:
        return load_tokenizer(whole_folder(folder / "tokenizer"))
    if config.init and not generator:
        return load_tokenizer(config.init, channels=config.data.channels)
    if initial and not initial.tokenizer:
        raise DataError(f"{config.init} has no tokenizer to encode videos with. Give --tokenizer.")
    return initial.tokenizer if initial else None


def _with_facts(config: RunConfig, devices: Devices, tokenizer: Tokenizer | None) -> RunConfig:
    """State in the config what the hardware and a loaded tokenizer have decided."""
    facts: Tree = {}
    if config.precision == "auto":
        facts["precision"] = "bf16" if devices.dtype == torch.bfloat16 else "fp32"
    if tokenizer:
        shape = {name: tokenizer.config[name] for name in CausalVAE.SHAPE if name in tokenizer.config}
        facts |= {"data": {"channels": tokenizer.grid.channels}, "tokenizer": shape}
    return checked(merge(config.model_dump(), facts))
