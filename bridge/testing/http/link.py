"""One accepted connection: a single writer, and the ways to hang up."""

import contextlib
import socket
import struct
import sys

import trio

from bridge.testing.changes import Changes

# A producer waits while this much is unsent, which bounds memory under a slow reader.
HIGH_WATER = 256 << 10
_LINGER_SECONDS = 2
_RECEIVE_SIZE = 256 << 10
_STREAM_ERRORS = (trio.BrokenResourceError, trio.ClosedResourceError)


class Link:
    """Only `write_forever` sends, because a cancelled TLS send breaks the stream."""

    def __init__(self, stream: trio.abc.Stream, number: int) -> None:
        self.number = number
        self.changes = Changes()
        self.scope = trio.CancelScope()
        self.hung_up = False
        self._stream = stream
        self._queued: list[bytes] = []
        self._unsent = 0
        self._unread = b""
        self._wake_writer = Changes()

    @property
    def negotiated_protocol(self) -> str | None:
        stream = self._stream
        return stream.selected_alpn_protocol() if isinstance(stream, trio.SSLStream) else None

    @property
    def scheme(self) -> str:
        return "https" if isinstance(self._stream, trio.SSLStream) else "http"

    @property
    def has_room(self) -> bool:
        return self._unsent < HIGH_WATER

    @property
    def is_flooded(self) -> bool:
        """True only for a client that keeps asking, with PINGs say, and never reads."""
        return self._unsent > 16 * HIGH_WATER

    def write(self, data: bytes) -> None:
        if data and not self.hung_up:
            self._queued.append(data)
            self._unsent += len(data)
            self._wake_writer.announce()

    async def write_forever(self) -> None:
        while True:
            await self._wake_writer.until(lambda: self._queued)
            data = b"".join(self._queued)
            self._queued.clear()
            # What the client sent before it left is still to be read, so only writing stops.
            try:
                await self._stream.send_all(data)
            except _STREAM_ERRORS:
                self.hung_up = True
                self._queued.clear()
                self._unsent = len(data)
            self._unsent -= len(data)
            self.changes.announce()

    async def drain(self) -> None:
        await self.changes.until(lambda: not self._unsent)

    def unread(self, data: bytes) -> None:
        self._unread = data

    async def receive(self) -> bytes:
        """The next bytes, or none once the client has gone, in whatever way."""
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        try:
            return bytes(await self._stream.receive_some(_RECEIVE_SIZE))
        except _STREAM_ERRORS:
            return b""

    async def discard_input(self) -> None:
        while await self.receive():
            pass

    async def hang_up(self, reset: bool = False) -> None:
        """Sends what is queued, then a FIN or a TCP reset, with no farewell from TLS."""
        # First, or a flood on another stream would keep the queue from ever running dry.
        self.hung_up = True
        await self.drain()
        transport = getattr(self._stream, "transport_stream", self._stream)
        if reset and isinstance(transport, trio.SocketStream):
            linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
            with contextlib.suppress(OSError):
                transport.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        elif not reset and isinstance(transport, trio.abc.HalfCloseableStream):
            # Closing over unread input would send a reset, so reading goes on for a while.
            with contextlib.suppress(*_STREAM_ERRORS):
                await transport.send_eof()
            self.scope.deadline = trio.current_time() + _LINGER_SECONDS
            return
        self.scope.cancel()
