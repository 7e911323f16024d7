"""Turns JSON into attrs classes, strictly, with errors that say where and what to write."""

import base64
import difflib
import functools
import json
import re
import types
import typing
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import attrs


class ScenarioError(Exception):
    """A scenario cannot be found or read. The message is meant for its author."""


class Tagged:
    """A family of classes, told apart in JSON by the key "do"."""

    members: ClassVar[dict[str, type]]

    def __init_subclass__(cls) -> None:
        if Tagged in cls.__bases__:
            cls.members = {}
        elif not cls.__name__.startswith("_"):
            cls.members[re.sub(r"(?<=.)([A-Z])", r"_\1", cls.__name__).lower()] = cls


def bounded(default: Any, low: int, high: int) -> Any:
    """A numeric field with a range. Without one, a number may be anything from zero up."""
    return attrs.field(default=default, metadata={"minimum": low, "maximum": high})


@functools.cache
def field_types(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in attrs.fields(cls)}


def alternatives(kind: Any) -> list[Any]:
    """The types that a field may have, leaving out None, which stands for absent."""
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        return [each for each in typing.get_args(kind) if each is not types.NoneType]
    return [kind]


def is_family(kind: Any) -> bool:
    return isinstance(kind, type) and Tagged in kind.__bases__


def suggestion(wrong: str, known: Iterable[str]) -> str:
    names = {name.lower(): name for name in sorted(known)}
    if nearest := difflib.get_close_matches(wrong.lower(), names, n=1, cutoff=0.5):
        return f'did you mean "{names[nearest[0]]}"?'
    return f"known are: {', '.join(names.values())}" if names else "none is taken here"


def read(kind: Any, value: Any, path: str) -> Any:
    if kind is Any:
        return value
    options = alternatives(kind)
    for option in options:
        if isinstance(value, _shape(option)[0]) and isinstance(value, bool) == (option is bool):
            return _read_one(option, value, path)
    wanted = " or ".join(_shape(option)[1] for option in options)
    raise ScenarioError(f"{path}: expected {wanted}, not {json.dumps(value, default=repr)[:60]}")


def _shape(kind: Any) -> tuple[tuple[type, ...], str]:
    origin = typing.get_origin(kind)
    if origin is tuple:
        return (list, tuple), "a list"
    if origin is Literal:
        return (str,), "one of " + ", ".join(typing.get_args(kind))
    if is_family(kind):
        return (dict, str), "a step"
    scalars: dict[Any, tuple[tuple[type, ...], str]] = {
        str: ((str,), "a string"),
        bytes: ((str,), "a base64 string"),
        int: ((int,), "a whole number"),
        float: ((int, float), "a number"),
        bool: ((bool,), "true or false"),
    }
    return scalars.get(kind, ((dict,), "an object"))


def _read_one(kind: Any, value: Any, path: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        return tuple(read(arguments[0], item, f"{path}[{at}]") for at, item in enumerate(value))
    if origin is dict:
        return {key: read(arguments[1], item, f"{path}.{key}") for key, item in value.items()}
    if origin is Literal and value not in arguments:
        raise ScenarioError(f'{path}: unknown value "{value}"; {suggestion(value, arguments)}')
    if is_family(kind):
        return _read_member(kind, value, path)
    if attrs.has(kind):
        return _read_object(kind, value, path)
    if kind is bytes:
        return _read_base64(value, path)
    if kind in (int, float) and not 0 <= value < 2**63:
        raise ScenarioError(f"{path}: expected a finite number, zero or more, not {value}")
    if kind is str and re.search("[\ud800-\udfff]", value):
        raise ScenarioError(f"{path}: holds half of a surrogate pair, which UTF-8 cannot carry")
    return value


def _read_base64(value: str, path: str) -> bytes:
    text = "".join(value.split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise ScenarioError(f"{path}: is not base64") from None


def _read_member(family: type[Tagged], value: str | dict[str, Any], path: str) -> Any:
    fields = {"do": value} if isinstance(value, str) else dict(value)
    name = fields.pop("do", None)
    if not isinstance(name, str):
        raise ScenarioError(f'{path}: a step needs "do", as in {{"do": "text", "text": "Hi"}}')
    if name not in family.members:
        raise ScenarioError(f'{path}: unknown step "{name}"; {suggestion(name, family.members)}')
    return _read_object(family.members[name], fields, path)


def _read_object(cls: type, value: dict[str, Any], path: str) -> Any:
    kinds = field_types(cls)
    for key in value:
        if key not in kinds:
            raise ScenarioError(f'{path}: unknown key "{key}"; {suggestion(str(key), kinds)}')
    arguments = {}
    for field in attrs.fields(cls):
        name, limits = field.name, field.metadata
        if value.get(name) is None:
            if field.default is attrs.NOTHING:
                raise ScenarioError(f'{path}: "{name}" is missing')
            continue
        arguments[name] = found = read(kinds[name], value[name], f"{path}.{name}")
        if limits and isinstance(found, int | float):
            low, high = limits["minimum"], limits["maximum"]
            if not low <= found <= high:
                raise ScenarioError(f"{path}.{name}: must be from {low} to {high}, not {found}")
    try:
        return cls(**arguments)
    except ValueError as error:
        raise ScenarioError(f"{path}: {error}") from None
