"""For each failure, the status and the words that make a client do the right thing."""

import math
import re

from attrs import frozen

from bridge.fronts.http.caller import Client
from bridge.model.failure import Code, Failure

STATUSES = {
    Code.INVALID_REQUEST: 400,
    Code.CONTEXT_OVERFLOW: 400,
    Code.UNAUTHENTICATED: 401,
    Code.QUOTA_EXCEEDED: 402,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.MODEL_UNAVAILABLE: 404,
    Code.BUSY: 409,
    Code.CONFLICT: 409,
    Code.RATE_LIMITED: 429,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.INTERNAL: 500,
    Code.STORAGE_ERROR: 500,
    Code.CONNECT_FAILED: 502,
    Code.CONNECTION_LOST: 502,
    Code.PROTOCOL_ERROR: 502,
    Code.UPSTREAM_ERROR: 502,
    Code.INVALID_OUTPUT: 502,
    Code.LIMIT_EXCEEDED: 502,
    Code.UNAVAILABLE: 503,
    Code.PING_TIMEOUT: 504,
    Code.STALLED: 504,
    Code.TOOL_TIMEOUT: 504,
    Code.DEADLINE_EXCEEDED: 504,
}
# Where clients act on OpenAI's name for a failure.
_OPENAI_CODES = {
    Code.CONTEXT_OVERFLOW: "context_length_exceeded",
    Code.QUOTA_EXCEEDED: "insufficient_quota",
    Code.RATE_LIMITED: "rate_limit_exceeded",
    Code.MODEL_UNAVAILABLE: "model_not_found",
}
# Inside a stream there is no status, and pi and opencode retry only on such words.
_RETRY_WORDS = {
    Code.CONNECT_FAILED: "Connection error",
    Code.CONNECTION_LOST: "Connection lost",
    Code.PING_TIMEOUT: "Connection lost",
    Code.STALLED: "Timed out",
    Code.UNAVAILABLE: "Service unavailable",
}
_DEFAULT_RETRY_AFTER = 2
# Observed: opencode retries any error whose body has one of these, whatever its status.
_RETRY_BAIT = re.compile(
    r"(?i)429|50[0234]|524|overloaded|terminated|too many requests|at capacity|try again|"
    r"your request|rate.limit|resource.exhausted|service.unavailable|timed? ?out|fetch|"
    r"(internal|server|network|returned).error|connection (error|refused|lost)"
)
_WORD_JOINER = "\u2060"


def id_headers(request_id: str | None) -> dict[str, str]:
    """Return the headers in which OpenAI's and Anthropic's SDKs look for a request's id."""
    return dict.fromkeys(("x-request-id", "request-id"), request_id) if request_id else {}


@frozen
class Problem:
    """A failure as one client is to see it."""

    status: int
    code: str
    message: str
    retryable: bool = False
    retry_after: int | None = None
    param: str | None = None
    request_id: str | None = None
    # Whether the body may hold the id too.
    quotes_id: bool = True
    # The route's methods, which a 405 must name (RFC 9110, 15.5.6).
    allow: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        headers = {"x-should-retry": "true" if self.retryable else "false"}
        if self.status == 401:
            # RFC 9110, 15.5.2.
            headers["www-authenticate"] = "Bearer"
        if self.retry_after is not None:
            headers["retry-after"] = str(self.retry_after)
        if self.allow:
            headers["allow"] = self.allow
        return headers | id_headers(self.request_id)


def _status(failure: Failure, client: Client, quota_status: int) -> int:
    status = STATUSES.get(failure.code, 502)
    if failure.code is Code.QUOTA_EXCEEDED:
        return {Client.OPENCODE: 402, Client.CODEX: 429}.get(client, quota_status)
    obeys_header = client in (Client.OTHER, Client.CLAUDE_CODE)
    stops_on_it = obeys_header or (client is Client.OPENCODE and status in (401, 403))
    return status if failure.retryable or stops_on_it else 400


def problem_of(failure: Failure, client: Client, quota_status: int) -> Problem:
    code, message = _OPENAI_CODES.get(failure.code, failure.code.value), failure.message
    wait = None if failure.retry_after is None else math.ceil(failure.retry_after)
    if failure.code is Code.CONTEXT_OVERFLOW:
        message = f"The prompt is too long. {message}"
    elif failure.code is Code.RATE_LIMITED:
        wait = _DEFAULT_RETRY_AFTER if wait is None else wait
        # Inside a stream there is no header, and Codex reads the delay from these words.
        message = f"Rate limit. {message} Please try again in {wait}s."
    elif failure.code in _RETRY_WORDS:
        message = f"{_RETRY_WORDS[failure.code]}. {message}"
    is_baitable = client is Client.OPENCODE and not failure.retryable
    if is_baitable:
        # An invisible character keeps the text the same for a person.
        message = _RETRY_BAIT.sub(lambda bait: _WORD_JOINER.join(bait[0]), message)
        code = "request_failed" if _RETRY_BAIT.search(code) else code
    status = _status(failure, client, quota_status)
    return Problem(
        status,
        code,
        message,
        failure.retryable,
        wait,
        request_id=failure.request_id,
        quotes_id=not is_baitable,
    )


class RefusedError(Exception):
    """The front itself turns a request down."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem
