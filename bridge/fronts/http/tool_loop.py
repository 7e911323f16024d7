"""One upstream run, across all the requests of its tool loop."""

from collections import deque
from contextlib import suppress

import trio
from attrs import evolve, frozen

from bridge.agent.fingerprint import fingerprint, holds_moved_images
from bridge.fronts.http.builtins.relay import Relay
from bridge.fronts.http.caller import Caller
from bridge.fronts.http.inquiry import Inquiry
from bridge.fronts.http.metering import Meter
from bridge.fronts.http.pieces import Call
from bridge.fronts.http.relays import Relays
from bridge.fronts.shared.fields import FieldError
from bridge.model.content import (
    AssistantMessage,
    Content,
    TextPart,
    ToolMessage,
    UserMessage,
    images_of,
    text_of,
)
from bridge.model.events import CallCancelled, End, Event, Status, ToolCall
from bridge.model.failure import FailureError
from bridge.model.requests import Cancel, Run, Steer, ToolResult
from bridge.runtime.runtime import Runtime

_MUST_CALL = "Begin your reply by calling one of these tools, and do not answer in text first: "


@frozen
class _OpenCall:
    made: ToolCall
    shown: Call
    relay: Relay


def run_for(inquiry: Inquiry, conversation: str | None, relays: Relays) -> Run:
    *history, last = inquiry.messages
    prompt: Content = ()
    if isinstance(last, UserMessage):
        prompt = last.content
    else:
        history.append(last)
    demand = _MUST_CALL + ", ".join(inquiry.tools) if inquiry.must_call else ""
    return Run(
        prompt=prompt,
        history=tuple(history),
        model=inquiry.model,
        model_params=inquiry.model_params,
        system="\n\n".join(filter(None, [inquiry.system, demand])),
        tools=tuple(offered.tool for offered in inquiry.tools.values()),
        builtin_tools=relays.access,
        conversation=conversation,
    )


def _prompts(inquiry: Inquiry) -> int:
    return sum(not isinstance(message, AssistantMessage) for message in inquiry.messages)


class ToolLoop:
    def __init__(
        self, runtime: Runtime, inquiry: Inquiry, caller: Caller, conversation: str | None
    ) -> None:
        # The latest request that the run has taken in.
        self.inquiry = inquiry
        self.caller = caller
        self.conversation = conversation
        self.meter = Meter()
        self._relays = Relays(inquiry.tools, caller.client)
        self.run = runtime.start_transient(run_for(inquiry, conversation, self._relays))
        self._unread: deque[Event] = deque()
        # Calls that the client has yet to see, and those that it owes a result for.
        self.waiting: dict[str, _OpenCall] = {}
        self.shown: dict[str, _OpenCall] = {}
        self.unconfirmed_steers = 0
        # Whether the model has had all that the client's transcript holds.
        self.in_step = True

    def cancel(self) -> None:
        self.run.follow_up(Cancel())

    async def events(self, deadline: float) -> deque[Event]:
        """Those to be read, which may be none at the deadline. Take them from the left."""
        self._unread += self.run.backlog.take()
        if not self._unread:
            with trio.move_on_at(deadline):
                self._unread += await self.run.backlog.next_batch()
        return self._unread

    def has_failed(self) -> bool:
        """For a paused run. One that completed still has its answer to give."""
        if self.run.backlog.closed:
            self._unread += self.run.backlog.take()
        end = self._unread[-1] if self._unread else None
        return isinstance(end, End) and end.status is not Status.COMPLETED

    def take_call(self, made: ToolCall) -> None:
        """Raises FailureError if the model keeps asking for what cannot be done."""
        relay = self._relays.relay(made, self.inquiry.tools)
        if isinstance(relay, Relay):
            shown = Call(made.call, relay.tool, relay.arguments)
            self.waiting[made.call] = _OpenCall(made, shown, relay)
        else:
            self._answer(relay)

    def withdraw(self, withdrawn: CallCancelled) -> None:
        self.waiting.pop(withdrawn.call, None)

    def show_calls(self) -> list[Call]:
        ids = list(self.waiting)[: None if self.inquiry.parallel_calls else 1]
        self.shown = {call: self.waiting.pop(call) for call in ids}
        return [call.shown for call in self.shown.values()]

    def resume(self, inquiry: Inquiry) -> bool:
        """False if only a new run can give the model this request. Raises FieldError."""
        results, remarks = self._news(inquiry)
        answered = {result.call for result in results}
        if not remarks and (owed := sorted(self.shown.keys() - answered)):
            raise FieldError("", f"the call {owed[0]} has no result. Send all results together.")
        fits = answered == self.shown.keys() and len(results) == len(answered)
        if not fits or not self._can_take(inquiry, remarks):
            return False
        try:
            # Reported: a steer sent ahead of the results takes effect right after them.
            for remark in remarks:
                self.run.follow_up(Steer(text_of(remark.content)))
        except FailureError:
            return False
        # A checkpoint that came during the pause does not count these results.
        self.meter.observe(self.run.usage, self.inquiry.estimated_tokens)
        known = self.inquiry.messages
        self.in_step &= fingerprint(inquiry.messages[: len(known)]) == fingerprint(known)
        self.inquiry, self.unconfirmed_steers = inquiry, len(remarks)
        for result in results:
            call = self.shown.pop(result.call)
            self._answer(self._relays.result(call.made, call.relay, result))
        return True

    def _can_take(self, inquiry: Inquiry, remarks: list[UserMessage]) -> bool:
        before = self.inquiry
        was_compacted = _prompts(inquiry) - len(inquiry.new_results) < _prompts(before)
        # A steer is text, comes after the results, and leaves the system prompt as it was.
        can_steer = (
            tuple(remarks) == inquiry.messages[-1:]
            and not images_of(remarks[0].content)
            and inquiry.system == before.system
        )
        return (
            (inquiry.model, inquiry.model_params) == (before.model, before.model_params)
            and inquiry.tools.keys() <= self._relays.tools.keys()
            and not was_compacted
            and (can_steer or not remarks)
        )

    def _answer(self, result: ToolResult) -> None:
        with suppress(FailureError):
            self.run.follow_up(result)
            return
        # The service has withdrawn the call. The next turn will be built from the transcript.
        self.in_step = False

    def _news(self, inquiry: Inquiry) -> tuple[list[ToolMessage], list[UserMessage]]:
        """On Chat a result cannot hold an image, so clients send it in a message of its own."""
        results, remarks = inquiry.new_results, inquiry.new_remarks
        if tuple(remarks) != inquiry.messages[-1:] or not holds_moved_images(
            remarks[0], results[-1]
        ):
            return results, remarks
        pictured = [r for r in results if "image" in text_of(r.content)[:40].lower()] or results
        images = images_of(remarks[0].content)
        if len(pictured) == len(images) > 1:
            added: list[Content] = [(image,) for image in images]
            added[-1] += (TextPart(text_of(remarks[0].content)),)
        elif len(pictured) == 1:
            added = [remarks[0].content]
        else:
            return results, remarks
        by_call = dict(zip((result.call for result in pictured), added, strict=True))
        return [evolve(r, content=r.content + by_call.get(r.call, ())) for r in results], []
