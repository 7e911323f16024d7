"""Splits a byte stream into numbered lines of JSON, on LF alone, in bounded memory."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import trio
from attrs import frozen

from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import decode_json
from bridge.model.limits import KIB, MAX_LINE_BYTES, MAX_VALUES, MIB
from bridge.model.long_json import count_values, decode_long_json
from bridge.model.text import NotTextError, decode_text
from bridge.system.threads import aside

Read = Callable[[], Awaitable[bytes]]

# It is bounded because every event repeats the id.
MAX_ID_LENGTH = 1024
ID_RULE = f"id: must be an integer, or a string of at most {MAX_ID_LENGTH} characters."
_HEAD_BYTES = 4 * KIB
# After so many lines, the runs get a turn.
_LINES_PER_TURN = 2
_BLANK = re.compile(rb"(?:\xef\xbb\xbf)?\s*+")
_LEADING_ID = (
    rb'(?:\xef\xbb\xbf)?\s*\{\s*(?:"(?:type|jsonrpc|method)"\s*:\s*"[\w./]*"\s*,\s*){0,2}'
    rb'"id"\s*:\s*("(?:[^"\\]|\\.){0,1024}"|-?\d{1,100})\s*[,}]'
)


def usable_id(value: object) -> str | int | None:
    if isinstance(value, str):
        return value if len(value) <= MAX_ID_LENGTH else None
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def _bounded(text: str) -> object:
    if len(text) > MAX_VALUES and count_values(text, MAX_VALUES) > MAX_VALUES:
        raise failed(Code.LIMIT_EXCEEDED, f"The line has over {MAX_VALUES:,} JSON values.")
    return decode_long_json(text)


@frozen
class Line:
    """One line of input, not yet decoded."""

    number: int
    # Only the start, if the line is too long.
    data: bytes | bytearray
    too_long: bool = False

    async def decode(self) -> object:
        """Return the line's JSON value. Raises FailureError. A long line is read in a thread."""
        return await aside(self._decode, len(self.data))

    def _decode(self) -> object:
        if self.too_long:
            problem = f"The line is longer than {MAX_LINE_BYTES // MIB} MiB."
            raise failed(Code.LIMIT_EXCEEDED, problem)
        try:
            return _bounded(decode_text(self.data, "The JSON"))
        except NotTextError as error:
            problem = f"Line {self.number} is not valid UTF-8: it has the byte {error.byte}."
            raise failed(Code.INVALID_REQUEST, f"{problem} Send UTF-8.") from None

    async def outline(self) -> dict[str, object]:
        """Return the members of a line whose only flaw is that it is not UTF-8, or else none.

        They say who waits for the refusal. Their text is damaged, so nothing may act on it.
        """
        data = b"" if self.too_long else self.data
        with suppress(FailureError):
            value = await aside(lambda: _bounded(data.decode("utf-8-sig", "replace")), len(data))
            if isinstance(value, dict) and "\ufffd" not in str(value.get("id")):
                return value
        return {}

    def leading_id(self) -> str | int | None:
        """Return the id of a line that is too big to parse, if it stands at the start."""
        with suppress(FailureError):
            if found := re.match(_LEADING_ID, self.data):
                return usable_id(decode_json(found[1]))
        return None


class LineSplitter:
    """Holds the unfinished line of one input. `read_lines` owns it."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._number = 1
        self._skipping = False

    def feed(self, data: bytes) -> Iterator[Line]:
        """Yield the lines that `data` ends, and one that passes the limit. Empty data ends all."""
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
                if not _BLANK.fullmatch(line):
                    yield Line(self._number - 1, line)


async def read_lines(read: Read, serve: Callable[[Line], Awaitable[None]]) -> None:
    """Have each line served in turn, until the input ends."""
    splitter = LineSplitter()
    while True:
        data = await read()
        for count, line in enumerate(splitter.feed(data), 1):
            await serve(line)
            if count % _LINES_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
        if not data:
            return
