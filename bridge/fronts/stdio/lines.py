"""Splits a byte stream into numbered lines, on LF alone, in bounded memory."""

from collections.abc import Iterator

from attrs import frozen

from bridge.model.limits import KIB, MAX_LINE_BYTES

_HEAD_BYTES = 4 * KIB


@frozen
class Line:
    number: int
    # Only the start, if the line is too long.
    data: bytes | bytearray
    too_long: bool = False


class LineSplitter:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._number = 1
        self._skipping = False

    def feed(self, data: bytes) -> Iterator[Line]:
        """Empty `data` is the end. A long line is reported as soon as it passes the limit."""
        pieces = data.split(b"\n") if data else [b"", b""]
        for index, piece in enumerate(pieces, 1):
            if not self._skipping:
                self._buffer += piece
            if len(self._buffer) - self._buffer.endswith(b"\r") > MAX_LINE_BYTES:
                head, self._buffer, self._skipping = self._buffer[:_HEAD_BYTES], bytearray(), True
                yield Line(self._number, head, too_long=True)
            if index < len(pieces):
                line, self._buffer, self._skipping = self._buffer, bytearray(), False
                self._number += 1
                if line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield Line(self._number - 1, line)
