"""Connects each request to its run: a paused one, one that has answered it, or a new one.

A request that repeats one with tool results gets the same Segment. Otherwise the ids of its calls
find the paused run, which goes on if it can take the request as it is. Failing that, a new run is
built from the request's history. The core finds the last turn of it that has a checkpoint.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import trio
from cachetools import TTLCache

from bridge.core.bridge import Bridge
from bridge.fronts.http.caller import Caller
from bridge.fronts.http.completion_request import CompletionRequest
from bridge.fronts.http.segment import Segment
from bridge.fronts.http.tool_loop import ToolLoop, is_side_request
from bridge.model.content import JsonObject
from bridge.model.limits import KIB, MIB

_KEPT_ANSWER_BYTES, _ANSWER_SECONDS = 32 * MIB, 600
_SWEEP_SECONDS = 30


def _resend_key(request: CompletionRequest, caller: Caller) -> str | None:
    """Return the key that a resend shares. Without tool results, a repeat asks for a new answer."""
    return caller.session + request.identity if request.answered else None


class LoopRouter:
    """All that the server keeps between requests. HttpFront owns it, and it lives as long."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._settings = bridge.services.settings
        # Oldest first, each with the time at which it is given up.
        self._paused: dict[ToolLoop, float] = {}
        # Paused runs whose client has asked for a summary of them.
        self._compacted: set[ToolLoop] = set()
        # By resend key, the answers that are being read, and those that are complete.
        self._answering: dict[str, Segment] = {}
        self._answered = TTLCache[str, Segment](
            _KEPT_ANSWER_BYTES, _ANSWER_SECONDS, trio.current_time, lambda kept: kept.size + KIB
        )
        self._has_kept = trio.Event()

    def stats(self) -> JsonObject:
        return {"pauses": len(self._paused), "kept_answers": len(self._answered)}

    async def sweep(self) -> None:
        """Drop what has expired, for as long as the server runs. With nothing kept, it sleeps."""
        while True:
            if not (self._paused or self._answered):
                self._has_kept = trio.Event()
                await self._has_kept.wait()
            await trio.sleep(min(_SWEEP_SECONDS, max(self._settings.tool_timeout, 1)))
            self._answered.expire()
            for loop, expiry in list(self._paused.items()):
                if expiry < trio.current_time():
                    self.release(loop)

    @contextmanager
    def attach(self, request: CompletionRequest, caller: Caller) -> Iterator[Segment]:
        """Give the Segment that answers the request. Raises FailureError.

        If its last reader leaves before it is finished, its run is cancelled.
        """
        key = _resend_key(request, caller)
        segment = key and (self._answering.get(key) or self._answered.get(key))
        if not segment:
            segment = Segment(self, self._loop_for(request, caller), self._settings.settle_time)
        if key:
            self._answering[key] = segment
        segment.readers += 1
        try:
            yield segment
        finally:
            segment.readers -= 1
            if not segment.readers:
                segment.abandon()
                if key:
                    del self._answering[key]
                if key and segment.finished:
                    # An answer that is larger than the whole cache is not kept.
                    with suppress(ValueError):
                        self._answered[key] = segment
                    self._has_kept.set()

    def pause(self, loop: ToolLoop) -> None:
        self._paused[loop] = trio.current_time() + self._settings.tool_timeout
        self._has_kept.set()
        loop.run.backlog.on_news = partial(self._release_if_failed, loop)
        self._release_if_failed(loop)
        if len(self._paused) > self._settings.max_pauses:
            self.release(next(iter(self._paused)))

    def complete(self, loop: ToolLoop, mark: str | None) -> None:
        if mark:
            loop.run.conversation.stands_for(mark)
        self.release(loop)

    def release(self, loop: ToolLoop) -> None:
        self._unpause(loop)
        loop.cancel()

    def rebuild(self, loop: ToolLoop, reminder: str = "") -> ToolLoop:
        self.release(loop)
        return ToolLoop(self._bridge, loop.request, loop.caller, reminder)

    def _unpause(self, loop: ToolLoop) -> None:
        self._paused.pop(loop, None)
        self._compacted.discard(loop)
        loop.run.backlog.on_news = None

    def _release_if_failed(self, loop: ToolLoop) -> None:
        if loop.has_failed():
            self.release(loop)

    def _loop_for(self, request: CompletionRequest, caller: Caller) -> ToolLoop:
        if caller.kind == "compaction" and caller.session:
            self._compacted |= {p for p in self._paused if p.caller.session == caller.session}
        named = self._named(request)
        if request.compaction:
            # The client will go on from the summary.
            for loop in named:
                self.release(loop)
        asks_about_a_pause = named and request.new_remarks and not request.tools
        if is_side_request(request, caller) or asks_about_a_pause:
            return ToolLoop(self._bridge, request, caller)
        for loop in named:
            if request.answered & loop.shown.keys() and loop.resume(request):
                self._unpause(loop)
                return loop
            # The client has gone on without this run.
            self.release(loop)
        for loop in [loop for loop in self._compacted if loop.caller.session == caller.session]:
            self.release(loop)
        return ToolLoop(self._bridge, request, caller)

    def _named(self, request: CompletionRequest) -> list[ToolLoop]:
        """Return the paused runs whose open calls the request mentions."""
        mentioned = request.mentions.keys()
        return [loop for loop in self._paused if not mentioned.isdisjoint(loop.shown)]
