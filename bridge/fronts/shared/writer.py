"""The only task that writes to the host."""

from collections.abc import Awaitable, Callable

import trio

from bridge.model.limits import MIB

# What the host has not read. Past this, new requests wait.
_MAX_QUEUED_BYTES = 16 * MIB


class LineWriter:
    """Queues whole lines for the host, and writes them in `run`. Its PipedFront owns it."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self._queued = bytearray()
        self._deferred: dict[object, Callable[[], bytes]] = {}
        self._news = trio.lowlevel.ParkingLot()
        self._room = trio.lowlevel.ParkingLot()
        self._closing = False

    def put(self, lines: bytes) -> None:
        self._queued += lines
        self._news.unpark_all()

    def defer(self, key: object, lines: Callable[[], bytes]) -> None:
        """Have `lines` called once they can be written, so that a slow host holds their source."""
        self._deferred[key] = lines
        self._news.unpark_all()

    async def wait_for_room(self, limit: int = _MAX_QUEUED_BYTES) -> None:
        while len(self._queued) > limit:
            await self._room.park()

    def close(self) -> None:
        """Make `run` return once everything is written."""
        self._closing = True
        self._news.unpark_all()

    async def run(self) -> None:
        """Write until closed. Raises OSError if the host is gone."""
        while True:
            if self._queued or self._deferred:
                await self._write(self._take())
                await trio.lowlevel.checkpoint_if_cancelled()
            elif self._closing:
                return
            else:
                await self._news.park()

    def _take(self) -> bytes:
        deferred, self._deferred = self._deferred, {}
        lines = [make() for make in deferred.values()]
        queued, self._queued = self._queued, bytearray()
        if self._room:
            self._room.unpark_all()
        return b"".join([queued, *lines])
