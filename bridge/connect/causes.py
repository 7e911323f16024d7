"""Names the cause of an error of Cursor's service, by whichever route it came.

The Connect code says little: resource_exhausted stands for limits, plans, outages and old clients
alike. The enum in the details says more, but some of its values are reused. So certain words decide
first, then the enum, and the code last.
"""

import re
from enum import Enum, auto

from attrs import frozen

from bridge.connect.errors import ServiceError
from bridge.model.failure import Code
from bridge.model.quirks import PROBE_ADVICE, Quirk

# How many characters of an error are searched for its cause.
MAX_SCANNED = 20_000


class Cause(Enum):
    LOGIN = auto()
    DENIED = auto()
    WRONG_HOST = auto()
    OLD_CLIENT = auto()
    RATE = auto()
    QUOTA = auto()
    TOO_LONG = auto()
    TOO_MANY_TOOLS = auto()
    IMAGE_TOO_LARGE = auto()
    UNKNOWN_MODEL = auto()
    BARRED_MODEL = auto()
    NEEDS_MAX_MODE = auto()
    CONTENT_POLICY = auto()
    PROVIDER_DOWN = auto()
    PROVIDER_REFUSED = auto()
    UNAVAILABLE = auto()
    HIDDEN_TOOL = auto()
    LOST_BLOB = auto()
    EXHAUSTED = auto()
    OTHER = auto()


@frozen
class Explanation:
    """What an error's message and details say, in whichever form they came."""

    text: str
    # The details' enum: its number, or 0; and its name in lower-case words, where that is known.
    kind: int = 0
    label: str = ""
    is_retryable: bool | None = None
    provider_status: str = ""
    action_required: str = ""
    # The cause that the enum stands for.
    named: Cause | None = None


def _pattern(*alternatives: str) -> str:
    # Compiled on first use, as most processes never meet an error.
    return "(?i)" + "|".join(alternatives)


_REQUIRED_TOOL = _pattern(r"required tool", r"\btool\b.{0,60}\b(?-i:[A-Z_]{4,}).{0,20}required")
_ABOUT_MODEL = _pattern(
    r"models?\b.{0,80}\b(not|isn't|no longer) (available|supported|included|allowed|enabled)",
    r"models?\b.{0,80}\b(unavailable|blocked|deprecated)",
    r"plan (does not|doesn't) (include|support|allow)",
    r"not (available|included) (on|in|with|for) (your|the|this).{0,20} plan",
    r"can only use auto|data (retention )?policy",
)
_UNKNOWN_MODEL = _pattern(
    r"model\b.{0,80}\b(not found|does not exist|not valid)",
    r"\b(unknown|invalid|unsupported|bad|no such) model",
)
# These hold under any code and any enum.
_PLAIN_WORDS = (
    (_pattern(r"blob not found"), Cause.LOST_BLOB),
    (_REQUIRED_TOOL, Cause.HIDDEN_TOOL),
    (_pattern(r"region.{0,60}\bteam", r"\bteam.{0,60}\bregion"), Cause.WRONG_HOST),
    (_pattern(r"update required", r"version.{0,40}no longer supported"), Cause.OLD_CLIENT),
    (_pattern(r"(only available with|requires?|enable) max mode"), Cause.NEEDS_MAX_MODE),
    (_pattern(r"(usage|content) polic(y|ies)"), Cause.CONTENT_POLICY),
)
_ABOUT_PROVIDER = _pattern(r"(reach|connect).{0,30}model provider")
_ABOUT_LENGTH = _pattern(
    r"context (length|window|limit|size)",
    r"(prompt|conversation|input|message|request|history).{0,40}too (long|large|big)",
    r"too many tokens",
)
# What a limit can be about, most specific first.
_LIMIT_WORDS = (
    (_pattern(r"outdated"), Cause.OLD_CLIENT),
    (
        _pattern(r"too many (mcp )?tools", r"tool (count|limit|definitions?)", r"\d+ tools"),
        Cause.TOO_MANY_TOOLS,
    ),
    (_pattern(r"per (second|minute)"), Cause.RATE),
    (_ABOUT_LENGTH, Cause.TOO_LONG),
    (
        _pattern(
            r"quota|usage (limit|cap|pricing)|spend(ing)? limit|monthly|credits|billing|unpaid"
        ),
        Cause.QUOTA,
    ),
    (_pattern(r"too (long|large|big)|token limit|max(imum)? tokens|size limit"), Cause.TOO_LONG),
    (_ABOUT_MODEL, Cause.BARRED_MODEL),
    (_UNKNOWN_MODEL, Cause.UNKNOWN_MODEL),
    (_pattern(r"rate.?limit|too many requests|slow down"), Cause.RATE),
)

# Connect specification: a code in the body stands, whatever the status. In these two pairs they
# agree, and the status says more: a limit was hit, or a gateway gave up.
_CODE_OF_PAIR: dict[tuple[int | None, str], str] = {
    (429, "unavailable"): "resource_exhausted",
    (504, "deadline_exceeded"): "unavailable",
}
_CAUSE_OF_CODE = {
    "unauthenticated": Cause.LOGIN,
    "permission_denied": Cause.DENIED,
    "unavailable": Cause.UNAVAILABLE,
}
# The provider's own HTTP status for a bad request, though the service's text says to try again.
_BAD_REQUEST = ("400", "413", "422")

_PICK_A_MODEL = "Pick one from `caret-bridge models`."
_NO_MODEL = "The model is not available"
_EXHAUSTED = "The service refused the turn as resource_exhausted"
_REPORTED = "The service reported an error"
# For each cause: its code, what happened, and what to do next.
WORDING = {
    Cause.LOGIN: (
        Code.UNAUTHENTICATED,
        "The service refused the credential",
        "Log in again, or renew the key.",
    ),
    Cause.DENIED: (
        Code.PERMISSION_DENIED,
        "The service denied access",
        "Check the account's plan and team.",
    ),
    Cause.WRONG_HOST: (
        Code.PERMISSION_DENIED,
        "This agent host does not serve the account's region",
        f"The login is not at fault. Name the team's host with --agent-endpoint. {PROBE_ADVICE}",
    ),
    Cause.OLD_CLIENT: (
        Code.RESOURCE_EXHAUSTED,
        "The service wants a newer client",
        "Set --client-version to that of a current Cursor CLI.",
    ),
    Cause.RATE: (Code.RATE_LIMITED, "The account is rate limited", "Wait, then try again."),
    Cause.QUOTA: (
        Code.QUOTA_EXCEEDED,
        "The account's quota is used up, or its billing blocks it",
        "See `caret-bridge quota`, and the account's usage page.",
    ),
    Cause.TOO_LONG: (
        Code.CONTEXT_OVERFLOW,
        "The prompt is too long for the model",
        "Shorten the history.",
    ),
    Cause.TOO_MANY_TOOLS: (Code.RESOURCE_EXHAUSTED, _EXHAUSTED, "Offer fewer tools."),
    Cause.IMAGE_TOO_LARGE: (
        Code.UPSTREAM_ERROR,
        "An image is too large for the model",
        "Send a smaller one.",
    ),
    Cause.UNKNOWN_MODEL: (Code.MODEL_UNAVAILABLE, _NO_MODEL, _PICK_A_MODEL),
    Cause.BARRED_MODEL: (
        Code.MODEL_UNAVAILABLE,
        _NO_MODEL,
        "Choose another, or change the account's plan or settings.",
    ),
    Cause.NEEDS_MAX_MODE: (
        Code.MODEL_UNAVAILABLE,
        "The model runs only in max mode",
        "Set the model parameter max_mode to true, which can cost more, or choose another model.",
    ),
    Cause.CONTENT_POLICY: (
        Code.UPSTREAM_ERROR,
        "The model's provider refused the content",
        "The same request would be refused again.",
    ),
    Cause.PROVIDER_DOWN: (
        Code.UNAVAILABLE,
        "The service cannot reach the model's provider",
        "Try again shortly, or choose another model.",
    ),
    Cause.PROVIDER_REFUSED: (
        Code.UPSTREAM_ERROR,
        "The model's provider refused the request",
        "The same request would be refused again. Change it, or choose another model.",
    ),
    Cause.UNAVAILABLE: (Code.UNAVAILABLE, "The service is unavailable", "Try again shortly."),
    Cause.HIDDEN_TOOL: (
        Code.UPSTREAM_ERROR,
        "The service needs a built-in tool that the run does not allow",
        f"With --quirk {Quirk.NO_TOOL_FILTER} the model sees it, and its calls are still refused. "
        + PROBE_ADVICE,
    ),
    Cause.LOST_BLOB: (Code.UPSTREAM_ERROR, _REPORTED, PROBE_ADVICE),
    Cause.EXHAUSTED: (
        Code.RESOURCE_EXHAUSTED,
        _EXHAUSTED,
        "It uses that code for limits, oversized requests and models outside the plan.",
    ),
    Cause.OTHER: (Code.UPSTREAM_ERROR, _REPORTED, "If it repeats, run `caret-bridge doctor`."),
}


def _by_words(table: tuple[tuple[str, Cause], ...], text: str) -> Cause | None:
    return next((cause for pattern, cause in table if re.search(pattern, text)), None)


def _by_details(said: Explanation) -> Cause | None:
    if said.action_required.endswith("_policy_review"):
        return Cause.CONTENT_POLICY
    cause = _by_words(_PLAIN_WORDS, said.text) or said.named
    if cause is Cause.PROVIDER_DOWN or (not cause and re.search(_ABOUT_PROVIDER, said.text)):
        if re.search(_ABOUT_LENGTH, said.text):
            return Cause.TOO_LONG
        is_final = said.is_retryable is False or said.provider_status in _BAD_REQUEST
        return Cause.PROVIDER_REFUSED if is_final else Cause.PROVIDER_DOWN
    if cause is Cause.RATE:
        # The enum says "rate limited" for plans and unpaid invoices too.
        return _by_words(_LIMIT_WORDS, said.text) or cause
    return cause


def _by_code(error: ServiceError, said: Explanation) -> Cause:
    code = _CODE_OF_PAIR.get((error.http_status, error.code), error.code)
    if code == "resource_exhausted":
        bare = Cause.RATE if error.http_status == 429 else Cause.EXHAUSTED
        return _by_words(_LIMIT_WORDS, said.text) or _by_words(_LIMIT_WORDS, said.label) or bare
    # Reported: a bare not_found means that the model's id is unknown in that form.
    if code == "not_found" and (not said.text or "model" in said.text.lower()):
        return Cause.UNKNOWN_MODEL
    words = (
        (_ABOUT_MODEL, Cause.BARRED_MODEL),
        (_UNKNOWN_MODEL, Cause.UNKNOWN_MODEL),
        (_ABOUT_LENGTH, Cause.TOO_LONG),
    )
    return _CAUSE_OF_CODE.get(code) or _by_words(words, said.text) or Cause.OTHER


def cause_of(error: ServiceError, said: Explanation) -> Cause:
    return _by_details(said) or _by_code(error, said)
