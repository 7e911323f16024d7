"""A file's bytes as text and back, and the edits of that text."""

import codecs
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from attrs import evolve

from bridge.model.frozen import frozen
from bridge.model.limits import KIB
from bridge.model.outcomes import ToolError

if TYPE_CHECKING:
    # The plain search starts anew for each call, and has no use for these.
    from bridge.model.operations import Replacement

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_ENDED_LINE = re.compile(r"(?m)^(.*?)(\r?\n)")
_SNIFFED_BYTES = 8 * KIB


def split_lines(text: str) -> list[str]:
    """At line feeds only, which stay: str.splitlines knows more ends than editors count."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + [rest] * bool(rest)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def _with_ends_of(old: str, text: str) -> str:
    """A line that was there keeps its end, and a new one takes that of the line before."""
    ends: dict[str, deque[str]] = defaultdict(deque)
    for line, end in _ENDED_LINE.findall(old):
        ends[line].append(end)
    *lines, rest = text.split("\n")
    end, ended = next(iter(ends.values()))[0], []
    for line in lines:
        end = ends[line].popleft() if ends.get(line) else end
        ended.append(line + end)
    return "".join(ended) + rest


@frozen
class Document:
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def decode(cls, data: bytes, *, is_whole: bool = True) -> "Document | None":
        """None for a binary file."""
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        if not mark and (b"\0" in data[:_SNIFFED_BYTES] or data.startswith(b"%PDF-")):
            return None
        encoding = _MARKS.get(mark, "utf-8")
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data[len(mark) :], is_whole)
        except UnicodeDecodeError:
            # Latin-1 takes every byte there and back, whatever the true encoding is.
            return None if mark else cls(data.decode("latin-1"), "latin-1")
        return cls(text, encoding, mark)

    def conform(self, text: str) -> str:
        """With this file's line ends. Where both have two kinds, the text knows best."""
        text = text.removeprefix("\ufeff") if self.mark else text
        feeds, pairs = self.text.count("\n"), self.text.count("\r\n")
        if feeds and pairs == feeds:
            return _with_lf(text).replace("\n", "\r\n")
        if pairs:
            return text if "\r\n" in text else _with_ends_of(self.text, text)
        return _with_lf(text) if feeds else text

    def encode(self, text: str) -> bytes:
        try:
            return self.mark + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            character = text[error.start]
            problem = f"The file is not in UTF-8, and its encoding has no {character!r}."
            raise ToolError(problem) from None

    def edited(self, edits: Sequence["Replacement"]) -> str:
        """Each edit is matched against the text as it is now, and must match exactly once."""
        if not edits:
            raise ToolError("No edits were given.")
        spans = sorted(self._span(edit, number) for number, edit in enumerate(edits, 1))
        if any(first[1] > second[0] for first, second in pairwise(spans)):
            raise ToolError("Two edits overlap. Join them into one.")
        text = self.text
        for start, end, new in reversed(spans):
            text = text[:start] + new + text[end:]
        return text

    def _span(self, edit: "Replacement", number: int) -> tuple[int, int, str]:
        if not edit.old_text:
            raise ToolError(f"Edit {number}: old_text is empty. To make a file, write it.")
        # Line ends of either kind match, since the model seldom sees the difference.
        old = edit.old_text.removeprefix("\ufeff") if self.mark else edit.old_text
        pattern = re.compile(r"\r?\n".join(map(re.escape, _with_lf(old).split("\n"))))
        if (found := pattern.search(self.text)) is None:
            raise ToolError(
                f"Edit {number}: old_text is not in the file. Read it, and copy it exactly."
            )
        start, end = found.span()
        if pattern.search(self.text, start + 1 + self.text.startswith("\r\n", start)):
            raise ToolError(f"Edit {number}: old_text occurs more than once. Give more of it.")
        lines = self.text[start : self.text.find("\n", end - 1) + 1 or None]
        nearby = evolve(self, text=lines) if "\n" in lines else self
        return start, end, nearby.conform(edit.new_text)
