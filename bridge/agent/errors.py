"""Gives a service error the code, and the advice, that a host can act on."""

import math
import re
from collections.abc import Iterable

from bridge.agent.explanation import Explanation, explain, redact
from bridge.agent.tools import ToolSet
from bridge.connect.errors import ServiceError
from bridge.model.failure import Code, Failure


def _pattern(*alternatives: str) -> str:
    # Compiled on first use, as most processes never meet an error.
    return "(?i)" + "|".join(alternatives)


_OUTDATED = _pattern(r"update required", r"outdated", r"version.{0,40}no longer supported")
_ABOUT_TOOLS = _pattern(r"too many (mcp )?tools", r"tool (count|limit|definitions?)", r"\d+ tools")
_ABOUT_SCHEMA = _pattern(r"schema", r"anyof|oneof|allof", r"provider (error|re[jf])")
_ABOUT_REGION = _pattern(r"\bregion")
_ABOUT_MODEL = _pattern(
    r"model\b.{0,80}\b(not|isn't|no longer) (available|supported|found|included|allowed|enabled)",
    r"model\b.{0,80}\b(unavailable|blocked|deprecated|does not exist|not valid)",
    r"\b(unknown|invalid|unsupported|bad|no such) model",
    r"plan (does not|doesn't) (include|support|allow)",
    r"not (available|included) (on|in|with|for) (your|the|this).{0,20} plan",
    r"can only use auto",
)
# What resource_exhausted can mean, most specific first. None keeps the code as it is.
_EXHAUSTION: tuple[tuple[str, Code | None], ...] = (
    (_OUTDATED, None),
    (_ABOUT_TOOLS, None),
    (_pattern(r"per (second|minute)"), Code.RATE_LIMITED),
    (
        _pattern(
            r"context (length|window|limit|size)",
            r"too (long|large|big)",
            r"too many tokens|token limit|max(imum)? tokens|size limit",
        ),
        Code.CONTEXT_OVERFLOW,
    ),
    (
        _pattern(
            r"quota|usage (limit|cap|pricing)|spend(ing)? limit|monthly|credits|billing|unpaid"
        ),
        Code.QUOTA_EXCEEDED,
    ),
    (_ABOUT_MODEL, Code.MODEL_UNAVAILABLE),
    (_pattern(r"rate.?limit|too many requests|slow down"), Code.RATE_LIMITED),
)

_CODE_OF_STATUS = {
    401: "unauthenticated",
    403: "permission_denied",
    429: "resource_exhausted",
    502: "unavailable",
    503: "unavailable",
    504: "unavailable",
}

# What happened, and what to do next.
_WORDING = {
    Code.UNAUTHENTICATED: ("The service refused the credential", "Log in again, or renew the key."),
    Code.PERMISSION_DENIED: ("The service denied access", "Check the account's plan and team."),
    Code.RATE_LIMITED: ("The account is rate limited", "Wait, then try again."),
    Code.QUOTA_EXCEEDED: ("The account's quota is used up", "See its usage page."),
    Code.CONTEXT_OVERFLOW: ("The prompt is too long for the model", "Shorten the history."),
    Code.MODEL_UNAVAILABLE: ("The model is not available", "Pick one from `caret-bridge models`."),
    Code.RESOURCE_EXHAUSTED: (
        "The service refused the turn as resource_exhausted",
        "It uses that code for limits, oversized requests and models outside the plan.",
    ),
    Code.UNAVAILABLE: ("The service is unavailable", "Try again shortly."),
    Code.UPSTREAM_ERROR: (
        "The service reported an error",
        "If it repeats, run `caret-bridge doctor`.",
    ),
}


def _exhaustion(error: ServiceError, said: Explanation) -> Code:
    # The words come first: the enum says "rate limited" for plan gates and old clients too.
    for text in (said.text, said.kind):
        for pattern, code in _EXHAUSTION:
            if re.search(pattern, text):
                return code or Code.RESOURCE_EXHAUSTED
    return Code.RATE_LIMITED if error.http_status == 429 else Code.RESOURCE_EXHAUSTED


def _code(error: ServiceError, said: Explanation) -> Code:
    match _CODE_OF_STATUS.get(error.http_status or 200, error.code):
        case "unauthenticated":
            return Code.UNAUTHENTICATED
        case "permission_denied":
            return Code.PERMISSION_DENIED
        case "unavailable":
            return Code.UNAVAILABLE
        case "resource_exhausted":
            return _exhaustion(error, said)
        # Reported: a bare not_found means that the model's id is unknown in that form.
        case "not_found" if not said.text or "model" in said.text.lower():
            return Code.MODEL_UNAVAILABLE
    about_model = re.search(_ABOUT_MODEL, f"{said.text}\n{said.kind}")
    return Code.MODEL_UNAVAILABLE if about_model else Code.UPSTREAM_ERROR


def _advice(error: ServiceError, code: Code, said: str, tools: ToolSet) -> str | None:
    if error.http_status == 464:
        return "The call reached it over HTTP/1.1. Behind such a proxy, use --transport http1."
    if re.search(_OUTDATED, said):
        return "Set --client-version to that of a current Cursor CLI."
    if re.search(_ABOUT_REGION, said):
        return "If the account has a regional agent host, name it with --agent-endpoint."
    if code is Code.RESOURCE_EXHAUSTED or error.code == "invalid_argument":
        if oversize := tools.oversize():
            return oversize
        if re.search(_ABOUT_TOOLS, said):
            return f"The run offers {len(tools.names)} tools. Offer fewer."
        if not said.strip() or re.search(_ABOUT_SCHEMA, said):
            return tools.refusable_schemas()
    return None


def retry_after(header: str | None, now: float) -> float | None:
    """Seconds from a Retry-After header, which holds a number or a date."""
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        from email.utils import mktime_tz, parsedate_tz

        try:
            seconds = mktime_tz(date) - now if (date := parsedate_tz(header)) else math.nan
        except (ValueError, OverflowError):
            return None
    if not math.isfinite(seconds):
        return None
    return max(0, int(seconds) if seconds == int(seconds) else round(seconds, 3))


def classify(
    error: ServiceError, *, now: float, secrets: Iterable[str], tools: ToolSet | None = None
) -> Failure:
    """`secrets` are texts, such as the token and the prompt, that the service might quote."""
    said = explain(error)
    code = _code(error, said)
    tools = tools or ToolSet(())
    if code is Code.CONTEXT_OVERFLOW and tools.oversize():
        # A host would answer an overflow by compacting, which cannot help here.
        code = Code.RESOURCE_EXHAUSTED
    what, usual_advice = _WORDING[code]
    if error.http_status:
        what += f" (HTTP {error.http_status})"
    if quote := redact(said.text or said.kind, secrets):
        what += f": {quote.rstrip('.')}"
    advice = _advice(error, code, f"{said.text} {said.kind}", tools)
    return Failure(
        code,
        f"{what}. {advice or usual_advice}",
        upstream_code=error.code,
        http_status=error.http_status,
        retry_after=retry_after(error.metadata.get("retry-after"), now),
    )
