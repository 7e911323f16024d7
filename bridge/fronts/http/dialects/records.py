"""Reads the records of what a server ran by itself: another provider, or this one."""

import base64
import re
from contextlib import suppress
from typing import Any

from bridge.fronts.http.dialects import parts
from bridge.fronts.shared.fields import Field, FieldError
from bridge.model.content import Content, Part, TextPart, present

# Marks a text that we put where an API has ciphertext. It is no secret, so it is only encoded.
_OURS = "caret-bridge:"
_DATA_URL = re.compile(r"data:[\w/.+=;-]{0,100};base64,")
# By an object's type, its member that is in bare base64.
_BINARY_MEMBERS = {"base64": "data", "image_generation_call": "result"}
# What only the provider that wrote them can read.
_OPAQUE = ("encrypted_content", "encrypted_index", "encrypted_stdout", "fingerprint")
_LABELS = ("type", "id", "call_id", "agent", "caller", "created_by", "cache_control")


def packed(text: str) -> str:
    """Return our own form of `encrypted_content`."""
    return _OURS + base64.b64encode(text.encode()).decode()


def unpacked(field: Field) -> str | None:
    """Return the text of an `encrypted_content`, or None if it is another provider's."""
    if not (text := field.read(str)).startswith(_OURS):
        return None
    try:
        return base64.b64decode(text.removeprefix(_OURS), validate=True).decode()
    except ValueError:
        raise field.error("damaged. Send it back unchanged.") from None


def _readable(field: Field, files: list[Part], *, is_binary: bool = False) -> Any:
    """Return the value without its ciphertext. Its binary data moves to `files`."""
    value = field.value
    if isinstance(value, list):
        return [_readable(item, files) for item in field.items()]
    if isinstance(value, str) and (is_binary or _DATA_URL.match(value)):
        files.append(parts.file(field))
        return f"[attachment {len(files)}]"
    if not isinstance(value, dict):
        return value
    binary = _BINARY_MEMBERS.get(str(value.get("type")))
    shown = {
        name: _readable(field[name], files, is_binary=name == binary)
        for name, member in value.items()
        if member is not None and name not in (*_OPAQUE, "cache_control")
    }
    if isinstance(value.get("encrypted_content"), str):
        with suppress(FieldError):
            shown |= present(text=unpacked(field["encrypted_content"]))
    return shown


def unlabelled(item: Field) -> Field:
    """Return a call or a result without the members that only say which one it is."""
    return Field({k: v for k, v in item.value.items() if k not in _LABELS}, item.path)


def record(item: Field) -> Content:
    """Return the item as JSON for the model to read, and then the files that it held."""
    files: list[Part] = []
    return (TextPart(parts.quoted(_readable(item, files))), *files)
