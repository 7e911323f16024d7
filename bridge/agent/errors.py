"""Gives a service error the code, and the advice, that a host can act on."""

import re
from collections.abc import Iterable

from bridge.agent.causes import Cause, Explanation, cause_of, explain
from bridge.agent.tools import ToolSet
from bridge.connect.errors import ServiceError, retry_after
from bridge.model.failure import Code, Failure
from bridge.model.quirks import PROBE_ADVICE, Quirk
from bridge.model.redaction import redact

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
# Where the service says not to retry, the code must not tell a host to.
_FINAL_CODES = {Code.RATE_LIMITED: Code.RESOURCE_EXHAUSTED, Code.UNAVAILABLE: Code.UPSTREAM_ERROR}
_ABOUT_SCHEMA = r"(?i)schema|anyof|oneof|allof|provider (error|re[jf])"


def is_unexplained(error: ServiceError, cause: Cause, said: Explanation) -> bool:
    """Whether the service refused the run's form, or gave no reason, and did not forbid a retry."""
    if error.http_status or said.is_retryable is False:
        return False
    is_bad_form = cause is Cause.OTHER and error.code == "invalid_argument"
    is_vague = cause in (Cause.OTHER, Cause.EXHAUSTED) or error.code == "not_found"
    return is_bad_form or (is_vague and not (said.text or said.kind))


def _advice(error: ServiceError, cause: Cause, said: Explanation, tools: ToolSet) -> str | None:
    """Return advice that fits this error better than its cause's usual advice, if there is any."""
    if error.http_status == 464:
        return "The call reached it over HTTP/1.1. Behind such a proxy, use --transport http1."
    if cause is Cause.DENIED and "region" in said.text.lower():
        return "If the account has a regional agent host, name it with --agent-endpoint."
    if cause is Cause.TOO_MANY_TOOLS:
        return tools.oversize() or f"The run offers {len(tools.names)} tools. Offer fewer."
    unexplained = is_unexplained(error, cause, said)
    if unexplained or cause in (Cause.EXHAUSTED, Cause.PROVIDER_REFUSED):
        about_schemas = not said.text or re.search(_ABOUT_SCHEMA, said.text)
        if suspect := tools.oversize() or (about_schemas and tools.refusable_schemas()):
            return suspect
    if unexplained:
        return PROBE_ADVICE if cause is Cause.OTHER else f"{WORDING[cause][2]} {PROBE_ADVICE}"
    return None


def classify(
    error: ServiceError, *, now: float, secrets: Iterable[str], tools: ToolSet | None = None
) -> Failure:
    """Return the error as a Failure. It quotes none of `secrets`: the token, the prompt."""
    said, tools = explain(error), tools or ToolSet(())
    cause = cause_of(error, said)
    if cause is Cause.TOO_LONG and not said.kind and tools.oversize():
        # A host would answer an overflow by compacting, which cannot help here.
        cause = Cause.TOO_MANY_TOOLS
    code, what, advice = WORDING[cause]
    if said.is_retryable is False and code in _FINAL_CODES:
        code, advice = _FINAL_CODES[code], "It says that another try will not help."
    if error.http_status:
        what += f" (HTTP {error.http_status})"
    elif said.provider_status.isdecimal():
        what += f" (its status was {said.provider_status[:3]})"
    if quote := redact(said.text or said.label, secrets):
        what += f": {quote.rstrip('.')}"
    return Failure(
        code,
        f"{what}. {_advice(error, cause, said, tools) or advice}",
        upstream_code=error.code,
        http_status=error.http_status,
        retry_after=retry_after(error.metadata.get("retry-after"), now),
    )
