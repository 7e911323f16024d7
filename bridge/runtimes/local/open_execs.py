"""The execs and queries of one attempt that are being worked on, by the host or by us."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, assert_never

import trio

from bridge.agent import effects
from bridge.agent.effects import CallEffect
from bridge.agent.exec_ledger import is_query
from bridge.core.runtime import RunContext
from bridge.core.tools.dispatch import Dispatcher, Work
from bridge.model.requests import ToolResult
from bridge.runtimes.local.uplink import Uplink

if TYPE_CHECKING:
    from bridge.model.outcomes import ToolOutcome


class OpenExecs:
    """Carries out the Turn's effects about tool calls. Its Attempt owns it."""

    def __init__(self, context: RunContext, uplink: Uplink) -> None:
        transcript = context.conversation.transcript
        self._dispatcher = Dispatcher(context.tools, context.backlog, transcript, context.log)
        self._uplink = uplink
        self._open: dict[int, Work] = {}

    def apply(self, effect: CallEffect, tasks: trio.Nursery) -> None:
        dispatcher = self._dispatcher
        match effect:
            case effects.CallTool(exec_id, name, arguments, builtin):
                dispatcher.call_host(self._begin(exec_id, tasks), name, arguments, builtin=builtin)
            case effects.Perform(exec_id, operation):
                on_output = partial(self._stream_output, exec_id)
                dispatcher.perform(self._begin(exec_id, tasks), operation, on_output)
            case effects.Withdraw(exec_id):
                if exec_id in self._open:
                    dispatcher.withdraw(self._end(exec_id))
            case effects.ShowRefusal(operation, reason):
                dispatcher.show_refusal(operation, reason)
            case effects.ShowHosted():
                if effect.done:
                    dispatcher.hosted_ended(
                        effect.display_id,
                        effect.arguments,
                        is_error=bool(effect.problem),
                        text=effect.problem,
                        sources=effect.sources,
                    )
                else:
                    dispatcher.hosted_began(effect.display_id, effect.name, effect.arguments)
            case _:
                assert_never(effect)

    def abandon(self) -> None:
        """Drop all open work, since the service will read no more results."""
        self._dispatcher.abandon()
        for exec_id in list(self._open):
            self._end(exec_id)

    def _begin(self, exec_id: int, tasks: trio.Nursery) -> Work:
        work = self._open[exec_id] = self._dispatcher.begin(tasks, partial(self._answer, exec_id))
        if not is_query(exec_id):
            self._uplink.start_beating(exec_id)
        return work

    def _end(self, exec_id: int) -> Work:
        self._uplink.stop_beating(exec_id)
        return self._open.pop(exec_id)

    def _stream_output(self, exec_id: int, text: str, is_stderr: bool) -> None:
        for send in self._uplink.turn.stream_output(exec_id, text, is_stderr=is_stderr):
            self._uplink.send(send)

    def _answer(self, exec_id: int, result: ToolResult | ToolOutcome) -> None:
        self._end(exec_id)
        turn = self._uplink.turn
        if isinstance(result, ToolResult):
            answers = turn.answer_call(exec_id, result.content, is_error=result.is_error)
        else:
            answers = turn.settle(exec_id, result)
        for send in answers:
            self._uplink.send(send)
