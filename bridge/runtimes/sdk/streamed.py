"""Checks a Send's streamed text against its result, without keeping the text.

Reported: the result repeats only the last stretch of text. What ends a stretch is not documented,
so the result may begin after anything that is no text, and may lack white space at either end.
"""

from zlib import crc32

from cachetools import FIFOCache

_REMEMBERED_STRETCHES = 4096


def _units(text: str) -> bytes:
    # A character's two halves give the same bytes, whether or not one delta has both.
    return text.encode("utf-16-le", "surrogatepass")


class StreamedText:
    """The size and the checksum of one Send's text. Its Reading owns it."""

    def __init__(self) -> None:
        self._size = self._sum = 0
        # The same two, at the last character that is no white space.
        self._end = (0, 0)
        # For the offset of each stretch's first such character, the checksum before it.
        self._starts: FIFOCache[int, int] = FIFOCache(_REMEMBERED_STRETCHES)
        self._is_open = False

    def interrupt(self) -> None:
        self._is_open = False

    def add(self, text: str) -> None:
        if not self._is_open and (words := text.lstrip()):
            self._count(text[: -len(words)])
            self._starts[self._size], self._is_open, text = self._sum, True, words
        if words := text.rstrip():
            self._count(words)
            self._end = (self._size, self._sum)
        self._count(text[len(words) :])

    def ends_in(self, result: str) -> bool:
        """Whether the result is the last stretch, or the last few. An empty one says nothing."""
        units, (size, checksum) = _units(result.strip()), self._end
        before = self._starts.get(size - len(units))
        return not units or (before is not None and crc32(units, before) == checksum)

    def _count(self, text: str) -> None:
        if text:
            units = _units(text)
            self._size, self._sum = self._size + len(units), crc32(units, self._sum)
