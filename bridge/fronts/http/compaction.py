"""Compaction that a client asks the server for: one run writes a summary, and another may go on."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from attrs import evolve

from bridge.fronts.http.completion_request import CompletionRequest
from bridge.fronts.http.pieces import Finish, Piece, Summary
from bridge.fronts.http.segment import Segment
from bridge.fronts.http.stops import Stops
from bridge.model.content import AssistantMessage, TextPart, UserMessage
from bridge.model.events import Text
from bridge.model.failure import Failure, FailureError
from bridge.model.retelling import tagged

# Anthropic's default. OpenAI names none.
USUAL_THRESHOLD = 150_000
_INSTRUCTIONS = (
    "Summarise this conversation for a model that will see nothing else of it, and must go on "
    "with the work. Keep the user's goals and rules, what was decided, done and found, exact "
    "names and paths, and what is left to do. Quote the user's latest request in full."
)
_ONLY_THE_SUMMARY = "Reply with the summary alone, and call no tool."

Attach = Callable[[CompletionRequest], AbstractContextManager[Segment]]


def summary_part(summary: str) -> TextPart:
    """Return what the model reads in place of a history that was compacted."""
    heading = "This summary stands for the conversation so far. Go on from where it ends."
    return TextPart(f"{heading}\n{tagged('summary', summary)}")


def summary_request(request: CompletionRequest) -> CompletionRequest | None:
    """Return the request for a summary of this one's history, if that is due."""
    if not (wish := request.compaction):
        return None
    if wish.threshold is not None:
        has_past = any(isinstance(message, AssistantMessage) for message in request.messages)
        if not has_past or request.estimated_tokens < wish.threshold:
            return None
    how = wish.instructions.strip() or _INSTRUCTIONS
    asking = TextPart(f"<system>\n{how}\n\n{_ONLY_THE_SUMMARY}\n</system>")
    *history, last = request.messages
    if isinstance(last, UserMessage):
        # A turn of its own would keep the run from starting at the last checkpoint.
        history.append(UserMessage((*last.content, asking)))
    else:
        history += [last, UserMessage((asking,))]
    return evolve(
        request,
        messages=tuple(history),
        tools={},
        must_call=False,
        stop=Stops(),
        output=None,
        search=None,
    )


class CompactingSegment:
    """Reads like a Segment: a Summary, then the Finish or the answer. It lives for one request."""

    def __init__(
        self,
        request: CompletionRequest,
        first: Segment,
        go_on: Callable[[CompletionRequest], Segment],
    ) -> None:
        self._request = request
        self._segment = first
        self._go_on = go_on
        self._seen = 0
        # None once the summary is whole.
        self._summary: list[str] | None = []
        self.pieces: list[Piece] = []
        self.notices = first.notices
        self.request_id = first.request_id
        self.accepted = False

    async def after(self, seen: int, deadline: float = math.inf) -> list[Piece]:
        if len(self.pieces) == seen:
            pieces = await self._segment.after(self._seen, deadline)
            self._seen += len(pieces)
            self.notices = self.notices | self._segment.notices
            self.request_id = self._segment.request_id
            self.accepted |= self._segment.accepted
            for piece in pieces:
                self._take(piece)
        return self.pieces[seen:]

    def _take(self, piece: Piece) -> None:
        if self._summary is None or isinstance(piece, Failure):
            self.pieces.append(piece)
        elif isinstance(piece, Text):
            self._summary.append(piece.text)
        elif isinstance(piece, Finish):
            summary, self._summary = "".join(self._summary), None
            self.pieces.append(Summary(summary))
            if not (self._request.compaction and self._request.compaction.goes_on):
                self.pieces.append(piece)
                return
            # Just what the client's next request will begin with, so that it resumes this run.
            messages = (UserMessage((summary_part(summary),)),)
            try:
                self._segment = self._go_on(
                    evolve(self._request, messages=messages, compaction=None)
                )
            except FailureError as error:
                self.pieces.append(error.failure)
            self._seen = 0


@contextmanager
def compacting(
    attach: Attach, request: CompletionRequest, summary: CompletionRequest
) -> Iterator[CompactingSegment]:
    """Give what answers a request whose compaction is due. Raises FailureError."""
    with ExitStack() as stack:
        first = stack.enter_context(attach(summary))
        yield CompactingSegment(request, first, lambda sequel: stack.enter_context(attach(sequel)))
