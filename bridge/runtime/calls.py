"""The calls of one run that wait for the host's answer."""

import secrets
from collections.abc import Callable

import trio

from bridge.model.content import JsonObject, PastCall
from bridge.model.events import CallCancelled, Event, ToolCall
from bridge.model.failure import Code, failed
from bridge.model.requests import ToolResult
from bridge.runtime.transcript import Transcript


class OpenCall:
    def __init__(self, name: str, on_result: Callable[[ToolResult], None]) -> None:
        # The service's own ids can be empty or hold a line feed, and could be guessed.
        self.id = f"call_{secrets.token_hex(12)}"
        self.name = name
        self.waited = 0.0
        self.on_result = on_result
        self.settled = trio.Event()


class OpenCalls:
    def __init__(
        self, emit: Callable[[Event], None], transcript: Transcript, on_open: Callable[[], None]
    ) -> None:
        self._emit = emit
        self._transcript = transcript
        self._on_open = on_open
        self._open: dict[str, OpenCall] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def open(
        self, name: str, arguments: JsonObject, on_result: Callable[[ToolResult], None]
    ) -> OpenCall:
        call = OpenCall(name, on_result)
        self._open[call.id] = call
        self._transcript.called(PastCall(call.id, name, arguments))
        self._emit(ToolCall(call.id, name, arguments))
        self._on_open()
        return call

    def answer(self, result: ToolResult) -> None:
        call = self._open.pop(result.call, None)
        if call is None:
            raise failed(Code.NOT_FOUND, "call: not open. It is unknown, answered or withdrawn.")
        call.settled.set()
        call.on_result(result)

    def withdraw(self, call: OpenCall) -> None:
        if self._open.pop(call.id, None):
            self._emit(CallCancelled(call.id))
            call.settled.set()

    def abandon(self) -> None:
        """The stream is gone, so a result that comes now is refused and not quietly lost."""
        self._open.clear()

    def age(self, seconds: float) -> OpenCall | None:
        """Add to every call's wait, and give the call that has waited longest."""
        for call in self._open.values():
            call.waited += seconds
        return next(iter(self._open.values()), None)
