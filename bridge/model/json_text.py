"""JSON as protobuf, SQLite and every host can take it: finite, shallow and whole Unicode."""

import json
import math
import re
from typing import Any

import attrs

from bridge.model.failure import Code, Failure, FailureError
from bridge.model.limits import MAX_NESTING
from bridge.model.text import decode_text

_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def _is_written(field: "attrs.Attribute[Any]", value: Any) -> bool:
    is_given = value is not None or "nullable" in field.metadata
    return is_given and field.metadata.get("in_lines", True)


def members_of(instance: attrs.AttrsInstance) -> dict[str, Any]:
    """Return what `to_json` would, but one level deep and uncopied, for `encode_json`."""
    return attrs.asdict(instance, recurse=False, filter=_is_written)


encode_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=members_of).encode


def to_json(instance: attrs.AttrsInstance) -> dict[str, Any]:
    """Return the fields as JSON, less those that are None or marked as not for lines."""
    return attrs.asdict(instance, filter=_is_written)


def whole_unicode(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError
    return number


_decoder = json.JSONDecoder(parse_float=finite_float, parse_constant=finite_float)


def _checked(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return whole_unicode(value)
    if not isinstance(value, dict | list):
        return value
    if depth >= MAX_NESTING:
        raise RecursionError
    if isinstance(value, list):
        return [_checked(item, depth + 1) for item in value]
    return {whole_unicode(key): _checked(item, depth + 1) for key, item in value.items()}


def decode_json(raw: bytes | bytearray | str) -> Any:
    """Parse JSON, or raise FailureError without quoting it. A lone surrogate becomes U+FFFD."""
    text = raw if isinstance(raw, str) else decode_text(raw, "The JSON")
    try:
        value = _decoder.decode(text)
        may_be_deep = text.count("[") + text.count("{") > MAX_NESTING
        return _checked(value, 0) if may_be_deep or _SURROGATE_ESCAPE.search(text) else value
    except (RecursionError, ValueError) as error:
        failure = json_failure(error, text)
    raise FailureError(failure)


def json_failure(error: RecursionError | ValueError, text: str) -> Failure:
    """Return the failure for a decoder's error. It does not quote `text`."""
    if isinstance(error, RecursionError):
        problem = f"The JSON is nested more than {MAX_NESTING} levels deep."
        return Failure(Code.LIMIT_EXCEEDED, problem)
    problem = "it holds NaN, Infinity or a number that is out of range."
    if isinstance(error, json.JSONDecodeError):
        hint = " It looks like UTF-16: send UTF-8." if "\0" in text[:8] else ""
        problem = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}.{hint}"
    return Failure(Code.INVALID_REQUEST, f"Not JSON: {problem}")


def object_in(raw: bytes | bytearray) -> dict[str, Any] | None:
    """Return the JSON object that a peer sent, unchecked, or None if it sent anything else."""
    try:
        value = json.loads(raw)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
