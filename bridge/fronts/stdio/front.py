"""Reads a host's lines, and routes them to the requests that it has open.

A line's type and id are read first, since they decide how a fault in it is reported. A bad request
with a free id gets an `end`. Any other bad line gets a `refused`, and changes nothing.

No task reads a job's events. Each job's backlog tells the Writer when it has some, so one task
writes for all the requests.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import trio
from attrs import frozen

from bridge.core.bridge import Bridge
from bridge.core.job import Job
from bridge.core.run_job import RunJob
from bridge.fronts.shared.lines import ID_RULE, Line, Read, read_lines, usable_id
from bridge.fronts.shared.piped import HostOutput, PipedFront
from bridge.fronts.stdio.vocabulary import FOLLOW_UPS, REQUESTS, SHUTDOWN, RequestId, Shutdown
from bridge.fronts.stdio.writer import Writer, event_lines, ready_line, refused_line
from bridge.model.events import End
from bridge.model.failure import Code, Failure, FailureError, failed, failure_from
from bridge.model.requests import Buffer, Cancel, ConversationGet, ConversationList, Request
from bridge.model.structuring import nearest, structure
from bridge.system.threads import aside


@frozen
class _HostLine:
    """A decoded line, whose fields are not checked yet."""

    type: Any
    # None unless it is usable.
    id: RequestId | None
    _fields: dict[str, Any] | Failure

    @property
    def fields(self) -> dict[str, Any]:
        """All but the type and the id. Raises FailureError if the line's bytes are not text."""
        if isinstance(self._fields, Failure):
            raise FailureError(self._fields)
        return self._fields

    def request(self) -> Request:
        if not isinstance(self.type, str):
            raise failed(Code.INVALID_REQUEST, "type: missing, or not a string.")
        if self.type not in REQUESTS:
            hint = nearest(self.type, [*REQUESTS, *FOLLOW_UPS, SHUTDOWN])
            raise failed(Code.INVALID_REQUEST, f"Unknown type {self.type[:80]!r}. {hint}")
        return structure(self.fields, REQUESTS[self.type])


async def _decode_line(line: Line) -> _HostLine:
    try:
        value = await line.decode()
    except FailureError as error:
        outline = await line.outline()
        if (request_id := usable_id(outline.get("id"))) is None:
            raise
        return _HostLine(outline.get("type"), request_id, error.failure)
    if not isinstance(value, dict):
        raise failed(Code.INVALID_REQUEST, "The line is not a JSON object.")
    return _HostLine(value.pop("type", None), usable_id(value.pop("id", None)), value)


class _Router:
    """Holds a host's open requests by their ids. The front owns it, while its Bridge is open."""

    def __init__(self, bridge: Bridge, writer: Writer) -> None:
        self._bridge = bridge
        self._writer = writer
        self._open: dict[RequestId, Job] = {}
        self._ends = trio.lowlevel.ParkingLot()
        self._making_result = trio.StrictFIFOLock()
        self._reading = trio.CancelScope()

    async def read(self, read: Read) -> bool:
        """Serve lines until a shutdown line, and return True, or until the input ends."""
        with self._reading:
            await read_lines(read, self._serve)
        return self._reading.cancel_called

    async def finish_without_host(self) -> None:
        """Wait for the open requests. One that needs an answer from the host is cancelled."""
        for job in list(self._open.values()):
            job.host_left()
        while self._open:
            await self._ends.park()

    async def _serve(self, line: Line) -> None:
        message = None
        try:
            message = await _decode_line(line)
            await self._route(message, len(line.data))
        except Exception as error:
            # A bug, too, costs only this line.
            failure = failure_from(error)
            request_id = message.id if message else None
            if message is None and failure.code is Code.LIMIT_EXCEEDED:
                request_id = line.leading_id()
            await self._writer.wait_for_room()
            self._writer.put(refused_line(line.number, failure, request_id))

    async def _route(self, message: _HostLine, size: int) -> None:
        if message.type == SHUTDOWN:
            structure(message.fields, Shutdown)
            self._reading.cancel()
            await trio.lowlevel.checkpoint()
        elif message.id is None:
            raise failed(Code.INVALID_REQUEST, ID_RULE)
        elif isinstance(message.type, str) and message.type in FOLLOW_UPS:
            kind = FOLLOW_UPS[message.type]
            follow_up = await aside(lambda: structure(message.fields, kind), size)
            if (job := self._open.get(message.id)) is None:
                if not isinstance(follow_up, Cancel):
                    raise failed(Code.NOT_FOUND, "id: not open. It is unknown, or has had its end.")
            elif not isinstance(follow_up, Buffer):
                job.follow_up(follow_up)
            elif isinstance(job, RunJob):
                # The next line waits, so that an answer finds the buffer that was sent before it.
                await job.tools.set_buffer(job.request, follow_up)
            else:
                raise failed(Code.INVALID_REQUEST, "id: only a run has buffers.")
        elif message.id in self._open:
            problem = "id: already open. Wait for its end, or use another."
            raise failed(Code.INVALID_REQUEST, problem)
        else:
            await self._writer.wait_for_room()
            await self._start(message.id, message, size)

    async def _start(self, request_id: RequestId, message: _HostLine, size: int) -> None:
        try:
            request = await aside(message.request, size)
            job = self._bridge.start(request)
        except Exception as error:
            self._writer.put(event_lines(request_id, [End.failed(failure_from(error))]))
        else:
            self._open[request_id] = job
            job.backlog.on_news = partial(self._on_news, request_id)
            if isinstance(request, ConversationGet | ConversationList):
                job.permit = self._room_for_a_large_result

    @asynccontextmanager
    async def _room_for_a_large_result(self) -> AsyncIterator[None]:
        """Make large results one at a time, as the host reads, since an End cannot be held back."""
        async with self._making_result:
            await self._writer.wait_for_room()
            yield

    def _on_news(self, request_id: RequestId) -> None:
        # The job is looked up, since a callback that held it would keep it alive after its End.
        job = self._open[request_id]
        if job.backlog.closed:
            del self._open[request_id]
            self._ends.unpark_all()
        self._writer.collect(request_id, job.backlog)


class StdioFront(PipedFront):
    """Serves one host in JSON lines. The `stdio` command owns it, for the whole process."""

    _writer: Writer

    def __init__(self, read: Read, output: HostOutput, *, watch_stdin: bool) -> None:
        super().__init__(output, Writer(output.write))
        self._read = read
        self._watch_stdin = watch_stdin
        self._writer.put(ready_line())

    async def _converse(self, bridge: Bridge) -> None:
        router = _Router(bridge, self._writer)
        if await router.read(self._read) or self._watch_stdin:
            self.stop()
        else:
            await router.finish_without_host()
