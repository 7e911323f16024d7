"""Reads one line of a host's: its type and id first, since they decide how a fault is told."""

import re
from contextlib import suppress
from typing import Any

from attrs import frozen

from bridge.fronts.stdio.control import MAX_ID_LENGTH
from bridge.fronts.stdio.lines import Line
from bridge.fronts.stdio.vocabulary import FOLLOW_UPS, REQUESTS, SHUTDOWN, RequestId
from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import decode_json
from bridge.model.limits import MAX_LINE_BYTES, MIB
from bridge.model.requests import Request
from bridge.model.structuring import nearest, structure

_LEADING_ID = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*\{\s*(?:"type"\s*:\s*"\w*"\s*,\s*)?'
    rb'"id"\s*:\s*("(?:[^"\\]|\\.){0,1024}"|-?\d{1,100})\s*[,}]'
)


@frozen
class HostLine:
    type: Any
    # None unless it is usable.
    id: RequestId | None
    fields: dict[str, Any]

    def request(self) -> Request:
        if not isinstance(self.type, str):
            raise failed(Code.INVALID_REQUEST, "type: missing, or not a string.")
        if self.type not in REQUESTS:
            hint = nearest(self.type, [*REQUESTS, *FOLLOW_UPS, SHUTDOWN])
            raise failed(Code.INVALID_REQUEST, f"Unknown type {self.type[:80]!r}. {hint}")
        return structure(self.fields, REQUESTS[self.type])


def _usable(value: object) -> RequestId | None:
    if isinstance(value, str):
        return value if len(value) <= MAX_ID_LENGTH else None
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def leading_id(line: Line) -> RequestId | None:
    """The id of a line that is too big to parse, if it stands at the start."""
    with suppress(FailureError):
        return _usable(decode_json(found[1])) if (found := _LEADING_ID.match(line.data)) else None
    return None


def decode_line(line: Line) -> HostLine:
    if line.too_long:
        raise failed(Code.LIMIT_EXCEEDED, f"The line is longer than {MAX_LINE_BYTES // MIB} MiB.")
    value = decode_json(line.data)
    if not isinstance(value, dict):
        raise failed(Code.INVALID_REQUEST, "The line is not a JSON object.")
    return HostLine(value.pop("type", None), _usable(value.pop("id", None)), value)
