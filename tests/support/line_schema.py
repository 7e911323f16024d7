"""Checks a line against the published schema, made stricter: no undeclared field, and no null."""

from functools import cache

from jsonschema import Draft202012Validator

from bridge.fronts.stdio.schema import protocol_schema


@cache
def _validators():
    named = {
        name: schema | ({"additionalProperties": False} if "properties" in schema else {})
        for name, schema in protocol_schema(lenient=False)["$defs"].items()
    }
    lines = [schema for name, schema in named.items() if name.endswith("Line")]
    return {
        line["properties"]["type"]["const"]: Draft202012Validator(line | {"$defs": named})
        for line in lines
        if "properties" in line
    }


def _has_null(value):
    if isinstance(value, dict):
        ours = (item for name, item in value.items() if name not in ("arguments", "output"))
        return any(map(_has_null, ours))
    return value is None or (isinstance(value, list) and any(map(_has_null, value)))


def check_line(line):
    _validators()[line["type"]].validate(line)
    assert not _has_null(line), line
