"""Takes the tool calls of one attempt to whoever carries them out, and brings back the results.

A call goes to the host, or to the run's own tools. Those may hand it on to the host, once it has
passed the gate. Either way it is added to the transcript, and a withdrawn call gets no result.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal

import trio

from bridge.core.backlog import Backlog
from bridge.core.conversations.transcript import Transcript
from bridge.core.documents import result_as_text
from bridge.core.images import load_result
from bridge.core.tools.calls import new_call_id
from bridge.core.tools.session import ToolSession
from bridge.model.admission import MAX_OPEN_CALLS
from bridge.model.content import (
    Content,
    DocumentPart,
    FilePart,
    JsonObject,
    PastCall,
    documents_of,
    has_file_parts,
    text_of,
)
from bridge.model.events import Activity, Source, ToolCall
from bridge.model.log import Log
from bridge.model.requests import ToolResult

if TYPE_CHECKING:
    from bridge.model.operations import OnOutput, Operation
    from bridge.model.outcomes import ToolOutcome


class Work:
    """One call, from its beginning until its result is passed on or it is withdrawn."""

    def __init__(self, tasks: trio.Nursery) -> None:
        self.call = new_call_id()
        self.tasks = tasks
        # Set for a built-in that has passed the gate on its way to the host: see ForHost.
        self.operation: Operation | None = None
        self.success: ToolOutcome | None = None
        # Cancels what we do for it.
        self.scope = trio.CancelScope()


class Dispatcher:
    """The open calls of one attempt, which owns it and must `abandon` them at its end."""

    def __init__(
        self, tools: ToolSession, backlog: Backlog, transcript: Transcript, log: Log
    ) -> None:
        self._tools = tools
        self._backlog = backlog
        self._transcript = transcript
        self._log = log
        # Each with the function that takes its result.
        self._open: dict[Work, Callable[[ToolResult | ToolOutcome], None]] = {}
        # The tools that the service is running by itself, by its id for them.
        self._hosted: dict[str, Activity] = {}

    def __contains__(self, work: Work) -> bool:
        return work in self._open

    def begin(
        self, tasks: trio.Nursery, on_result: Callable[[ToolResult | ToolOutcome], None]
    ) -> Work:
        """Open a call. Follow this with `call_host` or `perform`."""
        self._open[work := Work(tasks)] = on_result
        self._log.write("info", "tool_call")
        return work

    def call_host(self, work: Work, name: str, arguments: JsonObject, *, builtin: bool) -> None:
        self._transcript.called(PastCall(work.call, name, arguments))
        event = ToolCall(work.call, name, arguments, builtin or None)
        self._tools.calls.open(event, partial(self._take_result, work))

    def perform(self, work: Work, operation: Operation, on_output: OnOutput) -> None:
        work.tasks.start_soon(self._perform, work, operation, on_output)

    def withdraw(self, work: Work) -> None:
        if self._open.pop(work, None):
            self._tools.calls.withdraw(work.call)
            work.scope.cancel()

    def abandon(self) -> None:
        """Drop all open work, since the service will read no more results."""
        self._tools.calls.abandon()
        while self._open:
            self._open.popitem()[0].scope.cancel()
        while self._hosted:
            _, began = self._hosted.popitem()
            self._backlog.put(Activity(began.call, began.name, "failed", reason="cancelled"))

    def show_refusal(self, operation: Operation, reason: str) -> None:
        call, name, arguments = new_call_id(), operation.name, operation.arguments
        self._backlog.put(Activity(call, name, "failed", arguments, reason, reason="refused"))

    def hosted_began(self, its_id: str, name: str, arguments: JsonObject | None) -> None:
        if its_id not in self._hosted and len(self._hosted) < MAX_OPEN_CALLS:
            self._hosted[its_id] = Activity(new_call_id(), name, "started", arguments)
            self._backlog.put(self._hosted[its_id])

    def hosted_ended(
        self,
        its_id: str,
        arguments: JsonObject | None,
        *,
        is_error: bool,
        text: str | None = None,
        sources: tuple[Source, ...] | None = None,
    ) -> None:
        if began := self._hosted.pop(its_id, None):
            status: Literal["failed", "completed"] = "failed" if is_error else "completed"
            given = arguments or began.arguments
            self._backlog.put(
                Activity(began.call, began.name, status, given, text, sources=sources)
            )
            if began.name == "update_todos" and given and not is_error:
                self._tools.memory.update_todos(given["todos"], merge=given["merge"])

    def _close(self, work: Work, result: ToolResult | ToolOutcome) -> None:
        self._log.write("info", "tool_result")
        self._open.pop(work)(result)

    async def _perform(self, work: Work, operation: Operation, on_output: OnOutput) -> None:
        from bridge.model.outcomes import ForHost, Returned

        def while_open(text: str, is_stderr: bool) -> None:
            if work in self._open:
                on_output(text, is_stderr)

        with work.scope:
            outcome = await self._tools.perform(work.call, operation, while_open)
            whole = outcome.content
            if documents_of(whole):
                given = ToolResult(work.call, whole, outcome.is_error)
                sent = await result_as_text(given, self._backlog.put)
                outcome = Returned(text_of(sent.content), sent.content, sent.is_error)
        if work not in self._open:
            return
        name, arguments = operation.name, operation.arguments
        if isinstance(outcome, ForHost):
            work.operation, work.success = operation, outcome.success
            self.call_host(work, name, arguments, builtin=True)
        else:
            self._transcript.ran(name, arguments, whole, is_error=outcome.is_error)
            self._close(work, outcome)

    def _take_result(self, work: Work, result: ToolResult) -> None:
        # Relay at once where possible, so that results reach the service in the host's order.
        names_file = result.path or has_file_parts(result.content)
        if names_file or (work.operation and work.operation.name in ("ls", "grep", "glob")):
            work.tasks.start_soon(self._vet_and_relay, work, result)
        elif any(isinstance(part, FilePart | DocumentPart) for part in result.content):
            work.tasks.start_soon(self._load_and_relay, work, result)
        else:
            self._relay(work, result, result.content)

    async def _vet_and_relay(self, work: Work, result: ToolResult) -> None:
        await self._load_and_relay(work, await self._tools.vet(result, work.operation))

    async def _load_and_relay(self, work: Work, result: ToolResult) -> None:
        loaded = await load_result(result, self._backlog.put)
        self._relay(work, await result_as_text(loaded, self._backlog.put), loaded.content)

    def _relay(self, work: Work, result: ToolResult, whole: Content) -> None:
        """Pass a result on. The transcript gets it `whole`, with each PDF and not its text."""
        if work in self._open:
            self._transcript.answered(work.call, whole, is_error=result.is_error)
            self._close(work, work.success if work.success and not result.is_error else result)
