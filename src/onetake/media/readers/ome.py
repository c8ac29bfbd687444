"""OME-TIFF's description: which page of this file shows which time, slice and channel, and when."""

from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from onetake.media.readers.stack import in_millimetres, positive
from onetake.media.timeline import seconds_in


class OmeImage(NamedTuple):
    """One OME image."""

    pages: dict[tuple[int, int, int], int]  # by time, slice and channel
    order: str  # T, Z and C, from the slowest to the fastest
    interval: float | None  # seconds
    times: dict[tuple[int, int, int], float]
    pixel: tuple[float | None, ...]  # its width and height in millimetres


def positions(description: str, file_name: str, page_count: int) -> list[OmeImage]:
    """The images with pages in this file. A description may cover a set of files, which are not opened."""
    try:
        root = ElementTree.fromstring(description)
    except ElementTree.ParseError:
        return []
    found = []
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        order = pixels.attrib["DimensionOrder"][:1:-1]
        pages = dict(_pages(pixels, order, (root.get("UUID"), file_name), page_count))
        step, unit = positive(pixels.get("TimeIncrement")), seconds_in(pixels.get("TimeIncrementUnit", "s"))
        sides = [(pixels.get(f"PhysicalSize{x}"), pixels.get(f"PhysicalSize{x}Unit", "um")) for x in "XY"]
        if pages:
            interval, pixel = step * unit if step and unit else None, tuple(starmap(in_millimetres, sides))
            found.append(OmeImage(pages, order, interval, _times(pixels), pixel))
    return found


def _pages(
    pixels: ElementTree.Element, order: str, own: tuple[str | None, str], page_count: int
) -> Iterator[tuple[tuple[int, int, int], int]]:
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in order}
    channel = pixels.find("{*}Channel")
    # The colours of an RGB page count as channels, but share that page.
    sizes["C"] = max(1, sizes["C"] // int(1 if channel is None else channel.get("SamplesPerPixel", 1)))
    shape = [sizes[axis] for axis in order]
    for block in pixels.iterfind("{*}TiffData"):
        file = block.find("{*}UUID")
        if file is not None and not (file.text == own[0] if own[0] else file.get("FileName") == own[1]):
            continue
        first_page = int(block.get("IFD", 0))
        count = int(block.get("PlaneCount", 1 if "IFD" in block.attrib else page_count))
        corner = [int(block.get(f"First{axis}", 0)) for axis in order]
        if any(start >= side for start, side in zip(corner, shape, strict=True)):
            continue
        first = int(np.ravel_multi_index(corner, shape))
        for offset in range(min(count, page_count - first_page, int(np.prod(shape)) - first)):
            at = dict(zip(order, map(int, np.unravel_index(first + offset, shape)), strict=True))
            yield (at["T"], at["Z"], at["C"]), first_page + offset


def _times(pixels: ElementTree.Element) -> dict[tuple[int, int, int], float]:
    times = {}
    for plane in pixels.iterfind("{*}Plane"):
        if "DeltaT" in plane.attrib and (unit := seconds_in(plane.get("DeltaTUnit", "s"))):
            time, depth, channel = (int(plane.get(f"The{axis}", 0)) for axis in "TZC")
            times[time, depth, channel] = float(plane.attrib["DeltaT"]) * unit
    return times
