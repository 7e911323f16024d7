"""Answers one request for a completion, in any dialect."""

import math
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial

import trio
from attrs import evolve
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from bridge.fronts.http.caller import Caller
from bridge.fronts.http.dialects.base import Dialect, Writer
from bridge.fronts.http.errors import Problem, problem_of
from bridge.fronts.http.pieces import Finish
from bridge.fronts.http.step import Step
from bridge.fronts.http.switchboard import Switchboard
from bridge.model.content import JsonObject
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.json_text import encode_json
from bridge.model.settings import Settings

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


def json_response(body: JsonObject) -> Response:
    return Response(encode_json(body), media_type="application/json")


def error_response(dialect: Dialect, problem: Problem) -> Response:
    body = encode_json(dialect.error_body(problem))
    return Response(body, problem.status, problem.headers, "application/json")


async def until_disconnected(receive: Receive, work: Callable[[], Awaitable[None]]) -> None:
    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        tasks.cancel_scope.cancel()

    async with trio.open_nursery() as tasks:
        tasks.start_soon(watch)
        await work()
        tasks.cancel_scope.cancel()


class Reply(Response):
    def __init__(
        self,
        switchboard: Switchboard,
        settings: Settings,
        dialect: Dialect,
        writer: Writer,
        caller: Caller,
    ) -> None:
        super().__init__()
        self._attach = partial(switchboard.attach, writer.inquiry, caller)
        self._settings = settings
        self._dialect = dialect
        self._writer = writer
        self._problem = partial(problem_of, client=caller.client, quota_status=dialect.quota_status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await until_disconnected(receive, partial(self._answer, scope, receive, send))

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as stack:
            try:
                step = stack.enter_context(self._attach())
            except FailureError as error:
                response = error_response(self._dialect, self._refusal(error.failure))
            else:
                if not self._writer.inquiry.stream:
                    response = await self._collect(step)
                elif failure := await self._hold_status(step):
                    response = error_response(self._dialect, self._problem(failure))
                else:
                    await self._stream(step, send)
                    return
        await response(scope, receive, send)

    def _refusal(self, failure: Failure) -> Problem:
        if failure.code is not Code.LIMIT_EXCEEDED:
            return self._problem(failure)
        # Too many runs are open, which passes.
        return evolve(self._problem(failure), status=429, retryable=True, retry_after=1)

    async def _collect(self, step: Step) -> Response:
        seen = 0
        while True:
            for piece in await step.after(seen, math.inf):
                seen += 1
                if isinstance(piece, Failure):
                    return error_response(self._dialect, self._problem(piece))
                if isinstance(piece, Finish):
                    return json_response(self._writer.whole(piece))
                self._writer.add(piece)

    async def _hold_status(self, step: Step) -> Failure | None:
        """Clients compact, wait or stop only on an HTTP error, and never on one in a stream."""
        deadline = trio.current_time() + self._settings.status_timeout
        while not (step.pieces or step.accepted) and trio.current_time() < deadline:
            await step.after(0, deadline)
        return step.pieces[0] if step.pieces and isinstance(step.pieces[0], Failure) else None

    async def _stream(self, step: Step, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        writer, seen, more = self._writer, 0, True
        chunk, pieces = writer.start(), step.pieces[:]
        deadline = math.inf
        while more:
            for piece in pieces:
                if isinstance(piece, Failure):
                    chunk += writer.fail(self._problem(piece))
                else:
                    chunk += writer.add(piece)
                more = not isinstance(piece, Failure | Finish)
            seen += len(pieces)
            if not chunk and trio.current_time() >= deadline:
                chunk = writer.keep_alive()
            if chunk:
                await send(
                    {"type": "http.response.body", "body": chunk.encode(), "more_body": more}
                )
                chunk, deadline = "", trio.current_time() + self._settings.keepalive_interval
            if more:
                pieces = await step.after(seen, deadline)
