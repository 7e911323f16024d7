"""Leases whole HTTP/2 connections, so that no run can starve or break another."""

from math import inf

import trio

from bridge.model.endpoint import Endpoint
from bridge.model.failure import FailureError
from bridge.model.settings import Settings
from bridge.transport.connection import Connection
from bridge.transport.dial import Dialler, unreachable

MAX_IDLE_CONNECTIONS = 4
_PROBE_AFTER_SECONDS = 5
_PROBE_SECONDS = 2


class NoHttp2Error(FailureError):
    """The endpoint can be reached, so HTTP/1.1 may work."""

    def __init__(self, endpoint: Endpoint, sign: str) -> None:
        cause = f"it does not speak HTTP/2 ({sign}). Use --transport auto or http1."
        super().__init__(unreachable(endpoint, cause).failure)
        self.sign = sign


class Pool:
    def __init__(self, nursery: trio.Nursery, settings: Settings, dialler: Dialler) -> None:
        self._nursery = nursery
        self._settings = settings
        self._dialler = dialler
        self._open: dict[Connection, Endpoint] = {}
        self._idle: list[Connection] = []

    @property
    def open_count(self) -> int:
        return len(self._open)

    async def lease(self, endpoint: Endpoint) -> Connection:
        """The caller must `release` it. Cancelling leaves nothing open."""
        return await self._reuse(endpoint) or await self._dial(endpoint)

    def release(self, connection: Connection, *, healthy: bool) -> None:
        if not (healthy and connection.reusable):
            connection.close()
            return
        self._idle.append(connection)
        if len(self._idle) > MAX_IDLE_CONNECTIONS:
            self._idle.pop(0).close()

    async def _reuse(self, endpoint: Endpoint) -> Connection | None:
        settings = self._settings
        idle = [each for each in self._idle if each.reusable and self._open[each] == endpoint]
        if not idle:
            return None
        connection = idle[-1]
        self._idle.remove(connection)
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
            connection = Connection(wire, self._settings)
            self._open[connection] = endpoint
            self._nursery.start_soon(self._serve, connection)
            greeted = False
            try:
                with trio.move_on_after(self._settings.connect_timeout / 2 if unagreed else inf):
                    greeted = await connection.greeting()
            finally:
                if not greeted:
                    connection.close()
        if greeted:
            return connection
        if connection.spoke_otherwise:
            raise NoHttp2Error(endpoint, "it answered in another protocol")
        if unagreed:
            raise NoHttp2Error(endpoint, "its TLS has no ALPN, and HTTP/2 got no answer")
        closed = "it closed the connection before the HTTP/2 handshake. Try again."
        raise unreachable(endpoint, closed)

    async def _serve(self, connection: Connection) -> None:
        try:
            await connection.serve()
        finally:
            del self._open[connection]
            if connection in self._idle:
                self._idle.remove(connection)
