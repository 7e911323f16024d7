"""The Connect client: two-way and unary calls, each on the transport that suits its endpoint.

Under `--transport auto`, HTTP/2 is tried first. If the dial or the first answer shows that it does
not get through, the call starts again on HTTP/1.1, and later calls go straight there for a while.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import trio

from bridge.connect.errors import ServiceError
from bridge.connect.response import Head, ResponsePart
from bridge.model.endpoint import Endpoint
from bridge.model.failure import Code, FailureError, failed
from bridge.model.settings import Settings
from bridge.net.call import STREAM_HEADERS, UNARY_HEADERS, Call, Refresh
from bridge.net.dial import Dialler
from bridge.net.http2.connection import Connection, MayWait
from bridge.net.http2.pool import Http2Call, NoHttp2Error, Pool
from bridge.net.http2.session import Http1Required

if TYPE_CHECKING:
    from bridge.net.http1 import Http1Pool, Lane

# Reported: the service's load balancer sends this when a proxy has turned HTTP/2 into HTTP/1.1.
DOWNGRADED = 464
_UNARY_SECONDS = 30
# After this long HTTP/2 is tried again, since a laptop changes networks.
HTTP1_MEMORY_SECONDS = 600


class FallbackCall:
    """A Call that keeps its messages until the first answer, to send them again by `reopen`."""

    def __init__(
        self,
        call: Call,
        reopen: Callable[[], Awaitable[Call]] | None,
        on_close: Callable[[], None],
    ) -> None:
        self._call: Call | None = call
        self._reopen = reopen
        self._on_close = on_close
        self._replay: list[bytes] = []

    @property
    def unsent(self) -> int:
        return self._call.unsent if self._call else sum(map(len, self._replay))

    def send(self, message: bytes) -> None:
        if self._reopen:
            self._replay.append(message)
        if self._call:
            self._call.send(message)

    async def wait_until_sent(self, leaving: int) -> None:
        if self._call:
            await self._call.wait_until_sent(leaving)

    async def receive(self) -> list[ResponsePart]:
        try:
            parts = await self._call.receive() if self._call else []
        except FailureError as error:
            if not (self._reopen and isinstance(error.failure, Http1Required)):
                raise
            parts = []
        if self._reopen is None:
            return parts
        if parts and not (isinstance(parts[0], Head) and parts[0].status == DOWNGRADED):
            self._reopen, self._replay = None, []
            return parts
        await self._close_call(healthy=False)
        self._call = await self._reopen()
        for message in self._replay:
            self._call.send(message)
        self._reopen, self._replay = None, []
        return await self._call.receive()

    async def close(self, *, healthy: bool) -> None:
        try:
            await self._close_call(healthy=healthy)
        finally:
            self._on_close()

    async def _close_call(self, *, healthy: bool) -> None:
        call, self._call = self._call, None
        if call:
            await call.close(healthy=healthy)


class Client:
    """The LocalRuntime's connections. They live in `nursery`, until that is cancelled."""

    def __init__(self, nursery: trio.Nursery, settings: Settings, dialler: Dialler) -> None:
        self.dialler = dialler
        self._nursery = nursery
        self._settings = settings
        self._pool = Pool(nursery, settings, dialler)
        self._links: Http1Pool | None = None
        self._http1_until: dict[Endpoint, float] = {}
        self.stream_count = 0

    @property
    def connection_count(self) -> int:
        return self._pool.open_count + (self._links.open_count if self._links else 0)

    def uses_http1(self, endpoint: Endpoint) -> bool:
        fell_back = trio.current_time() < self._http1_until.get(endpoint, float("-inf"))
        return fell_back or self._settings.transport == "http1"

    async def open_call(
        self,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str],
        refresh: Refresh | None = None,
        may_wait: MayWait | None = None,
    ) -> Call:
        """Open a run's stream, which the caller must `close`. Cancelling leaves nothing open."""
        call: Call
        reopen = None
        if connection := await self._lease_http2(endpoint):
            call = Http2Call(self._pool, connection, path, {**headers, **STREAM_HEADERS}, may_wait)
            if self._settings.transport == "auto":
                reopen = partial(self._reopen_on_http1, endpoint, headers, refresh)
        else:
            call = await self._open_http1(endpoint, headers, refresh)
        self._count(+1)
        return FallbackCall(call, reopen, partial(self._count, -1))

    async def unary(
        self, endpoint: Endpoint, path: str, headers: Mapping[str, str], message: bytes
    ) -> bytes:
        """Return a call's answer, or raise. It is protobuf, unless `headers` name another type."""
        if connection := await self._lease_http2(endpoint):
            call = Http2Call(self._pool, connection, path, {**UNARY_HEADERS, **headers})
            try:
                with self._awaiting_answer():
                    return await call.unary(message)
            except ServiceError as error:
                if error.http_status != DOWNGRADED or not self._fall_back(endpoint):
                    raise
            except FailureError as error:
                if not (isinstance(error.failure, Http1Required) and self._fall_back(endpoint)):
                    raise
        lane = self._lane(endpoint)
        try:
            await self._connect(lane, endpoint)
            with self._awaiting_answer():
                return await lane.unary(path, headers, message)
        finally:
            await lane.close(healthy=True)

    async def warm(self, endpoint: Endpoint) -> None:
        """Leave a live connection in the pool."""
        if connection := await self._lease_http2(endpoint):
            self._pool.release(connection, healthy=True)
            return
        lane = self._lane(endpoint)
        await self._connect(lane, endpoint)
        await lane.close(healthy=True)

    def _count(self, change: int) -> None:
        self.stream_count += change

    @contextmanager
    def _awaiting_answer(self) -> Iterator[None]:
        timeout = min(_UNARY_SECONDS, self._settings.first_progress_timeout)
        self._count(+1)
        try:
            with trio.fail_after(timeout):
                yield
        except trio.TooSlowError:
            problem = f"The service did not answer in {timeout:g} s. Try again."
            raise failed(Code.STALLED, problem) from None
        finally:
            self._count(-1)

    def _fall_back(self, endpoint: Endpoint) -> bool:
        """Switch the endpoint to HTTP/1.1 if the settings allow it, and return whether they do."""
        if self._settings.transport == "auto":
            self._http1_until[endpoint] = trio.current_time() + HTTP1_MEMORY_SECONDS
        return self._settings.transport == "auto"

    async def _lease_http2(self, endpoint: Endpoint) -> Connection | None:
        """Lease an HTTP/2 connection, or return None if the call must go over HTTP/1.1."""
        try:
            return None if self.uses_http1(endpoint) else await self._pool.lease(endpoint)
        except NoHttp2Error:
            if not self._fall_back(endpoint):
                raise
            return None

    def _lane(self, endpoint: Endpoint) -> "Lane":
        # Imported here, since most networks never need h11.
        from bridge.net.http1 import Http1Pool, Lane

        self._links = self._links or Http1Pool(self._nursery, self.dialler)
        return Lane(self._links, endpoint)

    async def _connect(self, lane: "Lane", endpoint: Endpoint) -> None:
        try:
            await lane.connect()
        except FailureError:
            # The network that needed HTTP/1.1 may be gone.
            self._http1_until.pop(endpoint, None)
            raise

    async def _reopen_on_http1(
        self, endpoint: Endpoint, headers: Mapping[str, str], refresh: Refresh | None
    ) -> Call:
        self._fall_back(endpoint)
        return await self._open_http1(endpoint, headers, refresh)

    async def _open_http1(
        self, endpoint: Endpoint, headers: Mapping[str, str], refresh: Refresh | None
    ) -> Call:
        from bridge.runtimes.local.http1_call import Http1Call

        down = self._lane(endpoint)
        call = Http1Call(down, self._lane(endpoint), self._settings, headers, refresh)
        await self._connect(down, endpoint)
        self._nursery.start_soon(call.serve)
        return call
