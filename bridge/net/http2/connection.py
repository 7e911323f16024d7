"""One HTTP/2 connection: the I/O around an Http2Session.

Three tasks serve it. The reader feeds the session, which fills the stream's Inbox. The writer is
the only task that sends, so callers just queue and wake it. The watcher sends a PING when a call
goes quiet, and closes a connection that is dead or long idle.

Every read is looked at as it comes. One that the caller says may wait, such as more of a text, is
held for a moment if it follows closely on another, so that h2, the caller and the host wake once
for several. Any other read goes on at once, after what was held.
"""

import math
import time
from collections.abc import Callable, Sequence

import trio

from bridge.connect.response import ResponsePart
from bridge.model.endpoint import Endpoint
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.limits import KIB
from bridge.model.settings import Settings
from bridge.net.call import CLOSE_SECONDS
from bridge.net.http2.session import Http2Session, NotHttp2Error, Stream
from bridge.net.link import DROPPED, Link
from bridge.net.wire import SOCKET_ERRORS
from bridge.system.awake import sleep_tick, tick_for

_IDLE_SECONDS = 300
# One read can hold thousands of frames. After this many, the other runs get a turn.
_FRAMES_PER_TURN = 256
# Each read allocates this much. From 128 KiB, glibc would map and unmap memory each time.
_READ_BYTES = 120 * KIB
# Timers are rounded up to a millisecond, and nothing may be held for over 20.
_HOLD_SECONDS = 0.019
_MAX_HELD_BYTES = 4 * KIB

# Says whether some bytes of a response's body may be held for a moment.
MayWait = Callable[[bytes], bool]


class Connection(Link):
    """A connection that carries one call at a time. Its Pool runs it until it fails or idles."""

    def __init__(self, wire: trio.abc.Stream, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(wire, endpoint)
        self._settings = settings
        self._session = Http2Session()
        self._writer = trio.lowlevel.ParkingLot()
        self._changed = trio.lowlevel.ParkingLot()
        self._leases = trio.lowlevel.ParkingLot()
        self._flushed = False
        self._reads = 0
        # By Trio's clock and by the wall clock. Only the wall clock runs while a laptop sleeps.
        self._last_read = (trio.current_time(), time.time())
        self.spoke_otherwise = False
        # Set only while the caller waits in `receive`, and has read all that went before.
        self._may_wait: MayWait | None = None
        self._held = b""
        self._timer = trio.CancelScope()

    @property
    def reusable(self) -> bool:
        return self.failure is None and not self._session.retiring

    @property
    def quiet_seconds(self) -> float:
        return max(trio.current_time() - self._last_read[0], time.time() - self._last_read[1])

    async def _run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write)
            nursery.start_soon(self._read)
            nursery.start_soon(self._watch)
            while True:
                with self._timer:
                    await trio.sleep_forever()
                self._timer = trio.CancelScope()
                self._release()

    def _fail_request(self, failure: Failure) -> None:
        self._release()
        if self._session.stream:
            self._session.stream.inbox.fail(failure)
        self._changed.unpark_all()

    async def greeting(self) -> bool:
        """Wait for the peer's SETTINGS. Return False if the connection ends first."""
        while not self._session.greeted and not self.failure:
            await self._changed.park()
        return self._session.greeted

    async def probe(self) -> bool:
        """Send a PING, and return whether the peer is alive. The caller sets the deadline."""
        reads = self._reads
        if self.reusable:
            self._session.ping()
            self._wake_writer()
        while self._reads == reads and self.reusable:
            await self._changed.park()
        return self.reusable

    def open_stream(self, headers: Sequence[tuple[str, str]]) -> Stream:
        if not self.reusable:
            raise FailureError(self.failure or DROPPED)
        stream = self._session.open_stream(headers)
        self._wake_writer()
        self._leases.unpark_all()
        return stream

    def send(self, stream: Stream, data: bytes, *, last: bool = False) -> None:
        """Queue `data` whole. It is dropped if the response is over, since nobody listens."""
        if stream.inbox.ended or stream is not self._session.stream:
            return
        if data:
            stream.outbox.append(memoryview(data))
            stream.unsent += len(data)
        stream.end_when_sent = last
        self._wake_writer()

    async def wait_until_sent(self, stream: Stream, leaving: int) -> None:
        while stream.unsent > leaving and not stream.inbox.ended:
            await self._changed.park()

    async def receive(self, stream: Stream, may_wait: MayWait | None) -> list[ResponsePart]:
        self._may_wait = may_wait
        try:
            parts = await stream.inbox.take()
        finally:
            self._release()
        if self._session.credit(stream):
            self._wake_writer()
        return parts

    async def close_stream(self, stream: Stream) -> bool:
        """End or reset the stream, shielded. Return False if the peer does not take our bytes."""
        # Then only the stream's last frame is left, which the writer sends before any other.
        is_settled = self._flushed and stream.inbox.ended
        if not self.failure:
            self._session.close_stream(stream)
            self._wake_writer()
        if is_settled:
            return True
        with trio.move_on_after(CLOSE_SECONDS, shield=True):
            while not self._flushed and not self.failure:
                await self._changed.park()
        return self._flushed

    def _hold(self, read: bytes | bytearray, now: float, gap: float) -> bool:
        """Keep a read for later if it may wait, and return whether nothing else is to be done."""
        is_small = len(self._held) + len(read) <= _MAX_HELD_BYTES
        if not (self._may_wait and is_small and gap < _HOLD_SECONDS):
            return False
        if not ((data := self._session.plain_data(read)) and self._may_wait(data)):
            return False
        is_first, self._held = not self._held, self._held + data
        if is_first:
            self._timer.deadline = now + _HOLD_SECONDS
        elif now + gap >= self._timer.deadline:
            # At this pace the next read comes too late, and the timer would be one more wake-up.
            self._release()
        return True

    def _release(self) -> None:
        """Pass on what is held, and hold no more until the caller is back for more."""
        self._may_wait = None
        if held := self._held:
            self._held, self._timer.deadline = b"", math.inf
            try:
                self._session.receive_plain(held)
            except FailureError as error:
                self.close(error.failure)
            if self._session.has_output:
                self._wake_writer()

    def _wake_writer(self) -> None:
        self._flushed = False
        if self._writer:
            self._writer.unpark_all()

    async def _write(self) -> None:
        # The only sender, and cancelled only at the end: a cancelled send breaks TLS.
        while True:
            output = self._session.take_output()
            self._flushed = not output
            if self._changed:
                self._changed.unpark_all()
            if not output:
                await self._writer.park()
                continue
            try:
                await self._wire.send_all(output)
            except SOCKET_ERRORS:
                return self.close()

    async def _read(self) -> None:
        try:
            while data := await self._wire.receive_some(_READ_BYTES):
                self._reads += 1
                before, now = self._last_read[0], trio.current_time()
                self._last_read = (now, time.time())
                if self._hold(data, now, now - before):
                    continue
                self._release()
                is_behind = self._session.receive(data, _FRAMES_PER_TURN)
                while is_behind:
                    await trio.lowlevel.checkpoint()
                    is_behind = self._session.receive(b"", _FRAMES_PER_TURN)
                if self._session.has_output:
                    self._wake_writer()
                if self._changed:
                    self._changed.unpark_all()
        except NotHttp2Error:
            self.spoke_otherwise = True
        except FailureError as error:
            self.close(error.failure)
        except SOCKET_ERRORS:
            pass
        self.close()

    async def _watch(self) -> None:
        # An idle connection is not pinged, as servers punish that. It is probed before use.
        while True:
            with trio.move_on_after(_IDLE_SECONDS + self._settings.connect_timeout) as idle:
                while self._session.stream is None:
                    await self._leases.park()
            if idle.cancelled_caught and self._session.stream is None:
                return self.close()
            await self._ping_while_leased()

    async def _ping_while_leased(self) -> None:
        interval, timeout = self._settings.ping_interval, self._settings.ping_timeout
        tick = tick_for(interval / 2, timeout / 2)
        silence, reads, pinged = 0.0, self._reads, False
        while self._session.stream is not None:
            silence += await sleep_tick(tick)
            if reads != self._reads:
                silence, reads, pinged = 0.0, self._reads, False
            elif not pinged and silence >= interval:
                silence, pinged = 0.0, True
                self._session.ping()
                self._wake_writer()
            elif pinged and silence >= timeout:
                problem = f"The service did not answer a PING within {timeout:g} s."
                self.close(Failure(Code.PING_TIMEOUT, f"{problem} Check the network, and retry."))
