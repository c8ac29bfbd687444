"""Open a run: lock its folder, look at its data, settle its settings, and load what it starts from."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from onetake.conditioning.condition import find_condition
from onetake.config.layers import Layers, layer
from onetake.config.migration import config_for_new_run
from onetake.config.presets import compression_for_size, encoding_work, size_for_budget, views_for_budget
from onetake.config.schema import DataSettings, RunConfig
from onetake.config.tree import Tree, leaves, merge, nested, read_tree
from onetake.data.caches.frames import FrameCache
from onetake.data.caches.latents import LatentCache, LatentClip
from onetake.data.catalog import Catalog, Entry
from onetake.data.catalog.gathering import PAIRED
from onetake.data.labels.splits import Split
from onetake.data.windows import resampling_notes
from onetake.data.wording import skipped_lines
from onetake.echolvfm.files import open_model
from onetake.echolvfm.hydra_config import HydraConfig, is_echolvfm_config
from onetake.echolvfm.latents import LatentFolder, is_latent_folder
from onetake.errors import ConfigError, DataError, ModelError, NewerFormatError, RunError
from onetake.flows.objectives import build_flow
from onetake.models.generators.backbone import find_backbone
from onetake.models.tokenizers.autoencoder import FrameAutoencoder
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline import VideoPipeline
from onetake.pipeline.folder import load_tokenizer
from onetake.run.evidence.clips import read_catalog, read_seen, seen_by_initial
from onetake.run.folder.checkpoint import load_checkpoint
from onetake.run.folder.ownership import check_has_checkpoint, check_is_ours, locked, mark
from onetake.run.folder.places import place_of, relocated
from onetake.run.folder.record import Record, began_earlier, cache_folder, keep_earlier_config, write_config
from onetake.run.folder.seen import Seen
from onetake.run.setup import settings
from onetake.run.setup.relabelling import check_labels
from onetake.system.extras import require
from onetake.system.hardware import is_out_of_memory
from onetake.system.storage import surviving_folder
from onetake.training.budget import Budget, Clock
from onetake.training.checkpoints import Position, has_checkpoint, positions, seconds_trained
from onetake.training.devices import Devices
from onetake.training.loop import RunContext
from onetake.training.metrics import MetricsLog
from onetake.training.schedules import check_schedules

logger = logging.getLogger(__name__)

NAMED_SKIPS = 20
SECONDS_FOR_REPORT, SECONDS_FOR_DRY_READING = 4, 4

Data = Catalog | LatentFolder
Initial = Callable[[], VideoPipeline | None]


@dataclass(frozen=True)
class Run(RunContext):
    record: Record
    data: Data
    initial: Initial  # the model that `init` names. It is read on first use, so a run can outlive it
    tokenizer: Tokenizer | None  # the one to use, or to start from
    keeps_model: bool  # it has a finished one, which only another finished one may replace
    is_spent: bool  # it has had more than the budget that was asked for

    @property
    def frames(self) -> FrameCache:
        return FrameCache(cache_folder(self.config.cache, self.folder) / "frames")

    @property
    def latents(self) -> LatentCache:
        return LatentCache(cache_folder(self.config.cache, self.folder) / "latents")

    def budget(self, steps: int | None, share: float = 1) -> Budget:
        """For a stage: its steps, and its share of the minutes that are left when it begins."""
        minutes = self.config.minutes
        until = None if minutes is None else 60 * minutes - SECONDS_FOR_REPORT
        return Budget(steps, until, share, self.clock.later)

    def save_record(self) -> None:
        if self.devices.is_first:
            self.record.write(self.folder)


@contextmanager
def open_run(
    flags: Tree, file: Path | None, folder: Path, clock: Clock, *, generator: bool, dry: bool = False
) -> Iterator[Run]:
    """`file` is a config that lies under the flags. `generator` is false if only the tokenizer is trained.

    A `dry` run takes no lock, stores no setting, and may leave clips unread.
    """
    if not Path(flags["data"]["path"]).exists():
        raise DataError(f"There is no folder or file {flags['data']['path']}. Check the path.")
    from_file = read_tree(Path(file).expanduser()) if file else {}
    hydra = HydraConfig(from_file) if is_echolvfm_config(from_file) else None
    layers = Layers(hydra.settings(training_clips=1) if hydra else config_for_new_run(from_file), flags)

    # A run that has saved nothing has nothing to conflict with, so a corrected command just starts over.
    check_is_ours(folder)
    stored, record = _stored_run(folder, generator)
    if config := stored:
        config = settings.continued(config, flags if hydra else layers.given, folder, bool(record.spec))
        layers.facts = config.model_dump()
    for tracker in layers["trackers"]:
        require(tracker)
    initial = cache(lambda: _open_initial(layers) if generator and layers["init"] else None)

    devices = Devices(layers["device"], layers["precision"])
    with ExitStack() as stack, devices.together(), _naming_memory_settings():
        devices.on_first(lambda: mark(folder) if dry else stack.enter_context(locked(folder)))
        model = None if stored else initial()
        inherited = settings.settings_from_model(model, layers.data) if model else {}
        layers.derive(inherited)
        seconds = SECONDS_FOR_DRY_READING if dry else math.inf
        found = devices.on_first(lambda: _find_data(layers, folder, record, model, seconds))
        clips: Sequence[Entry | LatentClip] = found.clips
        if hydra:  # its epochs become steps once the clips are counted
            layers.file = layer(hydra.settings(sum(clip.split == "train" for clip in clips)))
        if hydra and config:
            counted = layers.file if len(clips) == len(record.clips) else _without_epochs(layers.file)
            config = settings.continued(config, merge(counted, flags), folder, bool(record.spec))
        if not stored:
            _derive_from_data(layers, found, inherited, devices.device)

        tokenizer = _find_tokenizer(layers, folder, record, initial, found, generator)
        config = _runnable(config or _new_config(layers, tokenizer, found), devices)
        if config.init_checkpoint is not None and not generator:
            raise ConfigError("--checkpoint chooses a generator's weights. Leave it out of train-tokenizer.")
        if not stored:
            _check_is_possible(config, model, tokenizer, found)
        if generator:
            check_labels(record, config.data.condition, clips, folder)

        reached, clock.earlier = positions(folder / "checkpoints"), seconds_trained(folder / "checkpoints")
        last = reached.get("generator" if generator else "tokenizer", Position())
        has_finished = last.percent == 100 or last.finished_step is not None
        is_kept = has_finished and surviving_folder(folder / ("model" if generator else "tokenizer")).exists()
        is_spent = False
        if stored:
            config, is_spent = settings.with_true_budget(config, stored, last, clock.earlier, is_kept)

        def warn_and_store() -> None:
            _warn_of(found, config.data)
            _warn_of_unused(layers.given, config)
            if not dry:
                _store(folder, config, record, found, is_new=not stored)
            elif not found.unread:
                record.notice_clips(clips, folder)

        devices.on_first(warn_and_store)
        logs_metrics = devices.is_first and not dry
        metrics = stack.enter_context(closing(MetricsLog(folder, config.trackers))) if logs_metrics else None
        given = (folder, config, devices, clock, metrics, record, found, initial, tokenizer)
        yield Run(*given, keeps_model=generator and is_kept, is_spent=is_spent)


def _derive_from_data(layers: Layers, found: Data, inherited: Tree, device: torch.device) -> None:
    layers.derive({"preset": settings.pick_preset(device, len(found.clips))})
    if isinstance(found, Catalog):
        minutes = None if layers["tokenizer.source"] else layers["minutes"]
        layers.derive({"data": {"size": size_for_budget(layers["preset"], minutes)}})
        derived = settings.settings_from_clips([entry.info for entry in found.entries], layers.data)
    else:
        statistics = str(found.statistics[0]) if len(found.statistics) == 1 else None
        derived = {"data": {"standardise": "per_channel", "latent_stats": statistics}}
    layers.derive(merge(derived, inherited))
    layers.derive({"tokenizer": {"space_factor": compression_for_size(layers["preset"], layers.data.size)}})
    has_text = layers["text.share"] and any(entry.caption for entry in found.entries)
    if not (layers.data.condition or layers["model.conditions"] or has_text):  # nothing to guide towards
        layers.derive({"flow": {"max_guidance": 1.0}})


def _new_config(layers: Layers, tokenizer: Tokenizer | None, found: Data) -> RunConfig:
    layers.facts = settings.settings_from_tokenizer(tokenizer) if tokenizer else {}
    if tokenizer and not layers["init"] and (size := tokenizer.config.get("trained_size")):
        layers.derive({"data": {"size": size}})  # its decoder knows the subject at that scale alone
    if _has_own_tokenizer(tokenizer, found):
        pixels = encoding_work(
            settings.training_pixels(found.entries, layers.data), layers["tokenizer.space_factor"]
        )
        views = views_for_budget(layers["preset"], pixels, layers["minutes"], layers["train.steps"])
        layers.derive({"data": {"views": views}})
    else:  # a pretrained VAE takes no detail network, and would take too long to encode augmented copies
        layers.derive({"detail": {"time_share": 0.0}})
    if layers["observe.share"] == 1:  # these two serve clips from noise alone, which it cannot make
        layers.derive({"sketch": {"time_share": 0.0}, "detail": {"time_share": 0.0}})
    if tokenizer and layers["init"]:  # the initial generator has learned this encoder's latents
        layers.derive(nested({"tokenizer.train.freeze": ["encoder"]}))
    return layers.settle()


def _has_own_tokenizer(tokenizer: Tokenizer | None, found: Data) -> bool:
    return isinstance(found, Catalog) and isinstance(tokenizer, FrameAutoencoder | None)


def _store(folder: Path, config: RunConfig, record: Record, found: Data, *, is_new: bool) -> None:
    """Write the config and the record, in an order that a kill at any point leaves usable."""
    if record.spec and not Seen.read(folder) and has_checkpoint(folder, "generator"):
        Seen.from_record(record.clips, found.clips, config).write(folder)  # format version 1 kept no list
    record.notice_clips(found.clips, folder)
    if seen := read_seen(folder):  # with its paths moved along with the run
        seen.write(folder)
    keep_earlier_config(folder, is_new)
    if not is_new:  # the record's place must never be newer than the config's paths
        write_config(folder, config)
    record.kept, record.place = found.kept, place_of(folder)
    record.write(folder)
    if is_new:
        write_config(folder, config)
        (folder / "metrics.jsonl").unlink(missing_ok=True)


def _stored_run(folder: Path, generator: bool) -> tuple[RunConfig | None, Record]:
    has_networks = any(surviving_folder(folder / name).exists() for name in ("model", "tokenizer"))
    if not (has_checkpoint(folder) or has_networks):
        return None, Record()
    config, record = settings.read_stored(folder / "config.yaml"), Record.read(folder)
    config = relocated(config, folder, record)
    if config.init and not (has_checkpoint(folder) or surviving_folder(folder / "model").exists()):
        return None, Record()  # the tokenizer is only a copy of the initial model's
    if generator:
        check_has_checkpoint(folder, "generator", "model")
    if not (record.spec or config.init):
        check_has_checkpoint(folder, "tokenizer", "tokenizer")
    if has_checkpoint(folder, "generator") and not record.spec:
        raise RunError(f"{folder / 'record.json'} is damaged or gone. {settings.restore_or_restart(folder)}")
    return config, record


def _without_epochs(hydra: Tree) -> Tree:
    """EchoLVFM counts in epochs, which would give other steps now that there are other clips."""
    counted = ("minutes", "train.steps", "train.schedule.warmup_iters")
    return nested({key: value for key, value in leaves(hydra) if key not in counted})


def _open_initial(layers: Layers) -> VideoPipeline:
    pipe = open_model(layers["init"])
    if layers["init_checkpoint"] is not None:
        load_checkpoint(pipe, Path(layers["init"]), layers["init_checkpoint"])
    return pipe


def _runnable(config: RunConfig, devices: Devices) -> RunConfig:
    """Refuse the names that only code above the schema knows, and state the precision that is used."""
    find_backbone(config.model)
    build_flow(config.flow)
    for name in config.model.conditions:
        find_condition(name)
    check_schedules(config.train)
    if config.precision != "auto":
        return config
    return config.model_copy(update={"precision": "bf16" if devices.dtype == torch.bfloat16 else "fp32"})


def _check_is_possible(
    config: RunConfig, initial: VideoPipeline | None, tokenizer: Tokenizer | None, found: Data
) -> None:
    backbone = find_backbone(config.model)
    if backbone.RETIRED and not (initial and isinstance(initial.generator, backbone)):
        raise ConfigError(
            f"The backbone '{config.model.type}' is retired, and only a stored model brings it. "
            "Leave model.type out. See CHANGELOG.md."
        )
    if config.detail.time_share and not _has_own_tokenizer(tokenizer, found):
        raise ConfigError(
            "A detail network needs the clips' pictures and a tokenizer of the present kind. "
            "Leave detail.time_share out."
        )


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


def _find_data(
    layers: Layers, folder: Path, record: Record, initial: VideoPipeline | None, seconds: float
) -> Data:
    data, cache = layers.data, cache_folder(layers["cache"], folder)
    # Holding out what the initial model has trained on would judge nothing.
    trained: dict[str, Split] = {c.digest: "train" for c in seen_by_initial(layers["init"], initial).clips}
    if is_latent_folder(Path(data.path)):
        return LatentFolder(data, LatentCache(cache / "latents"), record.splits(trained))
    return read_catalog(data, cache, record, earlier=trained, seconds=seconds)


def _warn_of(found: Data, data: DataSettings) -> None:
    ruined = resampling_notes(found.entries, data.fps, data.frames)
    skipped = [file for file in found.skipped if file.reason != PAIRED]
    for line in [*found.notes, *ruined, *skipped_lines(skipped)[:NAMED_SKIPS]]:
        logger.warning("%s", line)
    if skipped:
        logger.warning("Skipped %d in all. `onetake inspect` lists them.", len(skipped))


def _warn_of_unused(asked: Tree, config: RunConfig) -> None:
    given, used = dict(leaves(asked)), dict(leaves(config.model_dump()))
    for key in settings.TOKENIZER_FACTS:
        if given.get(key, used[key]) != used[key]:
            logger.warning("The loaded tokenizer makes %s %s, not %s.", key, used[key], given[key])
    if config.model.unet and "model.width" in given and "model.unet.widths" not in given:
        logger.warning("model.width has no effect, since model.unet gives the levels.")


def _find_tokenizer(
    layers: Layers, folder: Path, record: Record, initial: Initial, found: Data, generator: bool
) -> Tokenizer | None:
    source, init, channels = layers["tokenizer.source"], layers["init"], layers.data.channels
    is_latents, own = isinstance(found, LatentFolder), surviving_folder(folder / "tokenizer")
    # A run of format version 2 put its own scene into a given tokenizer, so only its model's copy fits.
    if source and not (record.spec and (folder / "scene.safetensors").exists()):
        # A folder of latents holds the VAE's own, unscaled.
        options = (
            {"scaled": False} if is_latents else {"channels": channels, "scaled": layers["tokenizer.scaled"]}
        )
        tokenizer = load_tokenizer(source, revision=record.tokenizer_revision, **options)
        record.tokenizer_revision = tokenizer.credits[-1].revision if tokenizer.credits else None
        return tokenizer
    if record.spec:
        copy = surviving_folder(folder / "model") / "tokenizer"
        kept = [path for path in (own, copy) if path.exists()]
        return _first_that_loads(kept, own) if kept or not is_latents else None
    if not init and has_checkpoint(folder, "tokenizer") and began_earlier(folder):
        return _first_that_loads([own] * own.exists(), own)  # nothing trains it on, so it is used as it is
    if init and not generator:
        return load_tokenizer(init, channels=channels)
    if (model := initial()) and not model.tokenizer and not is_latents:
        raise DataError(f"{init} has no tokenizer to encode videos with. Give --tokenizer.")
    return model.tokenizer if model else None


def _first_that_loads(copies: Sequence[Path], own: Path) -> Tokenizer:
    """The run holds its tokenizer twice, and its record notices if they are not the same."""
    if not copies:
        raise RunError(f"{own} is gone, and the run fits no other. Restore it, or give another --out.")
    try:
        return load_tokenizer(copies[0])
    except ModelError as error:
        if len(copies) == 1 or isinstance(error, NewerFormatError):
            raise
        logger.warning("%s is damaged, so the model's copy of it is used.", own)
        return load_tokenizer(copies[1])
