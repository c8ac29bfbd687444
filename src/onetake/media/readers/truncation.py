"""Tell a cut-off container by the lengths it declares.

FFmpeg decodes what is left of one without complaint, and a header's frame count is too often wrong to
show the loss.
"""

from pathlib import Path
from typing import BinaryIO


def is_cut_off(path: Path, demuxer: str) -> bool:
    size = path.stat().st_size
    with path.open("rb") as file:
        if demuxer.startswith("mov"):
            return _mp4_end(file, size) > size
        if demuxer.startswith("matroska"):
            return _matroska_end(file) > size
        if demuxer == "avi":
            length = int.from_bytes(file.read(8)[4:], "little")
            return length != 0xFFFFFFFF and length + 8 > size + 1  # the last padding byte may be absent
        if demuxer == "gif":
            file.seek(max(0, size - 256))
            return b"\x00;" not in file.read()  # the end of the last block, then the trailer
    return False


def _mp4_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end + 8 <= size:
        file.seek(end)
        head = file.read(16)
        length = int.from_bytes(head[:4])
        if length == 1:
            length = int.from_bytes(head[8:])
        # 0 runs to the end of the file, and cameras append data of their own after the last box.
        if length < 8 or (end + length > size and head[4:8] not in (b"mdat", b"moof", b"moov")):
            break
        end += length
    return end


def _matroska_end(file: BinaryIO) -> int:
    end = 0
    for _ in ("header", "segment"):
        file.seek(end + 4)  # past the element's id
        head = file.read(8)
        if not any(head[:1]):
            return 0
        width = 9 - head[0].bit_length()  # a length's leading zeros count its bytes
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[:width]) & unknown
        if length == unknown:  # a live recording
            return 0
        end += 4 + width + length
    return end
