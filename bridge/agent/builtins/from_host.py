"""Reads the content of a host's result as the outcome of a built-in call.

Hosts answer in their own words. What has no known shape is passed on as it is, never dropped.
"""

import base64
import re
from typing import Any

from bridge.model import operations as ops
from bridge.model import outcomes as out
from bridge.model.admission import SOUNDS_MISSING
from bridge.model.content import Content, JsonObject, images_of, text_of
from bridge.model.failure import FailureError
from bridge.model.json_text import decode_json

_MATCH = re.compile(r"(.+?):(\d{1,9}):(.*)")
_EXIT_CODE = re.compile(r"\[Exit code (-?[1-9]\d{0,9})\.\]\s*\Z")
_COUNT = re.compile(r"(.+):(\d{1,9})")


def _json(text: str) -> Any:
    try:
        return decode_json(text)
    except FailureError:
        return None


def _lines(text: str) -> list[str]:
    return [line.removesuffix("\r") for line in text.split("\n") if line.strip()]


def _hit(search: ops.Search, line: str) -> out.Hit:
    mode = search.output_mode if isinstance(search, ops.Grep) else "files_with_matches"
    if mode == "content":
        match = _MATCH.fullmatch(line)
        if match:
            return out.Hit(match[1], int(match[2]), match[3])
        # A note or a line of context, which must not count as a match.
        return out.Hit(search.path or ".", 0, line, is_context=True)
    match = _COUNT.fullmatch(line) if mode == "count" else None
    return out.Hit(match[1], count=int(match[2])) if match else out.Hit(line)


def _records(text: str, key: str) -> tuple[JsonObject, ...]:
    """Read a JSON list of objects, or else take each line for the `key` of one."""
    given = _json(text)
    if isinstance(given, list) and all(isinstance(item, dict) for item in given):
        return tuple(given)
    return tuple({key: line} for line in _lines(text))


def _chosen(text: str) -> out.ToolOutcome:
    given = _json(text)
    if isinstance(given, dict) and all(isinstance(ids, list) for ids in given.values()):
        return out.Chosen(text, {name: tuple(map(str, ids)) for name, ids in given.items()})
    return out.Problem(f"The user answered in their own words: {text}", "refused")


def _file_text(read: ops.Read, text: str) -> out.FileText:
    """Wrap a host's text. A slice says nothing of the file's length, so that is 0, for unknown."""
    lines = out.line_count(text)
    is_whole = (read.offset or 1) == 1 and (not read.limit or lines < read.limit)
    return out.FileText(text, lines, len(text.encode())) if is_whole else out.FileText(text, 0, 0)


def _exit_code(text: str) -> int:
    """Return the exit code that a failed command's text ends with, or else 1."""
    said = _EXIT_CODE.search(text[-100:])
    return int(said[1]) if said else 1


def _written_size(write: ops.Write) -> int:
    return len(base64.b64decode(write.content) if write.encoding else write.content.encode())


def _is_missing(operation: ops.Operation, error: str) -> bool:
    """Whether an error says that a file is missing, in words that are not a part of its name."""
    if not isinstance(operation, ops.Read):
        return False
    if SOUNDS_MISSING.search(operation.path):
        error = error.replace(operation.path, "")
    return bool(SOUNDS_MISSING.search(error))


def host_outcome(operation: ops.Operation, content: Content, *, is_error: bool) -> out.ToolOutcome:
    text, images = text_of(content), images_of(content)
    if isinstance(operation, ops.McpCall):
        return out.Returned(text, content, is_error)
    if isinstance(operation, ops.Shell) and not (is_error and operation.background):
        return out.Exited(text, _exit_code(text) if is_error else 0)
    if is_error:
        return out.Problem(text, "missing" if _is_missing(operation, text) else "failed")
    match operation:
        case ops.Read() | ops.ReadResource() if images:
            return out.Binary(text, images[0].data, images[0].mime_type)
        case ops.Read():
            return _file_text(operation, text)
        case ops.Write():
            return out.Changed(text, _written_size(operation))
        case ops.Ls():
            entries = tuple(_lines(text))
            folders = frozenset(entry for entry in entries if entry.endswith("/"))
            return out.Listing(text, operation.path, entries, folders)
        case ops.Search():
            hits = tuple(_hit(operation, line) for line in _lines(text))
            return out.Found(text, operation.path or ".", hits)
        case ops.Diagnostics() | ops.ListResources():
            key = "message" if isinstance(operation, ops.Diagnostics) else "uri"
            return out.Records(text, _records(text, key))
        case ops.Ask():
            return _chosen(text)
        case ops.WebSearch() | ops.WebFetch():
            # A query's answer is yes or no, so only the reason of a no can carry results.
            return out.Problem(f"The user's own tool did this instead, and found:\n{text}")
    return out.Returned(text, content)
