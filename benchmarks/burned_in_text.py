"""How much planted text is blanked, how many clips without text lose a pixel, and what the search costs.

Give it folders of real clips. Every second clip, and other fonts and seeds, served to choose the search's
thresholds: `--tuning` takes those, and by default it takes the rest.
"""

import argparse
import string
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import numpy as np
from harness import print_table
from PIL import Image, ImageDraw, ImageFont

from onetake.data.catalog import Entry
from onetake.data.catalog.contact_sheet import write_contact_sheet
from onetake.media import ClipInfo, Source, discover, probe, read_frames, write_video
from onetake.media.reading import read_whole
from onetake.media.text.blanking import blanked, text_in
from onetake.media.text.sampled_frames import HeldFrames

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
TUNING_FONTS = ("DejaVuSans", "DejaVuSansMono", "DejaVuSans-Bold", "STIXGeneral")
REPORTED_FONTS = ("Aileron", "cmss10", "cmtt10", "STIXGeneralBol")
FRAMES = 12
COLOURS = ((255, 255, 255), (255, 255, 255), (200, 200, 200), (255, 255, 0), (0, 255, 255))


@dataclass(frozen=True)
class Kind:
    side: int  # the frame's height
    em: int  # the font's size in pixels. Capitals are about 0.7 of it
    on_black: bool
    how: str = ""

    def __str__(self) -> str:
        return (
            f"{self.em} px {'on black' if self.on_black else 'over tissue'}{', ' * bool(self.how)}{self.how}"
        )


_SIZES = {112: (9, 16), 360: (11, 30), 1080: (16, 64)}
KINDS = [Kind(side, em, black) for side, ems in _SIZES.items() for em in ems for black in (True, False)]
HARDER = [
    Kind(360, 14, False, "in a sixth of the frames"),
    Kind(360, 14, False, "other digits in each frame"),
    Kind(360, 14, False, "half transparent"),
    Kind(360, 14, True, "upright"),
    Kind(112, 8, True, "three close lines"),
]


def words(rng: np.random.Generator) -> str:
    def name() -> str:
        return "".join(rng.choice(list(string.ascii_uppercase), rng.integers(3, 8)))

    date = f"{rng.integers(1930, 2020)}-{rng.integers(1, 13):02}-{rng.integers(1, 29):02}"
    choices = (
        f"{name()}, {name()} {date}",
        f"{name().title()} {name().title()}",
        f"ID {rng.integers(1e8)}",
        date,
    )
    return choices[rng.integers(len(choices))]


def lettering(text: str, font: str, em: int, longest: int) -> np.ndarray:
    """The ink's opacity, 0 to 1. The text is cut to fit."""
    face = ImageFont.load_default(em) if font == "Aileron" else ImageFont.truetype(FONTS / f"{font}.ttf", em)
    while face.getlength(text) > longest:
        text = text[:-1]
    picture = Image.new("L", (longest + em, 2 * em))
    ImageDraw.Draw(picture).text((2, 2), text, 255, face)
    return np.asarray(picture.crop(picture.getbbox()), np.float32) / 255


def plant(
    source: Source, kind: Kind, fonts: Sequence[str], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A clip with one line of text, and where that has ink. The largest frames are 4:3."""
    info, size = probe(source), (kind.side, kind.side * 4 // 3 if kind.side > 1000 else kind.side)
    indices = np.linspace(0, info.frames - 1, FRAMES).round().astype(int).tolist()
    frames = read_frames(source, info, indices, fps=None, size=size, channels=3)
    font, colour = rng.choice(fonts), np.array(COLOURS[rng.integers(len(COLOURS))])
    texts = [words(rng)] * FRAMES
    if kind.how == "other digits in each frame":
        texts = [f"12:{rng.integers(60):02}:{rng.integers(60):02}.{rng.integers(1000):03}" for _ in texts]
    inks = [lettering(text, font, kind.em, size[1] - 8) for text in texts]
    if kind.how == "three close lines":
        lines = [lettering(words(rng), font, kind.em, size[1] - 8) for _ in range(3)]
        inks = [np.vstack([np.pad(ink, ((0, 2), (0, size[1] - 6 - ink.shape[1]))) for ink in lines])] * FRAMES
    inks = [np.rot90(ink) if kind.how == "upright" else ink for ink in inks]
    height, width = np.max([ink.shape for ink in inks], axis=0)
    if kind.on_black:  # in a bar along an edge
        y, x = (rng.integers(2, room - 1) for room in (size[0] - height, size[1] - width))
        if kind.how == "upright":
            x, frames[:, :, : width + 8] = 4, 0
        else:
            y = rng.choice([3, size[0] - height - 3])
            frames[:, y - 3 : y + height + 3] = 0
    else:  # the brightest of three places
        places = rng.integers(0, (size[0] - height, size[1] - width), (3, 2))
        y, x = max(places, key=lambda at: frames[0, at[0] : at[0] + height, at[1] : at[1] + width].mean())
    first = rng.integers(FRAMES - 1)
    inked = np.zeros(frames.shape[:3], bool)
    for number in range(first, first + 2) if kind.how == "in a sixth of the frames" else range(FRAMES):
        ink = inks[number][..., None]
        area = np.s_[number, y : y + ink.shape[0], x : x + ink.shape[1]]
        opacity = ink / 2 if kind.how == "half transparent" else ink
        frames[area], inked[area] = frames[area] * (1 - opacity) + colour * opacity, ink[..., 0] > 0.2
    return frames, inked


def searched(source: Source) -> tuple[ClipInfo, float]:
    """As training searches it, and the processor seconds that this adds to probing it."""
    info, start = probe(source, held := HeldFrames()), time.process_time()
    return blanked(info, text_in(source, info, held)), time.process_time() - start


def planted_rows(
    sources: Sequence[Source], kinds: Sequence[Kind], count: int, tuning: bool, seed: int
) -> Iterator[list[str]]:
    """Through an H.264 file and back. A line counts only if every pixel of its ink comes back black."""
    whole = []
    for kind in kinds:
        rng, left, seconds = np.random.default_rng([seed, tuning, *str(kind).encode(), kind.side]), [], 0.0
        for _ in range(count):
            fonts = TUNING_FONTS if tuning else REPORTED_FONTS
            frames, inked = plant(sources[rng.integers(len(sources))], kind, fonts, rng)
            with TemporaryDirectory() as folder:
                write_video(file := Path(folder, "clip.mp4"), frames, 25)
                info, taken = searched(Source(file))
                read, seconds = read_whole(Source(file), info).frames, seconds + taken
            left.append(read[inked].any(axis=1).mean())
        whole += [share == 0 for share in left]
        found = [f"{left.count(0)} of {count}", f"{1 - np.mean(left):.1%}", f"{1000 * seconds / count:.0f}"]
        yield [str(kind.side), str(kind), *found]
    yield ["all", "", f"{sum(whole)} of {len(whole)} ({np.mean(whole):.1%})", "", ""]


def untouched_row(folder: Path, sources: Sequence[Source], sheets: Path | None) -> list[str]:
    """Real clips may have text of their own, which only a look at the sheet tells from a false find."""
    changed, seconds = [], 0.0
    for source in sources:
        info, taken = searched(source)
        seconds += taken
        if info.blanked:
            changed.append(Entry(source.path.name, source, info, "", {}, "train"))
    if sheets and changed:
        write_contact_sheet(sheets / f"{folder.name}.png", changed)
    return [folder.name, f"{len(changed)} of {len(sources)}", f"{1000 * seconds / len(sources):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="+", type=Path, help="folders of clips to plant text on")
    parser.add_argument("--others", nargs="*", type=Path, default=[], help="folders that are only searched")
    parser.add_argument("--count", type=int, default=30, help="clips of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--sheets", type=Path, help="a folder for pictures of what was blanked in real clips")
    given = parser.parse_args()
    halves = {each: discover(each)[0][not given.tuning :: 2] for each in given.scans + given.others}
    rows = [untouched_row(folder, sources, given.sheets) for folder, sources in halves.items()]
    print_table(["clips as they are", "blanked", "processor ms a clip"], rows)
    # As many from each folder, however many it holds.
    fewest = min(len(halves[each]) for each in given.scans)
    scans = [source for each in given.scans for source in halves[each][:: len(halves[each]) // fewest]]
    for kinds in (KINDS, HARDER):
        header = ["frame height", "text", "lines wholly blanked", "ink blanked", "processor ms a clip"]
        print_table(header, list(planted_rows(scans, kinds, given.count, given.tuning, given.seed)))


if __name__ == "__main__":
    main()
