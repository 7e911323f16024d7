"""JSON to and from protobuf's Value, in which schemas and tool arguments travel."""

import sys
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from bridge.model.arguments import plain_number, types_by_name, unquoted
from bridge.model.content import JsonObject, JsonSchema
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import MAX_NESTING, MAX_VALUES
from bridge.model.long_json import count_values, decode_long_json
from bridge.pb import json_pb2 as pb


def encode_value(value: Any) -> bytes:
    match value:
        case None:
            message = pb.JsonValue(null_value=0)
        case bool():
            message = pb.JsonValue(bool_value=value)
        case int() | float():
            largest = sys.float_info.max
            message = pb.JsonValue(number_value=max(-largest, min(value, largest)))
        case str():
            message = pb.JsonValue(string_value=value)
        case dict():
            entries = [pb.JsonObject.Entry(key=k, value=encode_value(v)) for k, v in value.items()]
            message = pb.JsonValue(object_value=pb.JsonObject(entries=entries).SerializeToString())
        case _:
            items = pb.JsonList(values=[encode_value(item) for item in value])
            message = pb.JsonValue(list_value=items.SerializeToString())
    return message.SerializeToString()


class _Budget:
    """The values that the arguments of one call may still hold."""

    def __init__(self) -> None:
        self._left = MAX_VALUES

    def spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            problem = f"The service sent a tool call with over {MAX_VALUES:,} values, the limit."
            raise failed(Code.LIMIT_EXCEEDED, problem)


def _decode(raw: bytes, depth: int, budget: _Budget) -> Any:
    message = pb.JsonValue.FromString(raw)
    # Plain text can parse by accident, but hardly as exactly one known field.
    if depth > MAX_NESTING or len(UnknownFieldSet(message)) or message.ByteSize() != len(raw):
        raise DecodeError
    match message.WhichOneof("kind"):
        case "number_value":
            return plain_number(message.number_value)
        case "string_value":
            return message.string_value
        case "bool_value" if raw[1:] in (b"\0", b"\1"):
            return message.bool_value
        case "object_value":
            entries = pb.JsonObject.FromString(message.object_value).entries
            budget.spend(len(entries))
            return {entry.key: _decode(entry.value, depth + 1, budget) for entry in entries}
        case "list_value":
            items = pb.JsonList.FromString(message.list_value).values
            budget.spend(len(items))
            return [_decode(item, depth + 1, budget) for item in items]
        case "null_value":
            return None
        case None if depth:
            return None
    raise DecodeError


def _parsed(text: str, budget: _Budget) -> Any:
    if text.lstrip().startswith(("[", "{")):
        budget.spend(count_values(text, MAX_VALUES))
    try:
        return decode_long_json(text)
    except FailureError:
        return text


def _argument(raw: bytes, wanted: list[Any], budget: _Budget) -> Any:
    try:
        value = _decode(raw, 0, budget)
    except DecodeError:
        # Observed: some values arrive as bare UTF-8.
        text = raw.decode(errors="replace")
        parsed = _parsed(text, budget)
        return text if wanted == ["string"] and not isinstance(parsed, str) else parsed
    return unquoted(value, wanted, lambda text: _parsed(text, budget))


def decode_arguments(raw: Mapping[str, bytes], schema: JsonSchema) -> JsonObject:
    """Decode a call's arguments, in the schema's order and then sorted: a map has no order."""
    budget = _Budget()
    budget.spend(len(raw))
    types = types_by_name(raw, schema)
    return {name: _argument(raw[name], wanted, budget) for name, wanted in types.items()}
