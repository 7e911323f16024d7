# ruff: noqa: RUF009 - `bounded` and `headers_field` make attrs fields
"""Steps that break the framing, the stream or the connection."""

import functools
import zlib
from typing import TYPE_CHECKING, Any, Literal

import attrs
import h2.errors
import trio

from bridge.testing import wire
from bridge.testing.call import RunCall
from bridge.testing.converter import bounded, need
from bridge.testing.options import headers_field, scripted_reply
from bridge.testing.steps.base import FOREVER, MAX_UINT32, ScenarioStep

if TYPE_CHECKING:
    ErrorCode = str
else:
    ErrorCode = Literal[tuple(h2.errors.ErrorCodes.__members__)]
_MEBIBYTE = 1 << 20


def _number(code: ErrorCode | int) -> int:
    return code if isinstance(code, int) else int(h2.errors.ErrorCodes[code])


@attrs.frozen
class Raw(ScenarioStep):
    """Bytes for the response's body; or, with `socket`, for the connection, outside HTTP."""

    text: str = ""
    base64: bytes = b""
    socket: bool = False

    async def play(self, call: RunCall) -> None:
        data = self.text.encode() + self.base64
        if self.socket:
            call.exchange.link.write(data)
        else:
            await call.send_bytes([data])


@attrs.frozen
class Envelope(ScenarioStep):
    """An envelope with any flags and payload, whose declared `length` may be a lie."""

    text: str = ""
    base64: bytes = b""
    flags: int = bounded(0, 0, 255)
    length: int | None = bounded(None, 0, MAX_UINT32)

    async def play(self, call: RunCall) -> None:
        payload = self.text.encode() + self.base64
        length = len(payload) if self.length is None else self.length
        if self.flags & wire.END_STREAM:
            call.note_end_stream("end")
        await call.send_bytes([wire.prefix(length, self.flags) + payload])


@attrs.frozen
class Split(ScenarioStep):
    """Cuts all later output into pieces of `size` bytes, `delay` apart. Size 0 stops that."""

    size: int = 1
    delay: float = 0

    async def play(self, call: RunCall) -> None:
        call.split, call.split_delay = self.size, self.delay


@attrs.frozen
class Gzip(ScenarioStep):
    """Compresses later envelopes. The headers say so if they are not out yet."""

    on: bool = True

    async def play(self, call: RunCall) -> None:
        call.gzip = self.on
        call.response_headers.setdefault("connect-content-encoding", "gzip")


@attrs.frozen
class GzipBomb(ScenarioStep):
    """One small envelope that inflates to a text delta of this many MiB."""

    mebibytes: int = bounded(1024, 1, 2047)

    async def play(self, call: RunCall) -> None:
        call.response_headers.setdefault("connect-content-encoding", "gzip")
        await call.send_bytes([wire.envelope(_bomb(self.mebibytes), wire.COMPRESSED)])


@functools.lru_cache(maxsize=2)
def _bomb(mebibytes: int) -> bytes:
    size, head = mebibytes * _MEBIBYTE, b""
    for _ in ("text", "text_delta", "interaction_update"):
        head = wire.field_head(1, size + len(head)) + head
    # After a full flush a deflate block stands alone, so one can be compressed and repeated.
    block = b"a" * _MEBIBYTE
    deflater = zlib.compressobj(wbits=31)
    start = deflater.compress(head) + deflater.flush(zlib.Z_FULL_FLUSH)
    repeated = deflater.compress(block) + deflater.flush(zlib.Z_FULL_FLUSH)
    last_block = deflater.flush()[:-8]
    checksum = zlib.crc32(head)
    for _ in range(mebibytes):
        checksum = zlib.crc32(block, checksum)
    trailer = checksum.to_bytes(4, "little") + (size + len(head)).to_bytes(4, "little")
    return start + repeated * mebibytes + last_block + trailer


@attrs.frozen
class Headers(ScenarioStep):
    """Sends the 200 response's headers now, with these added or replaced.

    Over HTTP/1.1, only as the first step of the backend's own scenario.
    """

    headers: dict[str, str] = headers_field()

    async def play(self, call: RunCall) -> None:
        call.response_headers |= {name.lower(): value for name, value in self.headers.items()}
        call.accept()


@attrs.frozen
class Http(ScenarioStep):
    """A plain HTTP response in place of the stream, before any output. `body` is text or JSON.

    Over HTTP/1.1 it answers RunSSE if it is the first step of the backend's own scenario, and else
    the first append.
    """

    status: int = bounded(attrs.NOTHING, 200, 599)
    headers: dict[str, str] = headers_field()
    body: Any = ""

    async def play(self, call: RunCall) -> None:
        headers, body = scripted_reply(self.headers, self.body)
        if call.exchange.status is None:
            call.stop("http")
            await call.exchange.reply(self.status, headers, body)
        elif call.first_append and not call.accepted and self.status != 200:
            call.stop("http")
            await call.first_append.reply(self.status, headers, body)
            call.accept()
        else:
            # Too late for a status, so only the body can still be delivered.
            call.note_end("http")
            await call.send_bytes([body])
            await call.close()


@attrs.frozen
class WithholdCredit(ScenarioStep):
    """Gives no flow-control credit for `seconds`, or for good. Later steps go on meanwhile.

    Over HTTP/1.1, appends are not answered.
    """

    seconds: float | None = None

    async def play(self, call: RunCall) -> None:
        call.exchange.withhold_credit(FOREVER if self.seconds is None else self.seconds)


@attrs.frozen
class IgnorePings(ScenarioStep):
    """Leaves PINGs on this connection unanswered; over HTTP/1.1, appends."""

    on: bool = True

    async def play(self, call: RunCall) -> None:
        call.exchange.ignore_pings(self.on)


@attrs.frozen
class Reset(ScenarioStep):
    """RST_STREAM, by the code's name or number. Over HTTP/1.1, a drop."""

    code: ErrorCode | int = bounded("INTERNAL_ERROR", 0, MAX_UINT32)

    async def play(self, call: RunCall) -> None:
        call.stop("reset")
        await call.exchange.reset(_number(self.code))


@attrs.frozen
class Goaway(ScenarioStep):
    """GOAWAY. The run goes on, unless an error code or `refuse` closes the connection.

    Over HTTP/1.1 it closes after the response, or drops.
    """

    code: ErrorCode | int = bounded("NO_ERROR", 0, MAX_UINT32)
    refuse: bool = False
    debug: str = ""

    def __attrs_post_init__(self) -> None:
        need(len(self.debug.encode()) <= 1024, '"debug" is longer than 1024 bytes')

    @property
    def closes(self) -> bool:
        return bool(_number(self.code)) or self.refuse

    async def play(self, call: RunCall) -> None:
        if self.closes:
            call.stop("goaway")
        await call.exchange.go_away(_number(self.code), self.refuse, self.debug.encode())


@attrs.frozen
class Drop(ScenarioStep):
    """Closes the connection: with a FIN, or with a TCP `reset`."""

    reset: bool = False

    async def play(self, call: RunCall) -> None:
        call.stop("drop")
        await call.exchange.link.hang_up(self.reset)


@attrs.frozen
class Hang(ScenarioStep):
    """Sends nothing more, until the client gives up. As the first step, not even headers."""

    async def play(self, call: RunCall) -> None:
        await trio.sleep_forever()
