"""What the fake model makes of a tool's JSON Schema."""

from typing import Any

COMBINATORS = ("anyOf", "oneOf", "allOf")
_MAX_DEPTH = 6
_MAX_ITEMS = 3
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_PLAIN_DATA = ("const", "default", "enum", "examples")
_FORMATS = {
    "date": "2030-01-02",
    "date-time": "2030-01-02T03:04:05Z",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def made_up_arguments(schema: Any) -> dict[str, Any]:
    """The required arguments, or all of them where none is required."""
    arguments = _example(schema, schema, 0)
    return arguments if isinstance(arguments, dict) else {}


def _get(schema: dict[str, Any], key: str, kind: Any, default: Any) -> Any:
    """Schemas come from clients, so any keyword may hold anything."""
    value = schema.get(key)
    return value if isinstance(value, kind) else default


def _example(schema: Any, root: Any, depth: int) -> Any:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return None
    if reference := _get(schema, "$ref", str, ""):
        target = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return _example(target, root, depth + 1)
    for key in ("const", "default"):
        if schema.get(key) is not None:
            return schema[key]
    for key in ("examples", "enum"):
        if choices := _get(schema, key, list, []):
            return choices[0]
    for key in COMBINATORS:
        if (choices := _get(schema, key, list, [])) and "properties" not in schema:
            return _example(choices[0], root, depth + 1)
    return _example_by_type(schema, root, depth)


def _example_by_type(schema: dict[str, Any], root: Any, depth: int) -> Any:
    kind = schema.get("type", "object" if "properties" in schema else "string")
    if isinstance(kind, list):
        kind = next((each for each in kind if each != "null"), "null")
    match kind:
        case "object":
            properties = _get(schema, "properties", dict, {})
            names = _get(schema, "required", list, []) or (properties if depth < 2 else [])
            return {str(n): _example(properties.get(str(n), {}), root, depth + 1) for n in names}
        case "array":
            count = min(_get(schema, "minItems", int, 1), _get(schema, "maxItems", int, _MAX_ITEMS))
            return [_example(schema.get("items", {}), root, depth + 1)] * min(count, _MAX_ITEMS)
        case "integer" | "number":
            above = _get(schema, "exclusiveMinimum", int | float, 0) + 1
            low = _get(schema, "minimum", int | float, above)
            return min(low, _get(schema, "maximum", int | float, low))
        case "boolean":
            return True
        case "null":
            return None
        case _:
            text = _FORMATS.get(_get(schema, "format", str, ""), "example")
            padded = text.ljust(min(_get(schema, "minLength", int, 0), 1000), "x")
            return padded[: _get(schema, "maxLength", int, None)]


def has_combinator(schema: Any) -> bool:
    """A property that is merely named oneOf, or example data that holds one, does not count."""
    if isinstance(schema, list):
        return any(map(has_combinator, schema))
    if not isinstance(schema, dict):
        return False
    return any(
        key in COMBINATORS
        or has_combinator(
            list(value.values()) if key in _MAPS_OF_SCHEMAS and isinstance(value, dict) else value
        )
        for key, value in schema.items()
        if key not in _PLAIN_DATA
    )
