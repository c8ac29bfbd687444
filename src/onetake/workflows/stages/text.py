"""The stages that embed the captions, and fit the projection from text to the generator's condition."""

import logging
from dataclasses import replace

import torch

from onetake.conditioning.text import Text, open_encoder
from onetake.conditioning.text_projection import TextProjection, fit_projection, summary, with_fillers
from onetake.config.schema import TextSettings
from onetake.data.batches import spread_evenly
from onetake.data.caches.store import Cache
from onetake.data.randomness import rng_at
from onetake.data.windows import cache_key
from onetake.errors import DataError, ModelError
from onetake.models.pixels import to_unit_range
from onetake.models.text_encoder import mean_vector
from onetake.run.folder.record import cache_folder
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.training.checkpoints import has_checkpoint

logger = logging.getLogger(__name__)

FITTED_CLIPS, FITTED_TEXTS, MOST_WORDINGS = 2048, 4096, 4


def embed_captions(run: Run, products: Products) -> None:
    """Before anything is trained, so that an encoder which cannot be had costs no time."""
    config, text = run.config, run.record.spec and run.record.spec.text
    captions = sorted({clip.entry.caption for clip in products.clips if clip.entry.caption})
    if not config.text.share or not (captions or config.data.caption or text):
        return
    if not text and has_checkpoint(run.folder, "generator"):
        logger.warning(
            "This run began without captions, and goes on without. "
            "To use them, give another --out and --init %s.",
            run.folder,
        )
        return
    if not any(clip.entry.caption for clip in products.clips if clip.entry.split == "train"):
        raise DataError(
            "No training clip has a caption. "
            "Fill in the --caption column, or put a .txt file beside each clip."
        )
    if not (text := text or _inherited(run) or run.devices.on_first(lambda: _pinned(run))):
        return
    cache, key = Cache(cache_folder(config.cache, run.folder) / "text"), cache_key(text.digest, captions)

    def fill() -> None:
        if not cache.intact([key]):
            vectors = [mean_vector(tokens) for tokens in text.checked_encoder()(captions)]
            cache.write(key, {"vectors": torch.stack(vectors)})
            say(f"Embedded {len(captions):,} captions.")

    run.devices.on_first(fill)
    with cache.open(key) as file:
        products.text, products.captions = text, dict(zip(captions, file.get_tensor("vectors"), strict=True))


def _inherited(run: Run) -> Text | None:
    """The initial model's text projection, which is the only one that its weights fit."""
    text = (initial := run.initial()) and initial.spec.text
    is_same = text and text.encoder == run.config.text.encoder
    return text.model_copy(update={"share": run.config.text.share}) if text and is_same else None


def _pinned(run: Run) -> Text | None:
    """Pin the encoder's revision. Offline, a run that did not ask for captions goes on without."""
    settings = run.config.text
    try:
        encoder = open_encoder(settings.encoder, None)
    except ModelError as error:
        if run.config.data.caption or settings.encoder != TextSettings().encoder:
            raise
        logger.warning("%s Training goes on without the captions in the .txt files.", error)
        return None
    pin = {"encoder": encoder.name, "revision": encoder.revision, "digest": encoder.digest}
    return Text.model_validate(pin | {"share": settings.share})


def read_captions(run: Run, products: Products) -> None:
    text, spec = products.text, products.spec
    if not (text and spec):
        return
    captioned = [clip for clip in products.clips if clip.entry.caption in products.captions]
    summaries = {
        clip.entry.name: summary(to_unit_range(run.frames.window(clip, len(clip.starts) // 2)))
        for clip in captioned
    }
    training = spread_evenly([clip.entry for clip in captioned if clip.entry.split == "train"], FITTED_CLIPS)

    def fitted() -> TextProjection:
        encoder, captions = text.checked_encoder(), [each.caption or "" for each in training]
        fillers, rng = encoder.common_words(), rng_at("fillers")
        more = range(min(MOST_WORDINGS, FITTED_TEXTS // len(captions)) - 1)
        wordings = [captions, *([with_fillers(each, fillers, rng) for each in captions] for _ in more)]
        tokens, *reworded = ([each.half() for each in encoder(wording)] for wording in wordings)
        return fit_projection(tokens, torch.stack([summaries[each.name] for each in training]), reworded)

    reading = text.reading or run.devices.on_first(fitted)
    told = text.model_copy(update={"reading": reading})
    products.spec = run.record.spec = spec.model_copy(update={"text": told})
    run.save_record()
    names = [clip.entry.name for clip in captioned]
    vectors = torch.stack([products.captions[clip.entry.caption or ""] for clip in captioned])
    numbers = dict(zip(names, reading.of_clips(torch.stack([*summaries.values()]), vectors), strict=True))
    products.latents = [replace(clip, text=numbers.get(clip.name)) for clip in products.latents]


def _plan(run: Run) -> str:
    if not (count := sum(bool(entry.caption) for entry in run.data.entries)):
        return ""
    settings = run.config.text
    return f"of {count:,} clips, read by {settings.encoder}" if settings.share else "not used"


CAPTIONS = Stage("captions", embed_captions, _plan)
TEXT = Stage("text", read_captions)
