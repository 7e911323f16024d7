"""Turns the callbacks of one Send into calls of the host's, built-in and MCP tools.

A callback can overtake the stream, so it waits a moment for its announcement, which comes after the
text that leads up to it. One that comes twice is carried out once.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, MutableMapping
from functools import partial
from typing import TYPE_CHECKING, Any

import trio
from cachetools import FIFOCache

from bridge.core.runtime import RunContext
from bridge.core.tools.dispatch import Dispatcher, Work
from bridge.model.admission import (
    MAX_OPEN_CALLS,
    TOO_MANY,
    TURN_OVER,
    goes_straight_to_host,
    refusal_of,
)
from bridge.model.arguments import LARGEST_EXACT_INTEGER, plain_number, types_by_name, unquoted
from bridge.model.content import JsonObject, JsonSchema, UserMessage, size_of
from bridge.model.failure import Failure, FailureError, failure_from
from bridge.model.limits import KIB, MAX_VALUES, MIB
from bridge.model.long_json import count_values, decode_long_json, dump_long_json
from bridge.model.markup import Output
from bridge.model.refusal_loops import RefusalLoops
from bridge.model.requests import ToolResult
from bridge.runtimes.sdk.callbacks import Callback, Reply
from bridge.runtimes.sdk.options import Offer, Offered
from bridge.runtimes.sdk.reading import CallEnded, Reading, WebCall
from bridge.system.threads import aside

if TYPE_CHECKING:
    from bridge.model.operations import Operation
    from bridge.model.outcomes import ToolOutcome

# How long a callback waits for its announcement while the stream is quiet, and at the most.
_QUIET_SECONDS, _LONGEST_SECONDS = 0.5, 5
_REMEMBERED_BYTES = 16 * MIB
_WITHDRAWN = Reply.error("The call was withdrawn, and its result is unknown.")
_REPEATED = Reply.error("This call was made before, and is not run again.")
_NOT_ALLOWED = "This tool is not allowed here, so do not try it again."


def _plain(value: Any) -> Any:
    """Undo what a Struct does to numbers. Raises ValueError for one that may have lost digits."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    # A round one proves nothing: 1234567890123450001 arrives as 1234567890123450000.
    if isinstance(value, int) and abs(value) >= LARGEST_EXACT_INTEGER:
        raise ValueError("An integer this large loses digits on its way. Send it as a string.")
    return plain_number(value) if isinstance(value, float) else value


def _parsed(text: str) -> Any:
    try:
        return decode_long_json(text) if count_values(text, MAX_VALUES) <= MAX_VALUES else text
    except FailureError:
        return text


def _restored(value: Any, wanted: list[Any]) -> Any:
    """Return an argument as its schema wants it. Raises ValueError if it may have lost digits."""
    takes_number = "string" not in wanted and ("integer" in wanted or "number" in wanted)
    is_digits = isinstance(value, str) and re.fullmatch(r"-?[1-9][0-9]{15,99}", value)
    # The model was asked to send it so.
    if takes_number and is_digits and abs(int(value)) >= LARGEST_EXACT_INTEGER:
        return int(value)
    return unquoted(_plain(value), wanted, _parsed)


def _prepared(callback: Callback, schema: JsonSchema) -> tuple[bytes, JsonObject | str]:
    """Return a call's digest, and its arguments or what is wrong with them."""
    given = callback.arguments
    said = dump_long_json(
        [callback.agent_id, callback.its_id, callback.name, given], sort_keys=True
    )
    key, types = hashlib.sha256(said.encode()).digest(), types_by_name(given, schema)
    try:
        return key, {name: _restored(given[name], types[name]) for name in types}
    except ValueError as error:
        return key, str(error)


def _operation(offered: Offered, arguments: JsonObject) -> Operation:
    """Return what a call of a built-in or MCP tool asks for. Raises ValueError."""
    from bridge.model.operations import McpCall
    from bridge.runtimes.sdk.builtins import operation_of

    if served := offered.served:
        return McpCall(served.server, served.tool.name, arguments, served.read_only)
    return operation_of(offered.tool.name, arguments)


class _Call:
    """One call, which all the callbacks that repeat it wait for."""

    def __init__(self, key: bytes, its_id: str) -> None:
        self.key = key
        self.its_id = its_id
        self.work: Work | None = None
        self.reply = _WITHDRAWN
        self.over = trio.Event()
        self.waiters = 0


class CustomCalls:
    """The calls of one Send. Its Attempt owns it, and must `close` it inside `tasks`."""

    def __init__(
        self,
        context: RunContext,
        offer: Offer,
        reading: Reading,
        made: MutableMapping[bytes, None],
        tasks: trio.Nursery,
        output: Callable[[Iterable[Output]], None],
        fail: Callable[[Failure], None],
    ) -> None:
        self._backlog = context.backlog
        self._conversation = context.conversation
        self._policy = context.tools.policy
        transcript = context.conversation.transcript
        self._dispatcher = Dispatcher(context.tools, context.backlog, transcript, context.log)
        self._offer = offer
        self._reading = reading
        self._made = made
        self._tasks = tasks
        self._output = output
        self._fail = fail
        self._loops = RefusalLoops()
        self._open: set[_Call] = set()
        self._replies = FIFOCache[bytes, Reply](
            _REMEMBERED_BYTES, lambda reply: KIB + size_of(UserMessage(reply.content))
        )
        self._news = trio.lowlevel.ParkingLot()
        self._is_closed = self._is_timing = False

    def note_news(self) -> None:
        """Wake the callbacks that wait for the stream."""
        if self._news:
            self._news.unpark_all()

    def apply(self, effect: CallEnded | WebCall) -> None:
        if isinstance(effect, WebCall):
            self._dispatcher.hosted_began(*effect)
            return
        # The form of a search's findings is not known, so it names no source.
        sources = None if effect.is_error else ()
        self._dispatcher.hosted_ended(
            effect.its_id, None, is_error=effect.is_error, sources=sources
        )
        for call in [call for call in self._open if effect.its_id and call.its_id == effect.its_id]:
            self._withdraw(call)

    def close(self, *, is_whole: bool) -> None:
        """End every call. The host is told of each only if the turn goes on to complete."""
        self._is_closed = True
        if not is_whole:
            self._dispatcher.abandon()
        for call in list(self._open):
            self._withdraw(call)
        self._dispatcher.abandon()
        self.note_news()

    async def answer(self, callback: Callback) -> Reply:
        """Return a callback's reply. This runs in the server's task, and a cancel withdraws it."""
        try:
            call = await self._call_for(callback)
        except Exception as error:
            self._fail(failure_from(error))
            return Reply.error(TURN_OVER)
        if isinstance(call, Reply):
            return call
        call.waiters += 1
        try:
            await call.over.wait()
        finally:
            call.waiters -= 1
            if not call.waiters:
                self._withdraw(call)
        return call.reply

    async def _call_for(self, callback: Callback) -> _Call | Reply:
        offered, batch = self._offer.tools.get(callback.name), self._reading.batch
        schema = offered.tool.input_schema if offered else JsonSchema({})
        key, arguments = await aside(partial(_prepared, callback, schema), callback.size)
        # With no id, nothing tells a repeat from a second call.
        key = key if callback.its_id else b""
        await self._wait_for_stream(callback.its_id, key)
        if self._is_closed:
            return Reply.error(TURN_OVER)
        if call := self._open_as(key):
            return call
        its_id = batch.announcement_of(callback.its_id, exactly=key in self._made)
        if its_id is None and key in self._made:
            return self._replies.get(key, _REPEATED)
        if key:
            self._made[key] = None
        self._output(self._reading.use_tool())
        batch.begin(callback.its_id if its_id is None else its_id, trio.current_time())
        self._open.add(call := _Call(key, callback.its_id))
        if reason := self._begin(call, callback, offered, arguments):
            self._end(call, Reply.error(reason))
        elif not self._is_timing:
            self._is_timing = True
            self._tasks.start_soon(self._tell_when_quiet)
        self._backlog.note_progress()
        return call

    def _open_as(self, key: bytes) -> _Call | None:
        return next((call for call in self._open if key and call.key == key), None)

    async def _wait_for_stream(self, its_id: str, key: bytes) -> None:
        """Wait until the stream has come as far as the call, and the draft holds all before it."""
        batch, waited = self._reading.batch, 0.0
        while not (self._is_closed or self._open_as(key) or waited > _LONGEST_SECONDS):
            if batch.announcement_of(its_id, exactly=key in self._made) is not None:
                break
            began = trio.current_time()
            with trio.move_on_after(_QUIET_SECONDS) as quiet:
                await self._news.park()
            # The stream is not read while the host is behind.
            if not self._backlog.full:
                waited += trio.current_time() - began
                if quiet.cancelled_caught:
                    break
        if self._conversation.is_behind and not self._is_closed:
            await self._conversation.catch_up()

    async def _tell_when_quiet(self) -> None:
        """Wake a front that holds back a batch of calls in case there are more."""
        batch = self._reading.batch
        while batch.quiet_at > trio.current_time():  # noqa: ASYNC110 - the deadline moves
            await trio.sleep_until(batch.quiet_at)
        self._is_timing = False
        self._backlog.note_progress()

    def _begin(
        self, call: _Call, callback: Callback, offered: Offered | None, arguments: JsonObject | str
    ) -> str | None:
        """Start the call, or return why not. Raises FailureError if the model is in a loop."""
        if len(self._open) > MAX_OPEN_CALLS:
            return TOO_MANY
        if offered is None:
            return self._invalid(callback, f"The tools are: {', '.join(self._offer.tools)}.")
        if isinstance(arguments, str):
            return self._invalid(callback, arguments)
        dispatcher, operation = self._dispatcher, None
        if offered.is_builtin or offered.served:
            try:
                operation = _operation(offered, arguments)
            except ValueError as error:
                return self._invalid(callback, str(error))
            if refusal := refusal_of(operation, self._policy, self._loops, _NOT_ALLOWED):
                if refusal.for_user:
                    dispatcher.show_refusal(operation, refusal.for_user)
                return refusal.for_model
        self._reading.has_output = True
        work = call.work = dispatcher.begin(self._tasks, partial(self._settle, call, operation))
        if operation is None:
            dispatcher.call_host(work, offered.tool.name, arguments, builtin=False)
        elif goes_straight_to_host(operation, self._policy):
            dispatcher.call_host(work, operation.name, operation.arguments, builtin=True)
        else:
            dispatcher.perform(work, operation, lambda _text, _is_stderr: None)
        return None

    def _invalid(self, callback: Callback, reason: str) -> str:
        given = sorted(callback.arguments.items())
        self._loops.check(callback.name, given)
        self._loops.refused(callback.name, given)
        return f"Not run. {reason}"

    def _settle(
        self, call: _Call, operation: Operation | None, result: ToolResult | ToolOutcome
    ) -> None:
        if operation is None:
            self._loops.got_somewhere()
            self._end(call, Reply(result.content, result.is_error))
            return
        from bridge.model.outcomes import Returned
        from bridge.model.settling import note_end
        from bridge.runtimes.sdk.builtins import content_of

        if isinstance(result, ToolResult):
            result = Returned("", result.content, result.is_error)
        note_end(operation, result, self._policy, self._loops)
        self._end(call, Reply(content_of(result), result.is_error))

    def _withdraw(self, call: _Call) -> None:
        if call in self._open:
            if call.work:
                self._dispatcher.withdraw(call.work)
            self._end(call, _WITHDRAWN)

    def _end(self, call: _Call, reply: Reply) -> None:
        self._open.remove(call)
        self._reading.settle_call()
        self._replies.pop(call.key, None)
        if call.key and self._replies.getsizeof(reply) <= _REMEMBERED_BYTES:
            self._replies[call.key] = reply
        call.reply = reply
        call.over.set()
