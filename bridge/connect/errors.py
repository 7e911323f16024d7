"""Errors that the service sent: in an end-stream message, an HTTP status or gRPC trailers."""

import base64
import math
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from attrs import define, field, frozen

from bridge.connect.envelope import inflate, protocol_error
from bridge.model.failure import FailureError
from bridge.model.json_text import object_in

# In the order of gRPC's numbers, from 1.
CODES = (
    "canceled",
    "unknown",
    "invalid_argument",
    "deadline_exceeded",
    "not_found",
    "already_exists",
    "permission_denied",
    "resource_exhausted",
    "failed_precondition",
    "aborted",
    "out_of_range",
    "unimplemented",
    "internal",
    "unavailable",
    "data_loss",
    "unauthenticated",
)

# Connect specification, "HTTP to Error Code".
_CODE_OF_STATUS = {
    400: "internal",
    401: "unauthenticated",
    403: "permission_denied",
    404: "unimplemented",
    429: "unavailable",
    502: "unavailable",
    503: "unavailable",
    504: "unavailable",
}


@frozen
class Detail:
    type: str
    value: bytes
    debug: Any = None


@define(auto_exc=True)
class ServiceError(Exception):
    code: str
    message: str = ""
    details: tuple[Detail, ...] = ()
    # Set only when it is not 200.
    http_status: int | None = None
    # Headers, trailers or end-stream metadata, by lower-case name.
    metadata: Mapping[str, str] = field(factory=dict)


def _detail(item: dict[str, Any]) -> Detail:
    try:
        # Padding is optional, and spare padding is ignored.
        value = base64.urlsafe_b64decode(item["value"] + "==")
    except (KeyError, TypeError, ValueError):
        value = b""
    return Detail(str(item.get("type")), value, item.get("debug"))


def _from_json(error: dict[str, Any], default_code: str) -> ServiceError:
    code, message, details = error.get("code"), error.get("message"), error.get("details")
    items = details if isinstance(details, list) else []
    return ServiceError(
        str(code) if code in CODES else default_code,
        message if isinstance(message, str) else "",
        tuple(_detail(item) for item in items if isinstance(item, dict)),
    )


def from_end_stream(payload: bytes) -> ServiceError | None:
    body = object_in(payload)
    if body is None or not isinstance(body.get("error"), dict | None):
        raise protocol_error("ended its stream with a malformed end-stream message")
    if body.get("error") is None:
        return None
    error = _from_json(body["error"], "unknown")
    if isinstance(metadata := body.get("metadata"), dict):
        error.metadata = {
            name.lower(): str(values[0])
            for name, values in metadata.items()
            if isinstance(values, list) and values
        }
    return error


def from_status(status: int, headers: Mapping[str, str], body: bytes | bytearray) -> ServiceError:
    # Connect specification, "Unary-Response": an error's body may be compressed too.
    if headers.get("content-encoding", "").strip().lower() == "gzip":
        try:
            body = inflate(bytes(body))
        except FailureError:
            body = b""
    error = _from_json(object_in(body) or {}, _CODE_OF_STATUS.get(status, "unknown"))
    if not error.message and headers.get("content-type", "").startswith("text/plain"):
        error.message = body.decode(errors="replace")
    error.http_status = status
    # The same section: a unary call's trailers come as headers with this prefix.
    error.metadata = {name.removeprefix("trailer-"): text for name, text in headers.items()}
    return error


def from_grpc_status(trailers: Mapping[str, str]) -> ServiceError | None:
    status = trailers.get("grpc-status", "0").strip()
    if status == "0":
        return None
    code = {str(number): code for number, code in enumerate(CODES, 1)}.get(status, "unknown")
    return ServiceError(code, unquote(trailers.get("grpc-message", "")), metadata=trailers)


def retry_after(header: str | None, now: float) -> float | None:
    """Return the seconds to wait from a Retry-After header, which holds a number or a date."""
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
