"""Digs the service's own words, and the enum in its details, out of an error."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from attrs import evolve
from google.protobuf.message import DecodeError

from bridge.connect.causes import MAX_SCANNED, Cause, Explanation
from bridge.connect.errors import Detail, ServiceError
from bridge.model.content import member
from bridge.model.json_text import whole_unicode
from bridge.model.redaction import MAX_SHOWN
from bridge.pb.errors_pb2 import ErrorDetails

_MAX_DETAILS = 8
_KINDS = {
    Cause.LOGIN: "BAD_API_KEY NOT_LOGGED_IN INVALID_AUTH_ID USER_NOT_FOUND AUTH_TOKEN_NOT_FOUND "
    "AUTH_TOKEN_EXPIRED AGENT_REQUIRES_LOGIN UNAUTHORIZED",
    Cause.DENIED: "NOT_HIGH_ENOUGH_PERMISSIONS SUSPICIOUS_USAGE_BLOCKED UNSUPPORTED_REGION "
    "ACCOUNT_CLOSED TENANT_RESTRICTION_VIOLATION",
    Cause.UNKNOWN_MODEL: "BAD_MODEL_NAME",
    Cause.BARRED_MODEL: "MODEL_BLOCKED MODEL_NO_LONGER_SUPPORTED PRO_USER_ONLY",
    Cause.NEEDS_MAX_MODE: "MAX_MODE_REQUIRED",
    Cause.RATE: "FREE_USER_RATE_LIMIT_EXCEEDED PRO_USER_RATE_LIMIT_EXCEEDED API_KEY_RATE_LIMIT "
    "OPENAI_RATE_LIMIT_EXCEEDED GENERIC_RATE_LIMIT_EXCEEDED RATE_LIMITED RATE_LIMITED_CHANGEABLE",
    Cause.QUOTA: "FREE_USER_USAGE_LIMIT PRO_USER_USAGE_LIMIT USAGE_PRICING_REQUIRED "
    "USAGE_PRICING_REQUIRED_CHANGEABLE",
    Cause.OLD_CLIENT: "OUTDATED_CLIENT",
    Cause.IMAGE_TOO_LARGE: "CLAUDE_IMAGE_TOO_LARGE",
    Cause.TOO_LONG: "CONVERSATION_TOO_LONG",
    Cause.PROVIDER_DOWN: "PROVIDER_ERROR",
}
_CAUSE_OF_KIND = {
    getattr(ErrorDetails, f"ERROR_{name}"): cause
    for cause, names in _KINDS.items()
    for name in names.split()
}


def _string(value: Any, *path: str) -> str:
    return found if isinstance(found := member(value, *path), str) else ""


def _joined(sentences: Iterable[str]) -> str:
    text = ": ".join(dict.fromkeys(filter(None, (sentence.strip() for sentence in sentences))))
    return whole_unicode(text[:MAX_SCANNED])


def _read(detail: Detail, sentences: list[str]) -> Explanation:
    """Decode one detail, and add its words to `sentences`. Its JSON form only fills gaps."""
    try:
        decoded = ErrorDetails.FromString(detail.value)
    except DecodeError:
        decoded = ErrorDetails()
    binary, debug = decoded.details, member(detail.debug, "details")
    names = {number: name for name, number in ErrorDetails.Kind.items() if number}
    name = names.get(decoded.error) or _string(detail.debug, "error")
    is_retryable = member(debug, "isRetryable")
    if binary.HasField("is_retryable"):
        is_retryable = binary.is_retryable
    sentences += [
        binary.title or _string(debug, "title"),
        binary.detail or _string(debug, "detail"),
    ]
    kind = decoded.error or dict(ErrorDetails.Kind.items()).get(name, 0)
    return Explanation(
        _joined(sentences),
        kind,
        name.lower().removeprefix("error_").replace("_", " ")[:MAX_SHOWN],
        is_retryable if isinstance(is_retryable, bool) else None,
        binary.additional_info.get("providerStatusCode")
        or _string(debug, "additionalInfo", "providerStatusCode"),
        binary.analytics_metadata.action_required
        or _string(debug, "analyticsMetadata", "actionRequired"),
        _CAUSE_OF_KIND.get(kind),
    )


def explain(error: ServiceError) -> Explanation:
    """Return the kind of the error's first detail, with the words of all its details."""
    sentences = [] if error.message.strip().lower() == "error" else [error.message]
    ours = (one for one in error.details if one.type.endswith("aiserver.v1.ErrorDetails"))
    found = [_read(detail, sentences) for detail in islice(ours, _MAX_DETAILS)]
    return evolve(found[0] if found else Explanation(""), text=_joined(sentences))


def required_tool(said: Explanation) -> str:
    """Return the tool that a HIDDEN_TOOL error names, as the tool filter spells it."""
    found = re.search(r"\b(?!MCP\b)[A-Z][A-Z_]{1,40}\b", said.text)
    return found[0].lower() if found else ""
