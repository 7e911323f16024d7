"""What the bridge tells a host about a request. The last event is always one End."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, TypeVar

from attrs import Factory, evolve, field, frozen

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
    """The whole text before and after a change. A side is None if there is no file."""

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
    # It is asked whatever the policy says, so no standing answer may cover it.
    must_ask: bool = field(default=False, metadata={"in_lines": False})
    # A command that gets more than the run's sandbox gives. It implies `must_ask`.
    unconfined: Literal[True] | None = field(default=None, kw_only=True)
    # The whole file before and after a change. A side is None if there is no file, or no text.
    old_text: str | None = field(default=None, kw_only=True)
    new_text: str | None = field(default=None, kw_only=True)
    # In words, the calls that a remembered answer would cover. None if each is asked about.
    covers: str | None = field(default=None, kw_only=True)
    # The key that those calls share.
    scope: str = field(default="", kw_only=True, metadata={"in_lines": False})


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


# By group: the names of our tools, and of those that the service or a cloud agent runs.
_TOOLS = {
    "read": "read ls glob grep semantic_search read_file list_dir grep_search file_search",
    "write": "write edit delete edit_file delete_file search_replace",
    "shell": "shell shell_input run_terminal_cmd",
    "fetch": "fetch",
    "web": "web_search web_fetch exa_search exa_fetch",
    "computer": "computer record_screen",
    "diagnostics": "diagnostics",
    "question": "question",
    "plan": "plan switch_mode",
    "mcp": "mcp list_resources start_mcp_server",
    "subagent": "subagent task",
    "todos": "update_todos read_todos",
}
_GROUP_OF = {name: group for group, names in _TOOLS.items() for name in names.split()}


def _kind(activity: "Activity") -> str:
    return "mcp" if "/" in activity.name else _GROUP_OF.get(activity.name, "other")


FailReason = Literal["refused", "cancelled", "timeout", "error"]


def _reason(activity: "Activity") -> FailReason | None:
    return "error" if activity.status == "failed" else None


@frozen
class Activity:
    call: str
    name: str
    status: Literal["started", "output", "completed", "failed"]
    arguments: JsonObject | None = None
    text: str | None = None
    path: str | None = None
    diff: str | None = None
    # Not None at the end of a tool that the service ran by itself. Only a search has any.
    sources: tuple[Source, ...] | None = field(default=None, metadata={"in_lines": False})
    # The tool's group in the policy.
    kind: str = field(default=Factory(_kind, takes_self=True), kw_only=True)
    exit_code: int | None = field(default=None, kw_only=True)
    reason: FailReason | None = field(default=Factory(_reason, takes_self=True), kw_only=True)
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
    "answer_corrected",
    "answer_in_thinking",
    "compacting",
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
    "undo_incomplete",
    "undo_kept",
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
