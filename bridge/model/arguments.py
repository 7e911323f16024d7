"""Restores what a tool call's arguments lose as a protobuf Struct: integers, and their order."""

import math
from collections.abc import Callable, Collection
from typing import Any

from bridge.model.content import JsonObject, JsonSchema

LARGEST_EXACT_INTEGER = 2**53


def plain_number(number: float) -> int | float | None:
    if not math.isfinite(number):
        return None
    # Every number travels as a double, and a tool that wants 3 may refuse 3.0.
    return int(number) if number.is_integer() and abs(number) <= LARGEST_EXACT_INTEGER else number


def types_by_name(names: Collection[str], schema: JsonSchema) -> dict[str, list[Any]]:
    """Return the types that each argument may have, in the schema's order and then sorted."""
    properties = schema.get("properties")
    known: JsonObject = properties if isinstance(properties, dict) else {}
    ordered = [name for name in known if name in names] + sorted(set(names) - set(known))
    return {name: _types(known.get(name)) for name in ordered}


def _types(schema: Any) -> list[Any]:
    wanted = schema.get("type") if isinstance(schema, dict) else None
    return wanted if isinstance(wanted, list) else [wanted]


def unquoted(value: Any, wanted: list[Any], parse: Callable[[str], Any]) -> Any:
    """Take an object or a list out of the string in which models are observed to put it.

    Nothing else is retyped: "007" stays.
    """
    if isinstance(value, str) and "string" not in wanted:
        parsed = parse(value) if "object" in wanted or "array" in wanted else value
        if isinstance(parsed, dict if "object" in wanted else list):
            return parsed
    return value
