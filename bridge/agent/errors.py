"""Gives a service error the code, and the advice, that a host can act on."""

import re
from collections.abc import Iterable

from bridge.agent.causes import explain
from bridge.agent.tools import ToolSet
from bridge.connect.causes import WORDING, Cause, Explanation, cause_of
from bridge.connect.errors import ServiceError, retry_after
from bridge.model.failure import Code, Failure
from bridge.model.quirks import PROBE_ADVICE
from bridge.model.redaction import redact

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
