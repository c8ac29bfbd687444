"""What a run is about to do, in words."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from onetake.config.presets import size_for_budget
from onetake.data.caches.latents import LatentClip
from onetake.data.catalog import Entry
from onetake.data.labels import Label
from onetake.data.labels.splits import FEWEST_HELD_OUT, strata
from onetake.data.windows import WindowedClip
from onetake.data.wording import listed, plural
from onetake.echolvfm.latents import LatentFolder
from onetake.media.finding.sequences import natural_key
from onetake.pipeline.output import describe_label
from onetake.run.setup.opening import Run
from onetake.run.setup.settings import size_of_clips
from onetake.run.stage import Stage
from onetake.system.processors import cores
from onetake.system.progress import duration
from onetake.system.terminal import printable

logger = logging.getLogger(__name__)

SPLITS, MOST_CLASSES = ("train", "val", "test"), 16
FEW_CLIPS, FEW_PATIENTS = 100, 3  # to train on: in all, and of a class


def describe_plan(
    run: Run, videos: Sequence[WindowedClip], stages: Sequence[Stage], steps: int | None
) -> str:
    config, devices, data = run.config, run.devices, run.config.data
    latents = run.data.clips if isinstance(run.data, LatentFolder) else []
    splits = Counter(clip.split for clip in run.data.clips)
    sizes = Counter([clip.size for clip in videos] + [clip.cells for clip in latents])
    kind = "latents" if latents else "grey (1 channel)" if data.channels == 1 else "colour (3 channels)"
    rate = f"at {data.fps:.4g} fps" if data.fps else "at their own rates"
    for_testing = f", {splits['test']:,} kept for testing" * bool(splits["test"])
    rows = {
        "Data": f"{splits['train']:,} clips to train on, {splits['val']:,} held out{for_testing}; {kind}",
        "Shapes": ", ".join(f"{height}x{width} ({count:,})" for (height, width), count in sizes.most_common())
        + ("; stills" if data.frames == 1 else f"; up to {data.frames} frames {rate}"),
    }
    if videos and not data.buckets:
        of_clips = size_of_clips([clip.entry.info for clip in videos], data)
        of_budget = size_for_budget(config.preset, config.minutes)
        rows["Size"] = f"{data.size} pixels; the clips allow {of_clips}, and the budget allows {of_budget}"
    rows |= {stage.name.capitalize(): line for stage in stages if stage.plan and (line := stage.plan(run))}
    where = plural(cores(), "CPU core") if devices.device.type == "cpu" else devices.device.type
    processes = f", {devices.count} processes ({config.parallel})" * (devices.count > 1)
    precision = str(devices.dtype).removeprefix("torch.")
    rows["Hardware"] = f"{where}{processes}, {precision}; preset {config.preset}"
    if config.minutes:
        left = max(60 * config.minutes - run.clock(), 0)
        rows["Time"] = f"{duration(left)} from now, of a budget of {config.minutes:g} minutes"
    else:
        rows["Time"] = f"{steps:,} steps"
    lines = [*run.data.explanations, *(f"{title:<10} {text}" for title, text in rows.items())]
    is_generator = any(stage.name == "generator" for stage in stages)
    return printable("\n".join([*lines, *(_advice(run, videos) if videos and is_generator else ())]))


def _advice(run: Run, videos: Sequence[WindowedClip]) -> Iterator[str]:
    training = [clip.entry for clip in videos if clip.entry.split == "train"]
    grey = sum(clip.entry.info.channels == 1 for clip in videos)
    if run.config.data.channels == 3 and 2 * grey > len(videos) and not run.tokenizer:
        yield f"{grey:,} of the clips are grey. If colour means nothing here, give --set data.channels=1."
    if len(training) < FEW_CLIPS:
        yield (
            f"The clips are too few: a model of {len(training):,} is likely to copy them. Add clips, or give "
            "--init a run that was trained on more."
        )
    if (held_out := len(videos) - len(training)) < FEWEST_HELD_OUT:
        yield f"Only {held_out} clips are held out, and guarding against copies takes {FEWEST_HELD_OUT}."
    for name in run.config.data.condition:
        patients = defaultdict(set)
        for entry in training:
            if isinstance(value := entry.labels.get(name), str):
                patients[value].add(entry.group)
        if thin := sorted(value for value, each in patients.items() if len(each) < FEW_PATIENTS):
            yield f"Under {FEW_PATIENTS} patients have {name} {listed(thin, 5)}, so samples will show them."


def split_rows(run: Run) -> list[list[str]]:
    """For all clips and for each class: the clips in each split, and in brackets their patients."""
    clips: Sequence[Entry | LatentClip] = run.data.clips
    rows = [[f"Clips ({run.config.data.group or 'groups'})", *SPLITS]]
    for name in (None, *run.config.data.condition):
        classes: dict[Label, list[int]] = defaultdict(list)
        for at, value in enumerate(strata([clip.labels.get(name or "") for clip in clips])):
            classes[value].append(at)
        shown = sorted(classes, key=lambda value: -len(classes[value]))[:MOST_CLASSES]
        for value in sorted(shown, key=lambda value: natural_key(describe_label(value))):
            sides = ([clips[i].group for i in classes[value] if clips[i].split == split] for split in SPLITS)
            title = f"{name} {describe_label(value)}" if name else "all"
            rows.append([title, *(f"{len(side):,} ({len(set(side)):,})" for side in sides)])
        rows += [[f"{name}: {len(classes) - len(shown):,} more", "", "", ""]] * (len(classes) > len(shown))
    return rows


def warn_of_classes(run: Run) -> None:
    for name in run.config.data.condition:
        sides: dict[str, set[bool]] = defaultdict(set)
        for clip in run.data.clips:
            if isinstance(value := clip.labels.get(name), str):
                sides[value].add(clip.split == "train")
        for side, sentence in (
            (False, "No training clip has %s %s, so the model will not learn it. Move one to train."),
            (True, "No held-out clip has %s %s, so no evaluation can judge it."),
        ):
            if alone := [value for value, found in sides.items() if found == {side}]:
                logger.warning(sentence, name, listed(sorted(alone), 5))
