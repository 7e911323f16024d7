"""The part of a run that one response carries: from a request up to calls, or to the end.

Events become pieces as they come, except for calls, which are gathered into a batch. A segment
ends in one of three ways: with a batch, which pauses the run; with the answer or a stop; or with a
failure. While the client has seen no text, it can also start over on a new run, as when the model
ignores a required call, a required search or a steer.
"""

import math
from contextlib import nullcontext, suppress
from typing import Protocol

import trio

from bridge.fronts.http.pieces import Finish, Piece
from bridge.fronts.http.searches import Searches
from bridge.fronts.http.stops import StopFilter
from bridge.fronts.http.tool_loop import ToolLoop
from bridge.model.content import estimate_tokens
from bridge.model.events import (
    Activity,
    CallCancelled,
    End,
    Event,
    Notice,
    Permission,
    Status,
    Steered,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from bridge.model.failure import Code, Failure, FailureError, failed, failure_from
from bridge.model.limits import MAX_MESSAGE_BYTES, MIB

SHUTTING_DOWN = Failure(Code.UNAVAILABLE, "caret-bridge is shutting down.")

# The service may hold an announced call back until the others are answered.
_ANNOUNCED_CALL_SECONDS = 5
_PIECE_BYTES = 128
# How often the model may try to keep a guarantee, in one response.
_TRIES = 3
_CALL_A_TOOL = (
    "Your reply to this had no tool call, so it was discarded. You must call one of the user's "
    "tools now."
)
_SEARCH = "Your reply to this had no web search, so it was discarded. Search the web now."


class Keeper(Protocol):
    """The LoopRouter, as a Segment needs it: it is told what becomes of the run."""

    def pause(self, loop: ToolLoop) -> None: ...
    def complete(self, loop: ToolLoop, mark: str | None) -> None: ...
    def release(self, loop: ToolLoop) -> None: ...
    def rebuild(self, loop: ToolLoop, reminder: str = "") -> ToolLoop: ...


class Segment:
    """One response's share of a run. The LoopRouter keeps it while a request may still want it.

    It has no task: whichever request reads it drives it. A resent request reads along.
    """

    def __init__(self, keeper: Keeper, loop: ToolLoop, settle_time: float) -> None:
        self._keeper = keeper
        self._loop: ToolLoop | None = loop
        self._settle_time = settle_time
        self._stops = StopFilter(loop.request.stop)
        self._searches = Searches(loop.request.search)
        self._is_driven = False
        self._reading_along = trio.lowlevel.ParkingLot()
        self._last_call_at = trio.current_time()
        # A run that is resumed was accepted long ago, but can still overflow on the results.
        self._was_accepted = loop.run.progress.accepted
        self._output_before = _output_tokens(loop)
        self._characters = 0
        self._failed_tries = 0
        self._answer_in_thinking = ""
        # Text that is no answer until a required call has come, or until its JSON is whole.
        self._preamble: list[str] = []
        self.pieces: list[Piece] = []
        # The codes of the request's notices and the run's, in order.
        self.notices = dict.fromkeys(loop.request.notices)
        self.readers = 0
        self.request_id = loop.run.request_id
        # Whether the model is at work, so that a refusal is no longer to be expected.
        self.accepted = False

    @property
    def size(self) -> int:
        return self._characters + _PIECE_BYTES * (len(self.pieces) + len(self._preamble))

    @property
    def finished(self) -> bool:
        return bool(self.pieces) and isinstance(self.pieces[-1], Finish)

    def abandon(self) -> None:
        if self._loop:
            self._fail(self._loop, SHUTTING_DOWN)

    async def after(self, seen: int, deadline: float = math.inf) -> list[Piece]:
        """Return the pieces past `seen`. Wait for one, for `accepted`, or until the deadline."""
        if len(self.pieces) == seen and self._is_driven:
            with trio.move_on_at(deadline):
                await self._reading_along.park()
        elif len(self.pieces) == seen:
            self._is_driven = True
            try:
                await self._pull(deadline)
            finally:
                self._is_driven = False
                if self._reading_along:
                    self._reading_along.unpark_all()
        return self.pieces[seen:]

    async def _pull(self, deadline: float) -> None:
        before = len(self.pieces), self.accepted
        while (loop := self._loop) and (len(self.pieces), self.accepted) == before:
            try:
                await self._catch_up(loop)
            except Exception as error:
                self._fail(loop, failure_from(error))
            if trio.current_time() >= deadline:
                return
            if self._loop is loop and (len(self.pieces), self.accepted) == before:
                until = min(deadline, self._batch_ends(loop))
                # A cancel scope for each delta would be costly.
                with trio.move_on_at(until) if until < math.inf else nullcontext():
                    await loop.run.backlog.wait_for_news()

    async def _catch_up(self, loop: ToolLoop) -> None:
        """Act on the events that have come, and on the run's progress."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self.request_id, events = loop.run.request_id, loop.unread()
        while events and self._loop is loop:
            # If this request leaves in the middle, the next reader finds the event.
            await self._take(loop, events[0])
            events.popleft()
        if self._loop is loop:
            self.accepted = self.accepted or self._is_at_work(loop)
            if trio.current_time() >= self._batch_ends(loop):
                self._pause(loop)

    def _is_at_work(self, loop: ToolLoop) -> bool:
        if self.pieces:
            return True
        if not self._was_accepted:
            return loop.run.progress.accepted
        return (
            bool(loop.run.progress.announced_calls) or _output_tokens(loop) != self._output_before
        )

    def _batch_ends(self, loop: ToolLoop) -> float:
        """Return the time at which the calls go out: by the service's count, or after a pause."""
        if not (loop.waiting or loop.misfits):
            return math.inf
        if loop.run.progress.has_made_all_calls and loop.run.backlog.is_empty:
            return self._last_call_at
        patience = _ANNOUNCED_CALL_SECONDS if loop.run.progress.announced_calls else 0
        return self._last_call_at + max(self._settle_time, patience)

    async def _take(self, loop: ToolLoop, event: Event) -> None:
        is_over = isinstance(event, End) and event.status is Status.COMPLETED
        if loop.unconfirmed_steers and (is_over or isinstance(event, Text | Thinking | ToolCall)):
            # The model has gone on without the user's message.
            self._start_over(loop)
            return
        match event:
            case Text() if self._searches.is_owed:
                pass
            case Text(text) if loop.request.must_call or loop.request.output:
                self._count(text)
                self._preamble.append(text)
            case Text(text):
                self._say(Text(self._stops.feed(text)))
                if self._stops.found:
                    self._finish(loop, loop.run.progress.usage)
                    self._keeper.release(loop)
            case Thinking():
                self._say(event)
            case ToolCall():
                await loop.take_call(event)
                self._last_call_at = trio.current_time()
            case CallCancelled():
                loop.withdraw(event)
            case Permission() | Activity():
                self._follow_search(loop, event)
            case Notice(code):
                self.notices[code] = None
                self._answer_in_thinking = event.answer or self._answer_in_thinking
            case Steered(outcome="delivered"):
                loop.unconfirmed_steers -= 1
            case End():
                await self._end(loop, event)

    def _follow_search(self, loop: ToolLoop, event: Permission | Activity) -> None:
        if isinstance(event, Permission):
            # The service may have withdrawn the question.
            with suppress(FailureError):
                loop.run.follow_up(self._searches.answer(event))
        elif search := self._searches.ended(event):
            self._count("".join(page.title + page.url + page.excerpt for page in search.sources))
            self.pieces.append(search)

    async def _end(self, loop: ToolLoop, end: End) -> None:
        if end.status is not Status.COMPLETED:
            self._fail(loop, end.error or SHUTTING_DOWN)
        elif loop.request.compaction and "no_turn_end" in self.notices:
            # The client would drop its history for this summary.
            raise failed(Code.PROTOCOL_ERROR, "The summary's turn did not end, so it may be cut.")
        elif loop.request.must_call:
            self._count_failed_try("tool_choice requires a tool call, and the model made none")
            self._start_over(loop, _CALL_A_TOOL)
        elif self._searches.is_owed:
            self._searches.require_no_failure()
            self._count_failed_try("A web search is required, and the model made none")
            self._start_over(loop, _SEARCH)
        else:
            await self._complete(loop, end)

    async def _complete(self, loop: ToolLoop, end: End) -> None:
        if self._preamble:
            # A part of the JSON would be no answer, so at the token limit none of it goes.
            self._stops.feed("".join(self._preamble))
            self.pieces += () if self._stops.found else map(Text, self._preamble)
            self._preamble = []
        # Reported: some models give their whole answer as reasoning, which few clients show.
        self._say(Text(self._stops.feed(self._answer_in_thinking)))
        if not self._stops.found:
            self._say(Text(self._stops.flush()))
        mark = None if self._stops.found else await loop.mark_with(self._said(Text))
        self._finish(loop, end.usage)
        self._keeper.complete(loop, mark)

    def _said(self, kind: type[Text | Thinking]) -> list[str]:
        return [piece.text for piece in self.pieces if isinstance(piece, kind)]

    def _count_failed_try(self, what: str) -> None:
        self._failed_tries += 1
        if self._failed_tries >= _TRIES:
            advice = "Choose another model, or ask in other words."
            raise failed(Code.UPSTREAM_ERROR, f"{what} in {_TRIES} tries. {advice}")

    def _start_over(self, loop: ToolLoop, reminder: str = "") -> None:
        """Ask again in a new run. The client has seen none of the old one's text."""
        self._characters -= sum(map(len, self._preamble))
        self._preamble.clear()
        self._answer_in_thinking = ""
        self._loop, self._was_accepted = self._keeper.rebuild(loop, reminder), False

    def _count(self, text: str) -> None:
        if self.size + len(text) > MAX_MESSAGE_BYTES:
            problem = f"The answer is longer than {MAX_MESSAGE_BYTES // MIB} MiB, the limit."
            raise failed(Code.LIMIT_EXCEEDED, problem)
        self._characters += len(text)

    def _say(self, piece: Text | Thinking) -> None:
        self._count(piece.text)
        if piece.text:
            self.pieces.append(piece)

    def _pause(self, loop: ToolLoop) -> None:
        """End a batch of calls. If none of them may go to the client, the run goes on."""
        if loop.unconfirmed_steers:
            self._start_over(loop)
            return
        if not loop.waiting:
            name = next(iter(loop.misfits.values()))[0].name[:80]
            self._count_failed_try(f"The model gave {name!r} no arguments that fit its schema")
        loop.send_back_misfits()
        if not loop.waiting:
            return
        self._release_preamble(loop)
        self._say(Text(self._stops.flush()))
        calls = loop.show_calls()
        self._characters += sum(len(call.text) for call in calls)
        self.pieces += calls
        self._finish(loop, loop.run.progress.usage)
        self._keeper.pause(loop)

    def _release_preamble(self, loop: ToolLoop) -> None:
        """Pass on the text before a required call. A stop cuts it, but the call still goes."""
        stops, preamble, self._preamble = StopFilter(loop.request.stop), self._preamble, []
        kept = [stops.feed(text) for text in preamble if not stops.found]
        self.pieces += map(Text, filter(None, [*kept, stops.flush()]))

    def _finish(self, loop: ToolLoop, usage: Usage | None) -> None:
        estimates = loop.request.estimated_tokens, estimate_tokens(self._characters)
        self.pieces.append(Finish(loop.meter.count(usage, *estimates), self._stops.found))
        self._loop = None

    def _fail(self, loop: ToolLoop, failure: Failure) -> None:
        if held := self._stops.flush():
            self.pieces.append(Text(held))
        self.pieces.append(failure)
        self._loop = None
        self._keeper.release(loop)


def _output_tokens(loop: ToolLoop) -> int | None:
    usage = loop.run.progress.usage
    return usage.output_tokens if usage else None
