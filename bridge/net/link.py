"""What both HTTP versions share: a response's inbox, a connection's life, and an idle pool."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

import trio

from bridge.connect.response import EndOfBody, ResponsePart
from bridge.model.endpoint import Endpoint
from bridge.model.failure import Code, Failure, FailureError, failure_from
from bridge.model.limits import KIB, MIB
from bridge.net.call import CLOSE_SECONDS

READ_BYTES = 256 * KIB
# All that the service can make us hold for a run whose host is not reading.
STREAM_WINDOW = MIB
MAX_HEADER_BYTES = 64 * KIB
DROPPED = Failure(Code.CONNECTION_LOST, "The connection to the service was dropped. Try again.")
_MAX_IDLE_LINKS = 4


def header_map(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}


class Inbox:
    """The parts of one response, on their way from the socket's reader to the call's owner.

    The first ending wins, and comes after all that arrived before it. The reader bounds the size,
    by flow control or by not reading.
    """

    def __init__(self) -> None:
        self._parts: list[ResponsePart] = []
        self._failure: Failure | None = None
        self._reader = trio.lowlevel.ParkingLot()
        self.ended = False

    def put(self, part: ResponsePart) -> None:
        if not self.ended:
            self._parts.append(part)
            self.ended = isinstance(part, EndOfBody)
            self._reader.unpark_all()

    def put_data(self, data: bytes) -> None:
        if self._parts and isinstance(self._parts[-1], bytearray) and not self.ended:
            self._parts[-1] += data
        else:
            self.put(bytearray(data))

    def fail(self, failure: Failure) -> None:
        if not self.ended:
            self._failure, self.ended = failure, True
            self._reader.unpark_all()

    async def take(self) -> list[ResponsePart]:
        """Wait for parts, and return all that have come. Cancelling loses nothing."""
        if self._parts:
            await trio.lowlevel.checkpoint()
        while not self._parts:
            if self._failure:
                raise FailureError(self._failure)
            await self._reader.park()
        parts, self._parts = self._parts, []
        return parts


class Link(ABC):
    """One connection. Its LinkPool runs `serve`, which closes `wire` on the way out."""

    def __init__(self, wire: trio.abc.Stream, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.failure: Failure | None = None
        self._wire = wire
        self._scope = trio.CancelScope()
        self._closed = trio.Event()

    @property
    @abstractmethod
    def reusable(self) -> bool: ...

    @abstractmethod
    async def _run(self) -> None:
        """Do the connection's I/O. The link is closed when this returns or raises."""

    @abstractmethod
    def _fail_request(self, failure: Failure) -> None:
        """Tell the open request, if any, and wake whoever waits on the link."""

    async def serve(self) -> None:
        try:
            with self._scope:
                await self._run()
        except* Exception as errors:
            self.close(failure_from(errors))
        finally:
            self.close()
            try:
                await trio.aclose_forcefully(self._wire)
            finally:
                self._closed.set()

    def close(self, failure: Failure = DROPPED) -> None:
        """Close the link. If this is called again, the open request keeps the first reason."""
        self.failure = self.failure or failure
        self._fail_request(self.failure)
        self._scope.cancel()

    async def wait_closed(self) -> None:
        await self._closed.wait()

    async def wait_if_closing(self) -> None:
        """Wait briefly, shielded, so that a failed link's socket closes before the run ends."""
        if self.failure:
            with trio.move_on_after(CLOSE_SECONDS, shield=True):
                await self._closed.wait()


L = TypeVar("L", bound=Link)


class LinkPool(Generic[L]):
    """Runs links in `nursery`, until that is cancelled, and keeps a few idle ones for reuse."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._idle: list[L] = []
        self.open_count = 0

    def release(self, link: L, *, healthy: bool) -> None:
        if not (healthy and link.reusable):
            link.close()
            return
        self._idle.append(link)
        if len(self._idle) > _MAX_IDLE_LINKS:
            self._idle.pop(0).close()

    def _take_idle(self, endpoint: Endpoint) -> L | None:
        for link in reversed(self._idle):
            if link.endpoint == endpoint and link.reusable:
                self._idle.remove(link)
                return link
        return None

    def _start(self, link: L) -> L:
        self.open_count += 1
        self._nursery.start_soon(self._serve, link)
        return link

    async def _serve(self, link: L) -> None:
        try:
            await link.serve()
        finally:
            self.open_count -= 1
            if link in self._idle:
                self._idle.remove(link)
