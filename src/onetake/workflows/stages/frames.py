"""The stage that decodes the clips into the frame cache, with their burned-in text blanked."""

from dataclasses import replace

from onetake.data.catalog.contact_sheet import write_contact_sheet
from onetake.data.catalog.describing import text_found
from onetake.data.wording import cached_or_made
from onetake.run.setup.inherited_text import refuse_inherited_text
from onetake.run.setup.opening import Run
from onetake.run.stage import Products, Stage
from onetake.system.progress import say

SHEET = "blanked.png"


def decode_clips(run: Run, products: Products) -> None:
    devices, clips = run.devices, products.clips
    if not clips:
        return
    decoded = devices.total(run.frames.fill(clips[devices.rank :: devices.count], run.config.data))
    say(cached_or_made("Decoded", decoded, len(clips), "clips"))
    devices.on_first(lambda: _write_sheet(run, is_stale=bool(decoded)))
    devices.on_first(lambda: refuse_inherited_text(run, clips[0]))


def _write_sheet(run: Run, is_stale: bool) -> None:
    entries, crop = [entry for entry in run.data.entries if entry.info.blanked], run.config.data.crop
    if crop:
        entries = [replace(entry, info=entry.info.cropped(crop)) for entry in entries]
    if not entries:
        (run.folder / SHEET).unlink(missing_ok=True)
    elif is_stale or not (run.folder / SHEET).exists():
        write_contact_sheet(run.folder / SHEET, entries)


def describe_text(run: Run) -> str:
    if not (infos := [entry.info for entry in run.data.entries]):
        return ""
    sheet = f"; {run.folder / SHEET} shows where" * any(info.blanked for info in infos)
    return f"burned-in text {text_found(infos, run.config.data)}{sheet}"


FRAMES = Stage("frames", decode_clips, describe_text)
