"""Notes that count and name what they are about."""

from collections import defaultdict
from collections.abc import Sequence

from onetake.media.clip import Skipped

_NAMED, _NAMED_SKIPS = 10, 30


def listed(items: Sequence[str], most: int = _NAMED) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count > 1)}"


def counted(noun: str, state: str, items: Sequence[str]) -> str:
    return f"{plural(len(items), noun)} {state}: {listed(items)}."


def cached_or_made(verb: str, made: int, total: int, noun: str) -> str:
    if not made:
        return f"All {total:,} {noun} are {verb.lower()} already."
    return f"{verb} {made:,} of {total:,} {noun}." + " The others were in the cache." * (made < total)


def about_clips(names: Sequence[str], sentences: str) -> str:
    return f"{listed(names, 5)}: {sentences}"


def skipped_lines(skipped: Sequence[Skipped]) -> list[str]:
    """A line for each reason, since thousands of masks would bury the one file that is damaged."""
    by_reason = defaultdict(list)
    for file in skipped:
        by_reason[file.reason].append(file.path)
    return [f"Skipped {listed(paths, _NAMED_SKIPS)}: {reason}" for reason, paths in by_reason.items()]
