"""The seam between a run and the place where it is carried out.

A RunJob does what all runs share: it takes the conversation, loads attachments, keeps the
transcript, saves the turn and ends exactly once. A Runtime does the rest. Retries, the timeout and
the `started` event stay with it, since only it knows what is safe to repeat, and when the service
has the turn.

A RunJob calls down into its Execution, and passes itself as the RunContext of each call. An
Execution does not keep that context, so an ended run is in no reference cycle.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Protocol

import trio
from attrs import field, frozen

from bridge.core.backlog import Backlog
from bridge.core.conversations.view import ConversationView, TurnSummary
from bridge.core.job import Job
from bridge.core.tools.session import ToolSession
from bridge.model.content import Content, Message
from bridge.model.events import End, Notice, Usage
from bridge.model.log import Log
from bridge.model.requests import Run, RunRequest, RuntimeQuery
from bridge.model.results import Result

Notify = Callable[[Notice], None]


class StopReason(Enum):
    CANCEL = auto()
    SHUTDOWN = auto()


@frozen(kw_only=True)
class Progress:
    """How far a run has come, beyond what its events tell."""

    # The model is at work, so the turn can no longer be refused outright.
    accepted: bool = False
    # Tool calls that the service has announced, and not yet made.
    announced_calls: int = 0
    # The service has said how many calls this step has, and has made them.
    has_made_all_calls: bool = False
    usage: Usage | None = None
    # What carries the run, in words for a person: "HTTP/2".
    link: str = ""


@frozen
class Summary:
    """What an Execution leaves: the End with its model and usage, and what is to be stored."""

    end: End
    # None if the turn did not take place, or is not over.
    turn: TurnSummary | None = field(default=None, kw_only=True)


class RunContext(Protocol):
    """All that a runtime may use of its job."""

    @property
    def request(self) -> RunRequest:
        """The request, with its attachments loaded, and any output schema shown in its prompt."""

    @property
    def backlog(self) -> Backlog: ...

    @property
    def conversation(self) -> ConversationView: ...

    @property
    def tools(self) -> ToolSession: ...

    @property
    def log(self) -> Log: ...

    @property
    def deadline(self) -> float:
        """When the run's timeout is over, on Trio's clock."""

    @property
    def timed_out(self) -> End:
        """The outcome of a run that is stopped at its deadline."""

    async def review(self) -> Content | None:
        """Have the answer judged, each time that the model has completed its turn.

        Return None if the run is over. Otherwise return the message that the model must get
        next, in the same conversation and with the same tools. It is no part of the transcript.
        Raises FailureError if the answer is no good and the tries are used up.
        """

    @property
    def exchange(self) -> Sequence[Message]:
        """All of this turn before the message that `review` gave, for a model that has lost it."""

    def helper(self, run: Run) -> Job:
        """Return the job of another run on this runtime, for the caller to supervise."""

    def time_limit(self, seconds: float) -> trio.CancelScope:
        """Return a deadline for one wait at a time in `close`. A shutdown cuts it short."""


class Execution(Protocol):
    """One run on one runtime. Its RunJob owns it, and calls `close` even if `run` never began."""

    @property
    def request_id(self) -> str:
        """The id by which the service knows the latest attempt."""

    async def run(self, context: RunContext) -> End:
        """Carry out the run, which has its conversation by now. Return its End, or raise."""

    def stop(self, why: StopReason) -> End | None:
        """Return the outcome, or None if the service must be asked first and `run` will tell."""

    def steer(self, context: RunContext, text: str) -> None:
        """Pass the host's text to the running turn, or raise FailureError."""

    def progress(self, context: RunContext) -> Progress: ...

    async def close(self, context: RunContext, outcome: End) -> Summary:
        """Sum up the run. This runs once, shielded, so each wait needs the context's time limit."""


class Runtime(Protocol):
    """A place where runs are carried out. The Bridge makes it on first use, and keeps it."""

    def check(self, request: RunRequest) -> None:
        """Raise a FailureError that names what cannot be honoured, before anything is preempted."""

    def open(self, request: RunRequest, request_id: str) -> Execution: ...

    async def answer(self, query: RuntimeQuery, notify: Notify) -> Result | End:
        """Return a query's answer. Raises FailureError, also if this runtime has no such query."""

    def counts(self) -> Mapping[str, int]:
        """Return its share of the `streams` and `connections` of `stats`."""
