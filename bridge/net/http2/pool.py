"""Leases a whole HTTP/2 connection to each call, so that no run can starve or break another.

An idle connection is used again, after a PING if it has been quiet. Otherwise one is dialled, and
any sign that the peer speaks only HTTP/1.1 raises NoHttp2Error.
"""

from collections.abc import Mapping
from math import inf

import trio

from bridge.connect.envelope import enveloped
from bridge.connect.errors import ServiceError
from bridge.connect.response import ResponsePart
from bridge.model.endpoint import Endpoint
from bridge.model.failure import FailureError
from bridge.model.settings import Settings
from bridge.net.call import unary_answer
from bridge.net.dial import Dialler, unreachable
from bridge.net.http2.connection import Connection, MayWait
from bridge.net.http2.session import Http1Required
from bridge.net.link import LinkPool

_PROBE_AFTER_SECONDS = 5
_PROBE_SECONDS = 2


class NoHttp2Error(FailureError):
    """The endpoint can be reached but does not speak HTTP/2, so HTTP/1.1 may work."""

    def __init__(self, endpoint: Endpoint, sign: str) -> None:
        cause = f"it does not speak HTTP/2 ({sign}). Use --transport auto or http1."
        super().__init__(unreachable(endpoint, cause).failure)
        self.sign = sign


class Pool(LinkPool[Connection]):
    """The HTTP/2 connections of one Client, or of one check by the doctor."""

    def __init__(self, nursery: trio.Nursery, settings: Settings, dialler: Dialler) -> None:
        super().__init__(nursery)
        self._settings = settings
        self._dialler = dialler

    async def lease(self, endpoint: Endpoint) -> Connection:
        """Return a connection, which the caller must `release`. Cancelling leaves nothing open."""
        return await self._reuse(endpoint) or await self._dial(endpoint)

    async def _reuse(self, endpoint: Endpoint) -> Connection | None:
        settings, connection = self._settings, self._take_idle(endpoint)
        if connection is None:
            return None
        if connection.quiet_seconds < min(_PROBE_AFTER_SECONDS, settings.ping_interval):
            return connection
        alive = False
        try:
            with trio.move_on_after(min(_PROBE_SECONDS, settings.ping_timeout)):
                alive = await connection.probe()
        finally:
            if not alive:
                connection.close()
        return connection if alive else None

    async def _dial(self, endpoint: Endpoint) -> Connection:
        with self._dialler.deadline(endpoint):
            wire, protocol = await self._dialler.dial(endpoint, ["h2", "http/1.1"])
            # Reported: inspecting proxies strip ALPN and still relay HTTP/2, so None is tried.
            if protocol not in ("h2", None):
                await trio.aclose_forcefully(wire)
                raise NoHttp2Error(endpoint, "its TLS offers only HTTP/1.1")
            unagreed = endpoint.secure and protocol is None
            connection = self._start(Connection(wire, endpoint, self._settings))
            greeted = False
            try:
                with trio.move_on_after(self._settings.connect_timeout / 2 if unagreed else inf):
                    greeted = await connection.greeting()
            finally:
                if not greeted:
                    connection.close()
        if isinstance(connection.failure, Http1Required):
            raise NoHttp2Error(endpoint, "it asked for HTTP/1.1")
        if greeted:
            return connection
        if connection.spoke_otherwise:
            raise NoHttp2Error(endpoint, "it answered in another protocol")
        if unagreed:
            raise NoHttp2Error(endpoint, "its TLS has no ALPN, and HTTP/2 got no answer")
        closed = "it closed the connection before the HTTP/2 handshake. Try again."
        raise unreachable(endpoint, closed)


class Http2Call:
    """A Call on one stream. It takes over the lease of `connection`, even if it cannot open."""

    def __init__(
        self,
        pool: Pool,
        connection: Connection,
        path: str,
        headers: Mapping[str, str],
        may_wait: MayWait | None = None,
    ) -> None:
        self._may_wait = may_wait
        self._pool = pool
        self._content_type = headers["content-type"]
        self._connection = connection
        endpoint = connection.endpoint
        head = {
            ":method": "POST",
            ":scheme": endpoint.scheme,
            ":authority": endpoint.authority,
            ":path": endpoint.prefix + path,
            "te": "trailers",
        }
        try:
            self._stream = connection.open_stream([*head.items(), *headers.items()])
        except BaseException:
            connection.close()
            raise

    @property
    def unsent(self) -> int:
        return self._stream.unsent

    def send(self, message: bytes) -> None:
        self._connection.send(self._stream, enveloped(message))

    async def wait_until_sent(self, leaving: int) -> None:
        await self._connection.wait_until_sent(self._stream, leaving)

    async def receive(self) -> list[ResponsePart]:
        return await self._connection.receive(self._stream, self._may_wait)

    async def unary(self, message: bytes) -> bytes:
        """Send one message, return the answer or raise, and close. The caller sets the deadline."""
        healthy = False
        try:
            self._connection.send(self._stream, message, last=True)
            answer = await unary_answer(self.receive, self._content_type)
            healthy = True
            return answer
        except ServiceError:
            healthy = True
            raise
        finally:
            await self.close(healthy=healthy)

    async def close(self, *, healthy: bool) -> None:
        flushed = False
        try:
            flushed = await self._connection.close_stream(self._stream)
        finally:
            self._pool.release(self._connection, healthy=healthy and flushed)
        await self._connection.wait_if_closing()
