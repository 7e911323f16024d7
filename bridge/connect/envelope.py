"""Connect's framing: a flag byte, a big-endian length, and the payload."""

import struct
import zlib
from collections.abc import Iterator

from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import KIB, MAX_MESSAGE_BYTES, MIB

COMPRESSED = 0x01
END_STREAM = 0x02

_HEADER = struct.Struct(">BI")


def protocol_error(what: str) -> FailureError:
    return failed(
        Code.PROTOCOL_ERROR,
        f"The service {what}. If this repeats, check the endpoint and any proxy in between.",
    )


def too_large() -> FailureError:
    return failed(
        Code.LIMIT_EXCEEDED,
        f"The service sent a message of more than {MAX_MESSAGE_BYTES // MIB} MiB, the limit.",
    )


def enveloped(message: bytes) -> bytes:
    return _HEADER.pack(0, len(message)) + message


def inflate(payload: bytes) -> bytes:
    inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    try:
        inflated = inflater.decompress(payload, MAX_MESSAGE_BYTES + 1)
    except zlib.error:
        raise protocol_error("sent damaged gzip data") from None
    if len(inflated) > MAX_MESSAGE_BYTES:
        raise too_large()
    if not inflater.eof or inflater.unused_data:
        raise protocol_error("sent gzip data of the wrong length")
    return inflated


class EnvelopeDecoder:
    """Splits one response into frames, in linear time. It holds one message and one read."""

    def __init__(self, *, gzip: bool) -> None:
        self._gzip = gzip
        self._buffer = bytearray()

    @property
    def leftover(self) -> bytes:
        """The start of an unfinished frame, or of one that was refused."""
        return bytes(self._buffer)

    @property
    def is_between_frames(self) -> bool:
        return not self._buffer

    def feed(self, data: bytes | bytearray) -> Iterator[tuple[bool, bytes]]:
        """Yield (is end-stream, payload). Lazy, so one read never inflates all at once."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER.size:
            flags, length = _HEADER.unpack_from(buffer)
            if flags > COMPRESSED | END_STREAM:
                raise protocol_error(f"sent a frame with the unknown flags {flags:#04x}")
            if length > MAX_MESSAGE_BYTES:
                raise too_large()
            end = _HEADER.size + length
            if len(buffer) < end:
                return
            # A view spares a large payload one copy, and costs a small one time.
            payload = bytes((memoryview(buffer) if length > KIB else buffer)[_HEADER.size : end])
            if flags & COMPRESSED:
                if not self._gzip:
                    raise protocol_error("compressed a frame without naming an encoding")
                payload = inflate(payload) if payload else payload
            # CPython drops a bytearray's head in constant time.
            del buffer[:end]
            yield flags >= END_STREAM, payload
