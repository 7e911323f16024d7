"""The Connect client: two-way and unary calls, each on a connection of its own."""

from collections.abc import Callable, Mapping

import trio

from bridge.connect.envelope import enveloped
from bridge.connect.errors import ServiceError
from bridge.connect.response import (
    STREAM_CONTENT_TYPE,
    UNARY_CONTENT_TYPE,
    ResponsePart,
    UnaryDecoder,
)
from bridge.model.endpoint import Endpoint
from bridge.model.failure import Code, failed
from bridge.model.settings import Settings
from bridge.transport.call import CLOSE_SECONDS, Call
from bridge.transport.connection import Connection
from bridge.transport.dial import Dialler
from bridge.transport.h2_session import Stream
from bridge.transport.pool import Pool

_UNARY_SECONDS = 30
_STREAM_HEADERS = {"content-type": STREAM_CONTENT_TYPE, "connect-accept-encoding": "gzip"}
_UNARY_HEADERS = {"content-type": UNARY_CONTENT_TYPE, "accept-encoding": "gzip"}


class _Http2Call:
    def __init__(
        self, connection: Connection, stream: Stream, release: Callable[[bool], None]
    ) -> None:
        self._connection = connection
        self._stream = stream
        self._release = release

    @property
    def unsent(self) -> int:
        return self._stream.unsent

    def send(self, message: bytes) -> None:
        self._connection.send(self._stream, enveloped(message))

    def send_whole_body(self, body: bytes) -> None:
        self._connection.send(self._stream, body, last=True)

    async def wait_until_sent(self, leaving: int) -> None:
        await self._connection.wait_until_sent(self._stream, leaving)

    async def receive(self) -> list[ResponsePart]:
        return await self._connection.receive(self._stream)

    async def close(self, *, healthy: bool) -> None:
        flushed = False
        try:
            with trio.move_on_after(CLOSE_SECONDS, shield=True):
                await self._connection.close_stream(self._stream)
                flushed = True
        finally:
            self._release(healthy and flushed)
        if self._connection.failure:
            with trio.move_on_after(CLOSE_SECONDS, shield=True):
                await self._connection.closed.wait()


class Client:
    """Its connections live in `nursery`, and close when that is cancelled."""

    def __init__(self, nursery: trio.Nursery, settings: Settings, dialler: Dialler) -> None:
        self._settings = settings
        self._pool = Pool(nursery, settings, dialler)
        self.stream_count = 0

    @property
    def connection_count(self) -> int:
        return self._pool.open_count

    async def open_call(self, endpoint: Endpoint, path: str, headers: Mapping[str, str]) -> Call:
        """The caller must `close` it. Cancelling leaves nothing open."""
        return await self._open(endpoint, path, {**headers, **_STREAM_HEADERS})

    async def unary(
        self, endpoint: Endpoint, path: str, headers: Mapping[str, str], message: bytes
    ) -> bytes:
        """Raises ServiceError or FailureError."""
        call = await self._open(endpoint, path, {**headers, **_UNARY_HEADERS})
        decoder, healthy = UnaryDecoder(), False
        timeout = min(_UNARY_SECONDS, self._settings.first_progress_timeout)
        try:
            call.send_whole_body(message)
            with trio.move_on_after(timeout):
                while (answer := decoder.feed(await call.receive())) is None:
                    pass
                healthy = True
                return answer
            raise failed(Code.STALLED, f"The service did not answer in {timeout:g} s. Try again.")
        except ServiceError:
            healthy = True
            raise
        finally:
            await call.close(healthy=healthy)

    async def warm(self, endpoint: Endpoint) -> None:
        """Leave a live connection in the pool."""
        self._pool.release(await self._pool.lease(endpoint), healthy=True)

    async def _open(self, endpoint: Endpoint, path: str, headers: Mapping[str, str]) -> _Http2Call:
        connection = await self._pool.lease(endpoint)
        head = {
            ":method": "POST",
            ":scheme": endpoint.scheme,
            ":authority": endpoint.authority,
            ":path": endpoint.prefix + path,
            "connect-protocol-version": "1",
            "te": "trailers",
        }
        try:
            stream = connection.open_stream([*head.items(), *headers.items()])
        except BaseException:
            connection.close()
            raise
        self.stream_count += 1

        def release(healthy: bool) -> None:
            self.stream_count -= 1
            self._pool.release(connection, healthy=healthy)

        return _Http2Call(connection, stream, release)
