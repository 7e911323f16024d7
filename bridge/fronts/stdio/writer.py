"""The only task that writes to the host."""

from collections.abc import Awaitable, Callable

import trio

from bridge.fronts.stdio.encoding import event_lines
from bridge.fronts.stdio.vocabulary import RequestId
from bridge.model.limits import MIB
from bridge.runtime.backlog import Backlog

# Ends and refusals that the host has not read. Past this, new requests wait.
_MAX_QUEUED_BYTES = 16 * MIB


class Writer:
    """Takes an open request's events only when it can write them, which holds that run back."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self._queued = bytearray()
        self._with_news: dict[RequestId, Backlog] = {}
        self._news = trio.lowlevel.ParkingLot()
        self._room = trio.lowlevel.ParkingLot()
        self._closing = False

    def put(self, lines: bytes) -> None:
        self._queued += lines
        self._news.unpark_all()

    def collect(self, request_id: RequestId, backlog: Backlog) -> None:
        if backlog.closed:
            # Queued now, so that the id is free and its next use comes after this end.
            self._with_news.pop(request_id, None)
            self.put(event_lines(request_id, backlog.take()))
        else:
            self._with_news[request_id] = backlog
            self._news.unpark_all()

    async def wait_for_room(self) -> None:
        while len(self._queued) > _MAX_QUEUED_BYTES:
            await self._room.park()

    def close(self) -> None:
        """`run` returns once everything is written."""
        self._closing = True
        self._news.unpark_all()

    async def run(self) -> None:
        """Raises OSError if the host is gone."""
        while True:
            if self._queued or self._with_news:
                await self._write(self._take())
                await trio.lowlevel.checkpoint_if_cancelled()
            elif self._closing:
                return
            else:
                await self._news.park()

    def _take(self) -> bytes:
        backlogs, self._with_news = self._with_news, {}
        lines = [event_lines(request_id, each.take()) for request_id, each in backlogs.items()]
        queued, self._queued = self._queued, bytearray()
        self._room.unpark_all()
        return b"".join([queued, *lines])
