"""Names and sizes of the tools that a run declares to the service."""

import re
from collections.abc import Container, Sequence
from itertools import count

from bridge.model.content import Tool
from bridge.model.limits import STRETCH

_MAX_NAME_LENGTH = 44
_VALUE_WEIGHT = 16


def free_name(wanted: str, taken: Container[str]) -> str:
    """Return an unused name that model vendors take, with room for the service's prefix."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)[:_MAX_NAME_LENGTH]
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in taken)


def tools_weight(tools: Sequence[Tool]) -> int:
    """Estimate the bytes that it takes to encode these tools. The count stops at STRETCH."""
    weight, unread = 0, [part for tool in tools for part in (tool.description, tool.input_schema)]
    while unread and weight < STRETCH:
        value = unread.pop()
        weight += _VALUE_WEIGHT + (len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict | list):
            unread += value.values() if isinstance(value, dict) else value
    return weight
