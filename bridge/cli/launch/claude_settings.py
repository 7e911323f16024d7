"""Reads the user's own `--settings`. Claude Code takes only one, so theirs and ours are joined."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from bridge.cli.arguments import UsageError
from bridge.model.content import JsonObject
from bridge.model.failure import FailureError
from bridge.model.json_text import decode_json

_FLAG = "--settings"
# These start at the folder of the settings file, which the joined one does not share.
_RELATIVE_RULE = re.compile(r'"(Read|Edit|Write|NotebookEdit|Glob|Grep)\(/(?!/)')
_ABSOLUTE_PATH = re.compile(r"[/~]|\w:")


def _read(given: str) -> JsonObject:
    try:
        own = decode_json(given if given.lstrip().startswith("{") else Path(given).read_bytes())
    except OSError as error:
        raise UsageError(f"{_FLAG}: cannot read the file: {error.strerror}") from None
    except FailureError as error:
        raise UsageError(f"{_FLAG}: {error.failure.message}") from None
    try:
        rules, _ = ({} | own.get(name, {}) for name in ("permissions", "env"))
        lists = own.get("sandbox", {}).get("filesystem", {}).values()
        paths = [path for each in lists if isinstance(each, list) for path in each]
        is_relative = not all(map(_ABSOLUTE_PATH.match, paths))
    except (AttributeError, TypeError):
        raise UsageError(f"{_FLAG}: it does not have the form of Claude Code's settings") from None
    if is_relative or _RELATIVE_RULE.search(json.dumps(rules)):
        raise UsageError(
            f"{_FLAG}: it is joined to the bridge's in another folder, so its paths must be "
            "absolute. In a permission rule, write //path for that"
        )
    return dict(own)


def take_settings(words: Sequence[str]) -> tuple[JsonObject, list[str]]:
    """Return the settings of the last `--settings`, and the other words. Raises UsageError."""
    given, others, rest = "{}", [], iter(words)
    for word in rest:
        if word == _FLAG:
            given = next(rest, "")
        elif word.startswith(f"{_FLAG}="):
            given = word.partition("=")[2]
        else:
            others += [word, *rest] if word == "--" else [word]
    return _read(given), others
