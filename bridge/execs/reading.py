"""A file in memory, and the part of it that a read asks for. These calls block."""

import mimetypes
from pathlib import Path

from bridge.execs import disk
from bridge.execs.text import Document
from bridge.model.frozen import frozen
from bridge.model.limits import KIB, MIB
from bridge.model.operations import Read
from bridge.model.outcomes import Binary, FileText, ToolError, line_count

_MAX_LOADED_BYTES = 32 * MIB
# The old form must give whole files, since the service edits what it has read.
_MAX_RAW_BYTES = 4 * MIB
_MAX_PAGE_CHARACTERS = 64 * KIB
_MAX_PAGE_LINES = 2000
_STRIDE = 16 * KIB


@frozen
class Loaded:
    data: bytes
    size: int
    # None for a binary file.
    document: Document | None

    @classmethod
    def from_disk(cls, path: Path) -> "Loaded":
        data, size = disk.read_file(path, _MAX_LOADED_BYTES)
        return cls(data, size, Document.decode(data, is_whole=size == len(data)))

    @property
    def is_whole(self) -> bool:
        return self.size == len(self.data)


def _after_lines(text: str, count: int) -> int:
    """It makes no list of lines, which would take many times the text's own memory."""
    position = 0
    while (
        position < len(text) and (feeds := text.count("\n", position, position + _STRIDE)) < count
    ):
        position, count = position + _STRIDE, count - feeds
    for _ in range(count if position < len(text) else 0):
        position = text.index("\n", position) + 1
    return min(position, len(text))


def page_of(read: Read, loaded: Loaded, document: Document) -> FileText:
    whole, offset = document.text, read.offset or 1
    total = line_count(whole)
    first = offset - 1 if offset > 0 else max(total + offset, 0)
    if not loaded.is_whole and (offset < 0 or first >= total):
        raise ToolError(f"The file is too large to read past line {total}. Use grep or a command.")
    if first and first >= total:
        raise ToolError(f"Line {offset} is past the end: the file has {total} lines.")
    end = min(first + (read.limit or total), total)
    start, stop = (
        _after_lines(whole, count)
        for count in (first, end if read.raw else min(end, first + _MAX_PAGE_LINES))
    )
    text = whole[start : min(stop, start + (_MAX_RAW_BYTES if read.raw else _MAX_PAGE_CHARACTERS))]
    is_too_long = len(text) < stop - start
    if is_too_long and "\n" in text:
        text = text[: text.rindex("\n") + 1]
    last = first + line_count(text)
    is_cut = is_too_long or last < end or (end == total and not loaded.is_whole)
    if not read.raw and (is_cut or last < total):
        part = "a part of line " if is_too_long and "\n" not in text else f"lines {first + 1}-"
        text += f"\n[Cut: {part}{last} of {total}{'' if loaded.is_whole else ' or more'}."
        text += f" Go on with offset={last + 1}.]" if last < total else "]"
    return FileText(text, total, loaded.size, truncated=is_cut)


def binary_of(path: Path, loaded: Loaded) -> Binary:
    if loaded.size > _MAX_RAW_BYTES:
        raise ToolError(f"That is a binary file of {loaded.size:,} bytes, too large to read.")
    kind = mimetypes.guess_type(path.name)[0]
    return Binary(
        f"[A binary file of {loaded.size:,} bytes, {kind or 'of no known type'}.]",
        loaded.data,
        kind,
    )
