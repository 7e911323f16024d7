"""The calls of one run that wait for the host's answer."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trio
from attrs import define

from bridge.core.tools.memory import Memory
from bridge.model.events import CallCancelled, Event, HostCall, Permission, Question, ToolCall
from bridge.model.failure import Code, FailureError, failed
from bridge.model.requests import Answer, ToolResult
from bridge.system.awake import move_on_after_awake


def new_call_id() -> str:
    # The service's own ids can be empty or hold a line feed, and could be guessed.
    return f"call_{secrets.token_hex(12)}"


@define
class OpenCall:
    event: HostCall
    # Gets a ToolResult for a ToolCall, and else an Answer.
    on_reply: Callable[[Any], None]
    waited: float = 0.0

    @property
    def name(self) -> str:
        return "question" if isinstance(self.event, Question) else self.event.name


def _problem_with(answer: Answer, asked: Permission | Question) -> str | None:
    if isinstance(asked, Permission):
        return "only a question takes them" if answer.answers else None
    questions = {question.id: question for question in asked.questions}
    for name, chosen in answer.answers.items():
        if name not in questions:
            return f"no question has the id {name[:80]!r}"
        if unknown := set(chosen) - {option.id for option in questions[name].options}:
            return f"the question {name[:80]!r} has no option {min(unknown)[:80]!r}"
        if len(chosen) > 1 and not questions[name].multiple:
            return f"the question {name[:80]!r} takes one option"
    return None


class OpenCalls:
    """The calls that a run's host has been sent and not answered. Its ToolSession owns it."""

    def __init__(self, emit: Callable[[Event], None], memory: Memory) -> None:
        self._emit = emit
        self._memory = memory
        # Told whenever the run starts to wait for the host.
        self.on_open: Callable[[], None] | None = None
        self._open: dict[str, OpenCall] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def __contains__(self, call: str) -> bool:
        return call in self._open

    def open(self, event: HostCall, on_reply: Callable[[Any], None]) -> None:
        """Send the host a call, unless it has an answer that is remembered."""
        if self._settle(call := OpenCall(event, on_reply)):
            return
        self._open[event.call] = call
        self._emit(event)
        if self.on_open:
            self.on_open()

    async def ask(self, event: Permission | Question) -> Answer:
        """Ask the host, and return its answer. A cancel leaves the call open, to be withdrawn."""
        send, receive = trio.open_memory_channel[Answer](1)
        await trio.lowlevel.checkpoint_if_cancelled()
        self.open(event, send.send_nowait)
        return await receive.receive()

    async def ask_within(self, asked: Permission, seconds: float) -> Answer:
        """Ask where no attempt's watchdog limits the wait. Raises FailureError."""
        try:
            async with move_on_after_awake(seconds):
                return await self.ask(asked)
        finally:
            self.withdraw(asked.call)
        problem = f"The host did not answer the permission for {asked.name} within {seconds:g} s."
        raise failed(Code.TOOL_TIMEOUT, f"{problem} Answer every call, or raise --tool-timeout.")

    def _settle(self, call: OpenCall) -> bool:
        """Give a permission its remembered answer, if it has one."""
        answer = self._memory.answer_to(call.event) if isinstance(call.event, Permission) else None
        if answer:
            self.withdraw(answer.call)
            # A subagent may have withdrawn the call, or ended, in the same moment.
            with suppress(FailureError):
                call.on_reply(answer)
        return bool(answer)

    def answer(self, reply: ToolResult | Answer) -> None:
        """Pass the host's reply to its call. Raises FailureError if it does not fit one."""
        call = self._open.get(reply.call)
        if call is None:
            raise failed(Code.NOT_FOUND, "call: not open. It is unknown, answered or withdrawn.")
        if isinstance(call.event, ToolCall):
            if isinstance(reply, Answer):
                raise failed(Code.INVALID_REQUEST, "call: a tool_call takes a tool_result.")
        elif isinstance(reply, ToolResult):
            raise failed(Code.INVALID_REQUEST, "call: a permission or a question takes an answer.")
        elif problem := _problem_with(reply, call.event):
            raise failed(Code.INVALID_REQUEST, f"answers: {problem}.")
        elif isinstance(call.event, Permission):
            self._memory.remember(call.event, reply)
        elif reply.remember:
            raise failed(Code.INVALID_REQUEST, "remember: only a permission takes it.")
        del self._open[reply.call]
        call.on_reply(reply)
        if isinstance(reply, Answer) and reply.remember:
            for other in list(self._open.values()):
                self._settle(other)

    def withdraw(self, call_id: str) -> None:
        if self._open.pop(call_id, None):
            self._emit(CallCancelled(call_id))

    def abandon(self) -> None:
        """Forget the calls of a stream that is gone, so that a late result is refused, not lost."""
        self._open.clear()

    def age(self, seconds: float) -> OpenCall | None:
        """Add to every call's wait, and return the call that has waited longest."""
        for call in self._open.values():
            call.waited += seconds
        return next(iter(self._open.values()), None)
