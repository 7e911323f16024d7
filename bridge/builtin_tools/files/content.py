"""A file in memory: its encoding and line ends, edits of its text, and the page that is read.

Models drop carriage returns and byte order marks without meaning to, so both are put back from the
file as it was. These calls block.
"""

import codecs
import mimetypes
import re
from array import array
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from bridge.builtin_tools.disk import read_file
from bridge.builtin_tools.paths import Workspace
from bridge.model.limits import KIB, MIB
from bridge.model.outcomes import Binary, FileText, ToolError, line_count
from bridge.model.text import NotTextError, decode_with_encoding

if TYPE_CHECKING:
    # The plain search starts anew for each call, and these are slow to import.
    from bridge.model.operations import Read, Replacement

_MARK = "\ufeff"
_ENDED_LINE = re.compile(r"(?m)^(.*?)(\r?\n)")
_MAX_LOADED_BYTES = 32 * MIB
# The old form must give whole files, since the service edits what it has read.
_MAX_RAW_BYTES = 4 * MIB
_MAX_PAGE_CHARACTERS = 64 * KIB
_MAX_PAGE_LINES = 2000
_STRIDE = 16 * KIB


def split_lines(text: str) -> list[str]:
    """Split after each line feed. `str.splitlines` knows more line ends than editors count."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def differ_only_in_ends(old: str, new: str) -> bool:
    return old != new and with_lf(old) == with_lf(new)


def with_ends_of(old: str, text: str) -> str:
    """Return `text` with the line ends of `old`.

    Where `old` has both kinds, a line that was there keeps its end, and a new one takes that of
    the line before. If `text` has a CRLF too, it is taken to know best.
    """
    feeds, pairs = old.count("\n"), old.count("\r\n")
    if not feeds or (0 < pairs < feeds and "\r\n" in text):
        return text
    if pairs in (0, feeds):
        return with_lf(text).replace("\n", "\r\n" if pairs else "\n")
    ends: dict[str, deque[str]] = defaultdict(deque)
    for line, end in _ENDED_LINE.findall(old):
        ends[line].append(end)
    *lines, rest = text.split("\n")
    end, ended = next(iter(ends.values()))[0], []
    for line in lines:
        end = ends[line].popleft() if ends.get(line) else end
        ended.append(line + end)
    return "".join(ended) + rest


def _only_place(text: str, old: str, number: int) -> int:
    if not old:
        raise ToolError(f"Edit {number}: old_text is empty. To make a file, write it.")
    if (start := text.find(old)) < 0:
        problem = "old_text is not in the file. Read it, and copy it exactly."
        raise ToolError(f"Edit {number}: {problem}")
    if text.find(old, start + 1) >= 0:
        raise ToolError(f"Edit {number}: old_text occurs more than once. Give more of it.")
    return start


@frozen
class Document:
    """A file's text, with what it takes to encode that to the same bytes. It lasts for a call."""

    text: str
    encoding: str = "utf-8"
    has_mark: bool = False

    @classmethod
    def decode(cls, data: bytes, name: str, *, is_whole: bool = True) -> "Document":
        """Decode a file, or its start. Raises NotTextError."""
        text, encoding = decode_with_encoding(data, name, is_whole=is_whole)
        return cls(text, encoding, encoding != "utf-8" or data.startswith(codecs.BOM_UTF8))

    def encode(self, text: str) -> bytes:
        return (_MARK * self.has_mark + text).encode(self.encoding)

    def rewritten(self, text: str) -> str:
        """Return what a write of this text leaves in the file.

        The file's line ends stay, since models drop carriage returns without meaning to. A write
        that changes nothing but the ends does mean to.
        """
        text = text.removeprefix(_MARK) if self.has_mark else text
        return text if differ_only_in_ends(self.text, text) else with_ends_of(self.text, text)

    def edited(self, edits: Sequence["Replacement"]) -> str:
        """Return the text with the edits made. Each must match the unedited text exactly once.

        Line ends of either kind match, since the model seldom sees the difference.
        """
        if not edits:
            raise ToolError("No edits were given.")
        text, plain, spans = self.text, with_lf(self.text), []
        # The places in `plain` of the line feeds that have lost a carriage return.
        pairs = enumerate(re.finditer("\r\n", text))
        shortened = array("q", (pair.start() - before for before, pair in pairs))
        for number, edit in enumerate(edits, 1):
            old = with_lf(edit.old_text)
            at = _only_place(plain, old, number)
            start, end = (each + bisect_left(shortened, each) for each in (at, at + len(old)))
            spans.append((start, end, self._replacement(edit, start, end)))
        spans.sort()
        if any(first[1] > second[0] for first, second in pairwise(spans)):
            raise ToolError("Two edits overlap. Join them into one.")
        pieces, done = [], 0
        for start, end, new in spans:
            pieces += [text[done:start], new]
            done = end
        return "".join([*pieces, text[done:]])

    def _replacement(self, edit: "Replacement", start: int, end: int) -> str:
        if differ_only_in_ends(edit.old_text, edit.new_text):
            return edit.new_text
        lines = self.text[start : self.text.find("\n", end - 1) + 1 or None]
        return with_ends_of(lines if "\n" in lines else self.text, edit.new_text)


def _is_media(path: Path) -> bool:
    kind = mimetypes.guess_type(path.name)[0] or ""
    return kind.startswith(("image/", "audio/")) and kind != "image/svg+xml"


@frozen
class Loaded:
    """A file as one call found it: text, binary data, or text that does not decode."""

    data: bytes
    size: int
    # None unless it is text.
    document: Document | None
    # Where the file does not decode, if it is not binary. A buffer may still give it a document.
    flaw: str = ""
    # The byte order mark, if an editor has it in its text and so expects it back.
    editors_mark: str = ""

    @classmethod
    def from_disk(cls, workspace: Workspace, path: Path) -> "Loaded":
        data, size = read_file(path, _MAX_LOADED_BYTES)
        if path.is_relative_to(workspace.terminals):
            # A command's output is for display, and may have been cut inside a character.
            return cls(data, size, Document(data.decode(errors="replace")))
        if path.suffix.lower() == ".pdf":
            return cls(data, size, None)
        try:
            document = Document.decode(data, workspace.shown(path), is_whole=size == len(data))
        except NotTextError as error:
            return cls(data, size, None, "" if b"\0" in data or _is_media(path) else error.cause)
        return cls(data, size, None if "\0" in document.text else document)

    @classmethod
    def from_buffer(cls, text: str, saved: Document) -> "Loaded":
        """Take an editor's text, with the encoding and line ends of the file that it is from."""
        mark = "\ufeff" * (saved.has_mark and text.startswith("\ufeff"))
        text = text.removeprefix(mark)
        # Many editors give line feeds, whatever the file has.
        text = text if "\r\n" in text else with_ends_of(saved.text, text)
        data = saved.encode(text)
        return cls(data, len(data), evolve(saved, text=text), editors_mark=mark)

    @property
    def is_whole(self) -> bool:
        return self.size == len(self.data)


def _after_lines(text: str, count: int) -> int:
    """Return the place after `count` lines. A list of lines would take far more memory."""
    position = 0
    while (
        position < len(text) and (feeds := text.count("\n", position, position + _STRIDE)) < count
    ):
        position, count = position + _STRIDE, count - feeds
    for _ in range(count if position < len(text) else 0):
        position = text.index("\n", position) + 1
    return min(position, len(text))


def lines_between(text: str, first: int, last: int) -> str:
    """Return these lines, which count from 1. Both ends are included."""
    return text[_after_lines(text, first - 1) : _after_lines(text, last)]


def page_of(read: "Read", loaded: Loaded, document: Document) -> tuple[FileText, str]:
    """Return the lines that were asked for, and the note that ends them if they are cut."""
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
    note = ""
    # Reported: models take no notice of the `truncated` flag, but do of a note in the text.
    if is_cut or (last < total and not read.raw):
        part = "a part of line " if is_too_long and "\n" not in text else f"lines {first + 1}-"
        note = f"[Cut: {part}{last} of {total}{'' if loaded.is_whole else ' or more'}."
        note += f" Go on with offset={last + 1}.]" if last < total else "]"
    return FileText(f"{text}\n{note}" if note else text, total, loaded.size, truncated=is_cut), note


def binary_of(path: Path, loaded: Loaded) -> Binary:
    if loaded.size > _MAX_RAW_BYTES:
        raise ToolError(f"That is a binary file of {loaded.size:,} bytes, too large to read.")
    kind = mimetypes.guess_type(path.name)[0]
    return Binary(
        f"[A binary file of {loaded.size:,} bytes, {kind or 'of no known type'}.]",
        loaded.data,
        kind,
    )
