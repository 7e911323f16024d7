"""The events of one request that its host has not taken yet."""

from collections.abc import Callable
from itertools import groupby

import trio

from bridge.model.events import DELTA_BYTES, End, Event, Text, Thinking
from bridge.model.limits import MIB

# Past this the run stops reading from the service. One message can overshoot it.
MAX_BACKLOG_BYTES = MIB
_EVENT_BYTES = 128


def _mergeable_kind(event: Event) -> type[Text | Thinking] | None:
    # The local runtime joins only tiny deltas of one read, and the cloud none. On a flood of
    # 130-byte deltas, merging here saves about a sixth of the CPU time.
    if isinstance(event, Text | Thinking) and len(event.text) < DELTA_BYTES // 8:
        return type(event)
    return None


class Backlog:
    """The queue from a Job, which owns it, to its front. A producer waits while it is `full`."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._bytes = 0
        self._changed = trio.lowlevel.ParkingLot()
        self.full = False
        self.closed = False
        # For a front that serves many backlogs from one task: told when there is news to take.
        self.on_news: Callable[[], None] | None = None

    @property
    def is_empty(self) -> bool:
        return not self._events

    def put(self, event: Event) -> None:
        """Add an event, even if full, so that an End always fits. Any event after it is dropped."""
        if self.closed:
            return
        if isinstance(event, Text | Thinking):
            self._bytes += len(event.text)
        elif not isinstance(event, End):
            self._bytes += len(repr(event))
        self._bytes += _EVENT_BYTES
        self.full = self._bytes > MAX_BACKLOG_BYTES
        self.closed = isinstance(event, End)
        self._events.append(event)
        if len(self._events) == 1 or self.closed:
            self.note_progress()
            if self.on_news:
                self.on_news()
        if self.closed:
            # The callback leads back to the job, which would then be in a reference cycle.
            self.on_news = None

    def take(self) -> list[Event]:
        """Remove and return all events, with neighbouring short deltas merged."""
        events, self._events = self._events, []
        if self.full:
            self._changed.unpark_all()
        self._bytes, self.full = 0, False
        if len(events) < 2:
            return events
        merged: list[Event] = []
        for kind, group in groupby(events, _mergeable_kind):
            if kind:
                texts = [event.text for event in group if isinstance(event, Text | Thinking)]
                merged.append(kind("".join(texts)))
            else:
                merged += group
        return merged

    async def next_batch(self) -> list[Event]:
        """Wait for events, and take them. Empty once the End is gone. Cancelling loses nothing."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._events and not self.closed:
            await self._changed.park()
        return self.take()

    def note_progress(self) -> None:
        """End a `wait_for_news`, since the run's Progress may have changed with no event."""
        if self._changed:
            self._changed.unpark_all()

    async def wait_for_news(self) -> None:
        """Wait until there are events to take, or the run's Progress may have changed."""
        if not self._events:
            await self._changed.park()

    async def wait_for_room(self) -> None:
        while self.full:
            await self._changed.park()
