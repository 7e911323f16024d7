"""What the bridge tells a host about a request. The last event is always one End."""

from enum import StrEnum
from typing import Literal

from attrs import frozen

from bridge.model.content import JsonObject
from bridge.model.failure import Failure


@frozen
class Started:
    request_id: str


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


@frozen
class Notice:
    code: str
    message: str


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


class Status(StrEnum):
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    FAILED = "failed"


@frozen
class End:
    status: Status
    error: Failure | None = None
    result: JsonObject | None = None
    model: str | None = None
    model_params: dict[str, str] | None = None
    usage: Usage | None = None
    saved: bool | None = None

    @classmethod
    def failed(cls, failure: Failure) -> "End":
        return cls(Status.FAILED, failure)


COMPLETED = End(Status.COMPLETED)
CANCELLED = End(Status.CANCELLED)

Event = Started | Text | Thinking | ToolCall | CallCancelled | Steered | LoginUrl | Notice | End
