"""Undoes what Lua and Emacs encoders do to the empty containers of a JSON Schema."""

from typing import Any

_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMAS = (
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
)
_LISTS = ("required", "enum", "examples")
# In any other keyword, null stands for a value that was left out.
_MAY_BE_NULL = ("default", "const")


def repair_schema(schema: Any) -> Any:
    if schema is None or schema == []:
        return {}
    if not isinstance(schema, dict):
        return schema
    return {
        keyword: _repair_keyword(keyword, value)
        for keyword, value in schema.items()
        if value is not None or keyword in _MAY_BE_NULL
    }


def _repair_keyword(keyword: str, value: Any) -> Any:
    if keyword in _SCHEMAS:
        return repair_schema(value)
    if keyword in _SCHEMA_MAPS and (isinstance(value, dict) or value == []):
        return {name: repair_schema(schema) for name, schema in dict(value).items()}
    if keyword in _SCHEMA_LISTS and (isinstance(value, list) or value == {}):
        return [repair_schema(schema) for schema in value]
    return [] if keyword in _LISTS and value == {} else value
