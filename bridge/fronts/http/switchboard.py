"""Connects each request to its run: a paused one, one that has answered it, or a new one."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import trio

from bridge.fronts.http.caller import Caller
from bridge.fronts.http.inquiry import Inquiry
from bridge.fronts.http.recent import Recent
from bridge.fronts.http.step import Step
from bridge.fronts.http.tool_loop import ToolLoop
from bridge.model.content import AssistantMessage, JsonObject, TextPart
from bridge.model.fingerprint import fingerprint, prefixes
from bridge.model.limits import KIB, MIB
from bridge.runtime.runtime import Runtime

_KNOWN_HISTORIES, _HISTORY_SECONDS = 1024, 24 * 3600
_KEPT_ANSWER_BYTES, _ANSWER_SECONDS = 32 * MIB, 600
# In characters, about a million tokens. No context holds more, so no turn can build on it.
_MAX_KNOWN_ANSWER = 4 * MIB
_SWEEP_SECONDS = 30


def _scope(inquiry: Inquiry, caller: Caller) -> str:
    """A request without tools never continues a conversation that has them: it is about it."""
    return hashlib.sha256(f"{caller.session}:{bool(inquiry.tools)}".encode()).hexdigest()


def _resend_key(inquiry: Inquiry, caller: Caller) -> bytes | None:
    """Only a request with tool results can be told from a wish for another answer."""
    if not (results := [result.call for result in inquiry.new_results]):
        return None
    tools = list(inquiry.tools), inquiry.must_call
    asked = (inquiry.model, inquiry.effort, inquiry.system, tools, inquiry.stop)
    facts = (caller.session, sorted(results), fingerprint(inquiry.messages), asked)
    return hashlib.sha256(repr(facts).encode()).digest()


class Switchboard:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._settings = runtime.services.settings
        # Oldest first, each with the time at which it is given up.
        self._paused: dict[ToolLoop, float] = {}
        # Paused runs whose client has asked for a summary of them.
        self._compacted: set[ToolLoop] = set()
        self._conversations: Recent[str, str] = Recent(_KNOWN_HISTORIES, _HISTORY_SECONDS)
        self._in_use: dict[str, ToolLoop] = {}
        self._answering: dict[bytes, Step] = {}
        self._answered: Recent[bytes, Step] = Recent(_KEPT_ANSWER_BYTES, _ANSWER_SECONDS)

    def stats(self) -> JsonObject:
        return {"pauses": len(self._paused), "kept_answers": len(self._answered)}

    async def sweep(self) -> None:
        while True:
            await trio.sleep(min(_SWEEP_SECONDS, max(self._settings.tool_timeout, 1)))
            self._answered.prune()
            self._conversations.prune()
            for loop, expiry in list(self._paused.items()):
                if expiry < trio.current_time():
                    self.release(loop)

    @contextmanager
    def attach(self, inquiry: Inquiry, caller: Caller) -> Iterator[Step]:
        """Raises FailureError. When a step's last reader leaves early, its run is cancelled."""
        key = _resend_key(inquiry, caller)
        step = key and (self._answering.get(key) or self._answered.get(key))
        if not step:
            step = Step(self, self._loop_for(inquiry, caller), self._settings.settle_time)
        if key:
            self._answering[key] = step
        step.readers += 1
        try:
            yield step
        finally:
            step.readers -= 1
            if not step.readers:
                step.abandon()
                if key:
                    del self._answering[key]
                    if step.finished:
                        self._answered.put(key, step, step.size + KIB)

    def pause(self, loop: ToolLoop) -> None:
        self._paused[loop] = trio.current_time() + self._settings.tool_timeout
        loop.run.backlog.on_news = partial(self._release_if_failed, loop)
        self._release_if_failed(loop)
        if len(self._paused) > self._settings.max_pauses:
            self.release(next(iter(self._paused)))

    def complete(self, loop: ToolLoop, answer: list[str]) -> None:
        if loop.conversation and sum(map(len, answer)) <= _MAX_KNOWN_ANSWER:
            said = AssistantMessage((TextPart("".join(answer)),))
            mark = fingerprint((*loop.inquiry.messages, said))
            self._conversations.put(_scope(loop.inquiry, loop.caller) + mark, loop.conversation)
            if loop.in_step:
                loop.run.stands_for(mark)
        self.release(loop)

    def release(self, loop: ToolLoop) -> None:
        self._unpause(loop)
        loop.cancel()
        if loop.conversation and self._in_use.get(loop.conversation) is loop:
            del self._in_use[loop.conversation]

    def rebuild(self, loop: ToolLoop) -> ToolLoop:
        self.release(loop)
        return self._start(loop.inquiry, loop.caller, loop.conversation)

    def _unpause(self, loop: ToolLoop) -> None:
        self._paused.pop(loop, None)
        self._compacted.discard(loop)
        loop.run.backlog.on_news = None

    def _release_if_failed(self, loop: ToolLoop) -> None:
        if loop.has_failed():
            self.release(loop)

    def _loop_for(self, inquiry: Inquiry, caller: Caller) -> ToolLoop:
        if caller.kind == "compaction" and caller.session:
            self._compacted |= {p for p in self._paused if p.caller.session == caller.session}
        named = self._named(inquiry)
        asks_about_a_pause = named and inquiry.new_remarks and not inquiry.tools
        if caller.is_side_request or asks_about_a_pause:
            return self._start(inquiry, caller, None)
        answered, conversation = {result.call for result in inquiry.new_results}, None
        for loop in named:
            if answered & loop.shown.keys() and loop.resume(inquiry):
                self._unpause(loop)
                return loop
            # The client has gone on without this run.
            self.release(loop)
            conversation = loop.conversation
        for loop in [loop for loop in self._compacted if loop.caller.session == caller.session]:
            self.release(loop)
        return self._start(inquiry, caller, conversation or self._conversation(inquiry, caller))

    def _named(self, inquiry: Inquiry) -> list[ToolLoop]:
        """The paused runs whose open calls the request mentions."""
        mentioned = set(inquiry.call_ids)
        return [loop for loop in self._paused if not mentioned.isdisjoint(loop.shown)]

    def _conversation(self, inquiry: Inquiry, caller: Caller) -> str:
        """The key of the conversation that this history extends, unless that one is busy."""
        scope = _scope(inquiry, caller)
        known = (self._conversations.get(scope + p) for p in reversed(prefixes(inquiry.messages)))
        key = next(filter(None, known), None)
        return key if key and key not in self._in_use else str(uuid.uuid4())

    def _start(self, inquiry: Inquiry, caller: Caller, conversation: str | None) -> ToolLoop:
        loop = ToolLoop(self._runtime, inquiry, caller, conversation)
        if conversation:
            self._in_use[conversation] = loop
        return loop
