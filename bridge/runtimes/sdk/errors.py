"""Gives an error of the child the code, and the advice, that a host can act on.

Its own error code decides where there is one. Observed: most errors have none, so the words of the
message come next, and then the classifier of the service's errors.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from attrs import evolve
from google.protobuf.duration_pb2 import Duration
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from bridge.connect.causes import MAX_SCANNED, WORDING, Cause, Explanation, cause_of
from bridge.connect.errors import CODES, ServiceError
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.redaction import redact

DOCTOR = "`caret-bridge doctor --runtime sdk`"

# The values of sdk.v1.SdkErrorCode, in the order of their numbers, from 1.
_SDK_CODES = (
    "UNAUTHORIZED",
    "API_KEY_NOT_FOUND",
    "PLAN_REQUIRED",
    "ROLE_FORBIDDEN",
    "FEATURE_UNAVAILABLE",
    "AGENT_NOT_FOUND",
    "RUN_NOT_FOUND",
    "VALIDATION_ERROR",
    "INVALID_MODEL",
    "INVALID_BRANCH_NAME",
    "REPOSITORY_REQUIRED",
    "REPOSITORY_ACCESS",
    "PR_RESOLUTION_FAILED",
    "USAGE_LIMIT_EXCEEDED",
    "AGENT_BUSY",
    "AGENT_ARCHIVED",
    "RUN_NOT_CANCELLABLE",
    "RATE_LIMIT_EXCEEDED",
    "UPSTREAM_ERROR",
    "INTERNAL_ERROR",
    "CLIENT_CANCELLED",
)
# The fields of sdk.v1.SdkErrorDetails.
_REQUEST_ID, _SDK_CODE, _MESSAGE, _RETRY_AFTER = 1, 2, 3, 6

# A code, what happened, and what to do next.
_Wording = tuple[Code, str, str]
_BUSY = (Code.BUSY, "The agent is still in another run", "Wait for it to end.")
_INVALID = (Code.INVALID_REQUEST, "Cursor's SDK refused the request", "Change it.")
_OFFLINE = (Code.CONNECT_FAILED, "Cursor's SDK Bridge cannot reach Cursor", "Check the network.")
_OUR_FAULT = (Code.INTERNAL, "Cursor's SDK Bridge refused a call of ours", "Please report it.")
_OTHER = (Code.UPSTREAM_ERROR, "Cursor's SDK reported an error", f"If it repeats, run {DOCTOR}.")
# The causes whose usual advice names something that this route lacks.
_WORDING: dict[Cause, _Wording] = WORDING | {
    Cause.LOGIN: (
        Code.UNAUTHENTICATED,
        "Cursor refused the API key",
        "Run `caret-bridge login --api-key --runtime sdk` with a user's or a service "
        "account's key.",
    ),
    Cause.QUOTA: (*WORDING[Cause.QUOTA][:2], "See the account's usage page."),
    Cause.OLD_CLIENT: (*WORDING[Cause.OLD_CLIENT][:2], "Upgrade the package cursor-sdk."),
    Cause.UNKNOWN_MODEL: (
        *WORDING[Cause.UNKNOWN_MODEL][:2],
        "Pick one from `caret-bridge models --runtime sdk`.",
    ),
    Cause.NEEDS_MAX_MODE: (*WORDING[Cause.NEEDS_MAX_MODE][:2], "Choose another model."),
    Cause.WRONG_HOST: WORDING[Cause.DENIED],
    Cause.HIDDEN_TOOL: _OTHER,
    Cause.LOST_BLOB: _OTHER,
    Cause.OTHER: _OTHER,
}
_BY_SDK_CODE = {
    name: wording
    for names, wording in {
        "UNAUTHORIZED API_KEY_NOT_FOUND": _WORDING[Cause.LOGIN],
        "PLAN_REQUIRED ROLE_FORBIDDEN FEATURE_UNAVAILABLE": _WORDING[Cause.DENIED],
        "REPOSITORY_ACCESS": _WORDING[Cause.DENIED],
        "INVALID_MODEL": _WORDING[Cause.UNKNOWN_MODEL],
        "RATE_LIMIT_EXCEEDED": _WORDING[Cause.RATE],
        "USAGE_LIMIT_EXCEEDED": _WORDING[Cause.QUOTA],
        "AGENT_BUSY": _BUSY,
        "VALIDATION_ERROR INVALID_BRANCH_NAME REPOSITORY_REQUIRED PR_RESOLUTION_FAILED": _INVALID,
    }.items()
    for name in names.split()
}
_BY_WORDS = (
    (r"network request failed|failed to connect|fetch failed|ENOTFOUND|EAI_AGAIN", _OFFLINE),
    (r"already has active run", _BUSY),
    (r"unknown tool name|explicit.{0,20}model|agent.{0,80}already exists", _OUR_FAULT),
    (r"invalid (user )?api key", _WORDING[Cause.LOGIN]),
)
# A run's error often has no Connect code, without which these words would mean nothing.
_ABOUT_LIMITS = r"(?i)rate.?limit|too many requests|usage limit|spend(ing)? limit|quota"


class SdkError(FailureError):
    """An error that the child sent. `text` may quote a prompt: match on it, and never show it."""

    def __init__(self, failure: Failure, connect_code: str, sdk_code: str, text: str) -> None:
        super().__init__(failure)
        self.connect_code = connect_code
        # Without its prefix, as in AGENT_NOT_FOUND. Empty if there was none.
        self.sdk_code = sdk_code
        self.text = text

    @property
    def agent_is_gone(self) -> bool:
        if self.sdk_code in ("AGENT_NOT_FOUND", "AGENT_ARCHIVED"):
            return True
        return bool(re.search(r"(?i)unknown agent|agent.{0,80}(archived|not found)", self.text))

    @property
    def run_is_over(self) -> bool:
        return self.sdk_code == "RUN_NOT_CANCELLABLE"

    @property
    def has_active_run(self) -> bool:
        return self.failure.code is Code.BUSY


def _wording(connect_code: str, sdk_code: str, text: str) -> _Wording:
    if sdk_code in _BY_SDK_CODE:
        return _BY_SDK_CODE[sdk_code]
    for pattern, wording in _BY_WORDS:
        if re.search(pattern, text, re.IGNORECASE):
            return wording
    if connect_code in ("unknown", "internal") and re.search(_ABOUT_LIMITS, text):
        connect_code = "resource_exhausted"
    said = Explanation("" if text.strip().lower() == "error" else text.strip()[:MAX_SCANNED])
    return _WORDING[cause_of(ServiceError(connect_code, text), said)]


def _failure(wording: _Wording, upstream_code: str, text: str, secrets: Iterable[str]) -> Failure:
    code, what, advice = wording
    if quote := redact(text, secrets):
        what += f": {quote.rstrip('.')}"
    return Failure(code, f"{what}. {advice}", upstream_code=upstream_code)


def _details(error: ServiceError) -> dict[int, object] | None:
    """Return the fields of the error's detail by number. It is protobuf, even beside JSON."""
    for detail in error.details:
        if detail.type.endswith("sdk.v1.SdkErrorDetails"):
            with suppress(DecodeError):
                fields: Any = UnknownFieldSet(Empty.FromString(detail.value))
                return {field.field_number: field.data for field in fields}
    return None


def _text(field: object) -> str:
    return field.decode(errors="replace") if isinstance(field, bytes) else ""


def _seconds(field: object) -> float | None:
    if isinstance(field, bytes):
        with suppress(DecodeError):
            return max(0, Duration.FromString(field).ToMilliseconds() / 1000)
    return None


def sdk_error(error: ServiceError, secrets: Iterable[str]) -> SdkError:
    """Return the error of a call. Its failure quotes none of `secrets`."""
    details = _details(error)
    # Observed: so the child refuses its own bearer token, which is not the user's key.
    is_ours = details is None and error.message == "Unauthorized"
    details = details or {}
    number = details.get(_SDK_CODE)
    sdk_code = next((name for at, name in enumerate(_SDK_CODES, 1) if at == number), "")
    text = error.message or _text(details.get(_MESSAGE))
    wording = _OUR_FAULT if is_ours else _wording(error.code, sdk_code, text)
    request_id = _text(details.get(_REQUEST_ID))
    failure = evolve(
        _failure(wording, sdk_code.lower() or error.code, text, secrets),
        retry_after=_seconds(details.get(_RETRY_AFTER)),
        request_id=request_id if re.fullmatch(r"[\w-]{1,128}", request_id) else None,
    )
    return SdkError(failure, error.code, sdk_code, text)


def run_failure(code: str, message: str, secrets: Iterable[str]) -> Failure:
    """Return the failure of a run that ended in ERROR, from its errorCode and its errorMessage."""
    # Observed: with no code, the message starts with a Connect code in brackets.
    if bracketed := re.match(r"\[(\w{1,40})\] *", message):
        code, message = code or bracketed[1], message[bracketed.end() :]
    name = code.upper().removeprefix("SDK_ERROR_CODE_")
    sdk_code = name if name in _SDK_CODES else ""
    connect_code = name.lower() if name.lower() in CODES else "unknown"
    if code and not sdk_code and connect_code != name.lower():
        message = f"{code}: {message}" if message else code
    wording = _wording(connect_code, sdk_code, message)
    return _failure(wording, sdk_code.lower() or connect_code, message, secrets)
