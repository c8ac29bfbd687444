"""The stages that embed the captions, and choose the numbers by which the generator is told them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from onetake.conditioning.text import Text, open_encoder
from onetake.conditioning.text_projection import fit_projection, summary
from onetake.config.schema import TextSettings
from onetake.data.batches import spread_evenly
from onetake.data.cache import Cache
from onetake.data.catalog import Catalog
from onetake.data.windows import cache_key
from onetake.errors import DataError, ModelError
from onetake.run.folder import cache_folder
from onetake.run.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say
from onetake.training.checkpoints import has_checkpoint

logger = logging.getLogger(__name__)

FITTED_CLIPS = 4096
DIGITS = 5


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
            text.check_encoder(encoder := open_encoder(text.encoder, text.revision))
            cache.write(key, {"vectors": encoder(captions)})
            say(f"Embedded {len(captions):,} captions.")

    run.devices.on_first(fill)
    with cache.open(key) as file:
        products.text, products.captions = text, dict(zip(captions, file.get_tensor("vectors"), strict=True))


def _inherited(run: Run) -> Text | None:
    """The initial model's weights fit its projection alone."""
    text = (initial := run.initial()) and initial.spec.text
    is_same = text and text.encoder == run.config.text.encoder
    return text.model_copy(update={"share": run.config.text.share}) if text and is_same else None


def _pinned(run: Run) -> Text | None:
    """Without a projection yet. Text files that merely lie beside the clips must not stop an offline run."""
    settings = run.config.text
    try:
        encoder = open_encoder(settings.encoder, None)
    except ModelError as error:
        if run.config.data.caption or settings.encoder != TextSettings().encoder:
            raise
        logger.warning("%s Training goes on without the captions in the .txt files.", error)
        return None
    pin = {"encoder": encoder.name, "revision": encoder.revision, "digest": encoder.digest}
    return Text.model_validate(pin | {"share": settings.share, "projection": [], "offset": []})


def project_captions(run: Run, products: Products) -> None:
    text, spec = products.text, products.spec
    if not (text and spec):
        return
    vectors = [products.captions.get(clip.entry.caption or "") for clip in products.clips]
    if not text.projection:
        text = text.model_copy(update=run.devices.on_first(lambda: _fitted(run, products, vectors)))
    products.spec = run.record.spec = spec.model_copy(update={"text": text})
    run.save_record()
    numbers = iter(text.project(torch.stack([vector for vector in vectors if vector is not None])))
    products.latents = [
        clip if vector is None else replace(clip, text=next(numbers))
        for clip, vector in zip(products.latents, vectors, strict=True)
    ]


def _fitted(run: Run, products: Products, vectors: Sequence[Tensor | None]) -> dict[str, list]:
    assert products.spec is not None
    pairs = zip(products.latents, vectors, strict=True)
    known = spread_evenly(
        [(c, each) for c, each in pairs if each is not None and c.split == "train"], FITTED_CLIPS
    )
    windows = (run.latents.window(clip, 0, clip.windows // 2)[0] for clip, _ in known)
    summaries = torch.stack([summary(products.spec.standardise(each)) for each in windows])
    projection, offset = fit_projection(torch.stack([vector for _, vector in known]), summaries)
    return {"projection": projection.round(decimals=DIGITS).tolist(), "offset": offset.tolist()}


def _plan(run: Run) -> str:
    entries = run.data.entries if isinstance(run.data, Catalog) else []
    if not (count := sum(bool(entry.caption) for entry in entries)):
        return ""
    settings = run.config.text
    return f"of {count:,} clips, read by {settings.encoder}" if settings.share else "not used"


CAPTIONS = Stage("captions", embed_captions, _plan)
TEXT = Stage("text", project_captions)
