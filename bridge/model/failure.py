"""The one failure value that every layer reports."""

import errno
from enum import StrEnum

from attrs import Factory, field, frozen


class Code(StrEnum):
    INVALID_REQUEST = "invalid_request"
    NOT_FOUND = "not_found"
    BUSY = "busy"
    CONFLICT = "conflict"
    LIMIT_EXCEEDED = "limit_exceeded"
    CONNECT_FAILED = "connect_failed"
    CONNECTION_LOST = "connection_lost"
    PING_TIMEOUT = "ping_timeout"
    STALLED = "stalled"
    PROTOCOL_ERROR = "protocol_error"
    UNAUTHENTICATED = "unauthenticated"
    PERMISSION_DENIED = "permission_denied"
    RATE_LIMITED = "rate_limited"
    QUOTA_EXCEEDED = "quota_exceeded"
    CONTEXT_OVERFLOW = "context_overflow"
    RESOURCE_EXHAUSTED = "resource_exhausted"
    MODEL_UNAVAILABLE = "model_unavailable"
    UNAVAILABLE = "unavailable"
    UPSTREAM_ERROR = "upstream_error"
    INVALID_OUTPUT = "invalid_output"
    TOOL_TIMEOUT = "tool_timeout"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    STORAGE_ERROR = "storage_error"
    INTERNAL = "internal"


RETRYABLE = frozenset(
    {
        Code.CONNECT_FAILED,
        Code.CONNECTION_LOST,
        Code.PING_TIMEOUT,
        Code.STALLED,
        Code.UNAVAILABLE,
        Code.RATE_LIMITED,
        Code.BUSY,
    }
)

# After these, a run goes on to its next fallback model.
TRY_NEXT_MODEL = {
    Code.MODEL_UNAVAILABLE,
    Code.UNAVAILABLE,
    Code.RATE_LIMITED,
    Code.RESOURCE_EXHAUSTED,
}


@frozen
class Failure:
    """What happened and what to do next. `message` never holds a token or a prompt."""

    code: Code
    message: str
    retryable: bool = field(
        init=False, default=Factory(lambda self: self.code in RETRYABLE, takes_self=True)
    )
    upstream_code: str | None = None
    http_status: int | None = None
    retry_after: float | None = None
    request_id: str | None = None


class FailureError(Exception):
    """Carries a Failure. Any other exception that reaches a supervisor is our bug."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def failed(code: Code, message: str) -> FailureError:
    return FailureError(Failure(code, message))


def first_error(error: BaseException) -> BaseException:
    """Return the first exception inside any nurseries' groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def failure_from(error: BaseException) -> Failure:
    """Return the failure that an exception carries, or else `internal` with the bug's place."""
    error = first_error(error)
    if isinstance(error, FailureError):
        return error.failure
    if isinstance(error, MemoryError):
        return Failure(Code.UNAVAILABLE, "caret-bridge is out of memory. Send less at once.")
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        problem = "caret-bridge has too many open files. Send less at once, or raise `ulimit -n`."
        return Failure(Code.UNAVAILABLE, problem)
    # The exception's own text could quote a prompt, so only its type and place are given.
    place, trace = "", error.__traceback__
    while trace is not None:
        module = trace.tb_frame.f_globals.get("__name__", "")
        if module.startswith("bridge."):
            place = f" in {module}:{trace.tb_lineno}"
        trace = trace.tb_next
    return Failure(
        Code.INTERNAL,
        f"caret-bridge hit a bug ({type(error).__name__}{place}). Please report it.",
    )
