"""Sends the answer to one request for a completion, in any dialect."""

from contextlib import AbstractContextManager
from functools import partial

import trio
from attrs import evolve
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from bridge.fronts.http.caller import Caller
from bridge.fronts.http.compaction import CompactingSegment, compacting
from bridge.fronts.http.dialects.base import Dialect
from bridge.fronts.http.errors import Problem, id_headers, problem_of
from bridge.fronts.http.intake import Intake
from bridge.fronts.http.loop_router import LoopRouter
from bridge.fronts.http.pieces import Finish
from bridge.fronts.http.segment import Segment
from bridge.model.content import JsonObject
from bridge.model.events import DELTA_BYTES
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.json_text import encode_json
from bridge.model.settings import Settings

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}

_Answer = Segment | CompactingSegment


def json_response(body: JsonObject, headers: dict[str, str] | None = None) -> Response:
    return Response(encode_json(body), headers=headers, media_type="application/json")


def error_response(dialect: Dialect, problem: Problem) -> Response:
    body = encode_json(dialect.error_body(problem))
    return Response(body, problem.status, problem.headers, "application/json")


def _headers_of(segment: _Answer) -> dict[str, str]:
    # None of the APIs has a place for notices in an answer.
    notices = {"x-caret-bridge-notices": ", ".join(segment.notices)} if segment.notices else {}
    return notices | id_headers(segment.request_id)


def _body(text: str, *, more: bool) -> Message:
    return {"type": "http.response.body", "body": text.encode(), "more_body": more}


class CompletionResponse:
    """Reads a Segment, and sends it whole or as a stream. It lives for one request.

    A stream's status is held back until the model is at work, so that a refusal is an HTTP error.
    """

    def __init__(
        self,
        router: LoopRouter,
        settings: Settings,
        dialect: Dialect,
        intake: Intake,
        caller: Caller,
    ) -> None:
        self._attach = partial(router.attach, caller=caller)
        self._intake = intake
        self._settings = settings
        self._dialect = dialect
        self._writer = intake.writer
        self._problem = partial(problem_of, client=caller.client, quota_status=dialect.quota_status)
        self._last_sent_at = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def cancel_if_the_client_leaves() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        ending = None
        async with trio.open_nursery() as tasks:
            tasks.start_soon(cancel_if_the_client_leaves)
            ending = await self._answer(send)
            tasks.cancel_scope.cancel()
        # Outside the watch, since hypercorn reports a disconnect during every last send.
        if isinstance(ending, Response):
            await ending(scope, receive, send)
        elif ending:
            await send(_body(ending, more=False))

    async def _answer(self, send: Send) -> Response | str:
        """Answer, and return what is left to send: a whole response, or a stream's last chunk."""
        try:
            with self._attached() as segment:
                if not self._writer.request.stream:
                    return await self._collect(segment)
                if failure := await self._hold_status(segment):
                    return error_response(self._dialect, self._problem(failure))
                return await self._stream(segment, send)
        except FailureError as error:
            # From `attach`. A Segment gives its own failures as pieces.
            return error_response(self._dialect, self._refusal(error.failure))

    def _attached(self) -> AbstractContextManager[_Answer]:
        if summary := self._intake.summary:
            return compacting(self._attach, self._writer.request, summary)
        return self._attach(self._writer.request)

    def _refusal(self, failure: Failure) -> Problem:
        if failure.code is not Code.LIMIT_EXCEEDED:
            return self._problem(failure)
        # Too many runs are open, which passes.
        return evolve(self._problem(failure), status=429, retryable=True, retry_after=1)

    async def _collect(self, segment: _Answer) -> Response:
        seen = 0
        while True:
            for piece in await segment.after(seen):
                seen += 1
                if isinstance(piece, Failure):
                    return error_response(self._dialect, self._problem(piece))
                if isinstance(piece, Finish):
                    return json_response(self._writer.whole(piece), _headers_of(segment))
                self._writer.add(piece)

    async def _hold_status(self, segment: _Answer) -> Failure | None:
        """Wait until the model is at work, and return the failure if that comes first.

        Clients compact, wait or stop only on an HTTP error, and never on one in a stream.
        """
        deadline = trio.current_time() + self._settings.status_timeout
        # A JSON answer comes whole at the end, and can fail until then.
        may_start = not self._writer.request.output
        while trio.current_time() < deadline:
            if segment.pieces or (segment.accepted and may_start):
                break
            await segment.after(0, deadline)
        return (
            segment.pieces[0] if segment.pieces and isinstance(segment.pieces[0], Failure) else None
        )

    async def _stream(self, segment: _Answer, send: Send) -> str:
        headers = Headers(_STREAM_HEADERS | _headers_of(segment)).raw
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._keep_alive, send)
            ending = await self._relay(segment, send)
            tasks.cancel_scope.cancel()
        return ending

    async def _keep_alive(self, send: Send) -> None:
        """Fill the stream's silences. It is a task, so that no delta has to set a timer."""
        while True:
            since = self._last_sent_at
            await trio.sleep_until(since + self._settings.keepalive_interval)
            if since == self._last_sent_at:
                await self._send(send, self._writer.keep_alive())

    async def _send(self, send: Send, chunk: str) -> None:
        self._last_sent_at = trio.current_time()
        await send(_body(chunk, more=True))

    async def _relay(self, segment: _Answer, send: Send) -> str:
        writer, seen = self._writer, 0
        chunk, pieces = writer.start(), segment.pieces[:]
        while True:
            for piece in pieces:
                if isinstance(piece, Failure):
                    return chunk + writer.fail(self._problem(piece))
                chunk += writer.add(piece)
                if isinstance(piece, Finish):
                    return chunk
                if len(chunk) >= DELTA_BYTES:
                    await self._send(send, chunk)
                    await trio.lowlevel.checkpoint()
                    chunk = ""
            seen += len(pieces)
            if chunk:
                await self._send(send, chunk)
            chunk, pieces = "", await segment.after(seen)
