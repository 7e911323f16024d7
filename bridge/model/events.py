"""What the bridge tells a host about a request. The last event is always one End."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, TypeVar

from attrs import evolve, field, frozen

from bridge.model.content import JsonObject
from bridge.model.failure import Failure, FailureError
from bridge.model.limits import KIB
from bridge.model.results import Result

R = TypeVar("R", bound=Result)

# A longer text goes on in pieces. Copies of a huge string miss every cache and fault in new pages.
DELTA_BYTES = 64 * KIB


@frozen
class Started:
    request_id: str
    # Only for a cloud run.
    agent: str | None = None
    url: str | None = None


@frozen
class Text:
    text: str


@frozen
class Thinking:
    text: str


@frozen
class ToolCall:
    call: str
    name: str
    arguments: JsonObject
    builtin: Literal[True] | None = None


@frozen
class FileChange:
    """Both sides of a diff, for a front that has an Editor. A side is None if there is no file."""

    old_text: str | None
    new_text: str | None


@frozen
class Permission:
    """Asks the host to allow a call. Its later `activity` events have the same `call`."""

    call: str
    kind: str
    title: str
    detail: str
    name: str
    arguments: JsonObject
    path: str | None = None
    change: FileChange | None = field(default=None, metadata={"in_lines": False})
    # It is asked whatever the policy says, so no standing answer may cover it.
    must_ask: bool = field(default=False, metadata={"in_lines": False})
    # A command that gets more than the run's sandbox gives. It implies `must_ask`.
    unconfined: Literal[True] | None = field(default=None, kw_only=True)
    # The whole file before and after a change. A side is None if there is no file, or no text.
    old_text: str | None = field(default=None, kw_only=True)
    new_text: str | None = field(default=None, kw_only=True)


@frozen
class Option:
    id: str
    label: str


@frozen
class Asked:
    id: str
    prompt: str
    options: tuple[Option, ...]
    multiple: Literal[True] | None = None


@frozen
class Question:
    call: str
    questions: tuple[Asked, ...]


@frozen
class Source:
    """A page that the service's web search found."""

    title: str
    url: str
    excerpt: str


FailReason = Literal["refused", "cancelled", "timeout", "error"]


@frozen
class Activity:
    call: str
    name: str
    status: Literal["started", "output", "completed", "failed"]
    arguments: JsonObject | None = None
    text: str | None = None
    path: str | None = None
    diff: str | None = None
    change: FileChange | None = field(default=None, metadata={"in_lines": False})
    # Not None at the end of a tool that the service ran by itself. Only a search has any.
    sources: tuple[Source, ...] | None = field(default=None, metadata={"in_lines": False})
    # The tool's group in the policy.
    kind: str | None = field(default=None, kw_only=True)
    exit_code: int | None = field(default=None, kw_only=True)
    reason: FailReason | None = field(default=None, kw_only=True)
    # As in a Permission, once the change is made.
    old_text: str | None = field(default=None, kw_only=True)
    new_text: str | None = field(default=None, kw_only=True)


TodoStatus = Literal["pending", "in_progress", "completed", "cancelled"]


@frozen
class Todo:
    id: str
    text: str
    status: TodoStatus


@frozen
class Todos:
    """The agent's whole to-do list, after a change to it."""

    items: tuple[Todo, ...]


@frozen
class CallCancelled:
    call: str


@frozen
class Steered:
    text: str
    outcome: Literal["delivered", "undelivered"]


@frozen
class LoginUrl:
    url: str


NoticeCode = Literal[
    "answer_in_thinking",
    "context_incomplete",
    "credential_override",
    "document_as_text",
    "effort_unused",
    "history_rebuilt",
    "list_incomplete",
    "mcp_unavailable",
    "mirror_conflict",
    "model_fallback",
    "no_artifacts",
    "no_catalogue",
    "no_config",
    "no_end_stream",
    "no_quota",
    "no_sandbox",
    "no_turn_end",
    "not_recorded",
    "not_saved",
    "output_rejected",
    "polling",
    "result_in_file",
    "retrying",
    "stale_models",
    "summarising",
    "too_many_tools",
    "tool_markup",
    "transcript_cut",
    "unknown_denial",
    "unreadable_document",
    "unreadable_image",
    "waiting",
]


@frozen
class Notice:
    code: NoticeCode
    message: str
    # With `answer_in_thinking`: those words, for a front that shows no thinking.
    answer: str = field(default="", repr=False, metadata={"in_lines": False})


@frozen(kw_only=True)
class Usage:
    """Totals of the whole run, except `context_*`: the conversation's size now."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    context_tokens: int | None = None
    context_limit: int | None = None
    estimated: Literal[True] | None = None


USAGE_TOTALS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)


def with_subagents(own: Usage | None, theirs: Sequence[Usage]) -> Usage | None:
    """Add the subagents' totals to a run's own. The context stays the parent's alone."""
    if not theirs:
        return own
    total, runs = own or Usage(), [own or Usage(), *theirs]
    for name in USAGE_TOTALS:
        if known := [count for run in runs if (count := getattr(run, name)) is not None]:
            sums: dict[str, Any] = {name: sum(known)}
            total = evolve(total, **sums)
    # A run that was cut off has told no input, so the sum is too low.
    is_guess = any(run.estimated or run.input_tokens is None for run in runs)
    return evolve(total, estimated=True if is_guess else None)


def with_earlier(latest: Usage | None, earlier: Sequence[Usage | None]) -> Usage | None:
    """Add the totals of a JSON answer's earlier tries to those of the latest."""
    return with_subagents(latest, [one or Usage() for one in earlier]) if any(earlier) else latest


class Status(StrEnum):
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    FAILED = "failed"
    DETACHED = "detached"


@frozen
class ChangedFile:
    # Relative to the workspace, with / between the parts.
    path: str
    kind: Literal["added", "modified", "deleted"]


@frozen
class End:
    status: Status
    error: Failure | None = None
    result: Result | None = None
    model: str | None = None
    model_params: dict[str, str] | None = None
    usage: Usage | None = None
    saved: bool | None = None
    # The number of the turn that was stored.
    turn: int | None = None
    # With `track_changes`.
    changes: tuple[ChangedFile, ...] | None = None

    @classmethod
    def failed(cls, failure: Failure) -> "End":
        return cls(Status.FAILED, failure)

    def result_as(self, kind: type[R]) -> R:
        """Return the result of a completed request. Raises FailureError for one that failed."""
        if self.error:
            raise FailureError(self.error)
        assert isinstance(self.result, kind)
        return self.result


COMPLETED = End(Status.COMPLETED)
CANCELLED = End(Status.CANCELLED)

# What waits for the host's reply.
HostCall = ToolCall | Permission | Question
Event = (
    Started
    | Text
    | Thinking
    | HostCall
    | CallCancelled
    | Activity
    | Todos
    | Steered
    | LoginUrl
    | Notice
    | End
)
