"""What a run stores just before an update, and at no other time."""

from onetake.run.evidence.clips import seen_by_initial
from onetake.run.folder.seen import Seen, SeenClip
from onetake.run.setup.opening import Run
from onetake.run.stage import Products
from onetake.system.hardware import environment
from onetake.training.checkpoints import has_checkpoint


def seen_after_update(run: Run, products: Products) -> Seen:
    seen = Seen.read(run.folder) if has_checkpoint(run.folder, "generator") else None
    seen = seen or seen_by_initial(run.config.init, run.initial())
    keys = {clip.entry.name: clip.key for clip in products.clips}
    training = [clip for clip in products.latents if clip.split == "train"]
    return seen.with_clips([SeenClip(name=c.name, digest=c.digest, key=keys.get(c.name)) for c in training])


def note_update(run: Run, products: Products) -> None:
    """Record the training clips before the first update, so that a kill cannot leave one unlisted."""
    if products.latents:
        seen_after_update(run, products).write(run.folder)
    used = environment(run.devices.device) | {"precision": run.config.precision}
    if (used := used | {"processes": str(run.devices.count)}) not in run.record.made_with:
        run.record.made_with.append(used)
        run.save_record()
