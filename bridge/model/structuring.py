"""Strict conversion from a host's JSON to the attrs classes. Errors name a path, never a value.

The leniency is that of Lua and Emacs encoders: null is absent, and [] and {} are both empty.

The classes give most of a line's shape. TAGS and SHORTHANDS give the rest, both to the converter
here and to the published schema.
"""

import base64
import typing
from collections.abc import Callable, Iterable, Iterator
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn

from bridge.model import content
from bridge.model.cloud import CloudEnvironment
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import STRETCH
from bridge.model.requests import ModelChoice, ParamValue
from bridge.model.retelling import excerpt
from bridge.model.schema_repair import repair_schema

T = TypeVar("T")
_Hook = Callable[[Any, Any], Any]

_MAX_PROBLEMS = 5
_MAX_URL_PREFIX = 106
_JSON_TYPES = {
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    list: "a list",
    dict: "an object",
    NoneType: "null",
}
# For each member of a union: the field that tells it from the others, and that field's value.
TAGS: dict[type, tuple[str, str]] = {
    content.TextPart: ("type", "text"),
    content.ImagePart: ("type", "image"),
    content.ImageFile: ("type", "image"),
    content.DocumentPart: ("type", "document"),
    content.DocumentFile: ("type", "document"),
    content.FileContext: ("type", "file"),
    content.UserMessage: ("role", "user"),
    content.AssistantMessage: ("role", "assistant"),
    content.ToolMessage: ("role", "tool"),
}
# The class that a part has instead if it names a `path`.
_FROM_FILE: dict[type, type] = {
    content.ImagePart: content.ImageFile,
    content.DocumentPart: content.DocumentFile,
}
# The classes for which a host may give a string, and the field that the string stands for.
SHORTHANDS: dict[type, str] = {ModelChoice: "model", CloudEnvironment: "name"}


class _ProblemError(Exception):
    """A value has the wrong shape. The text never quotes the value, so it is safe to show."""


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that names the known name that is nearest to a wrong one."""
    import difflib

    options = sorted(known)
    if not options:
        return "There are none."
    name = name[:80].lower()
    # difflib is poor at swapped letters: it puts `modle` nearer to `mode` than to `model`.
    swapped = [option for option in options if sorted(option) == sorted(name)]
    close = difflib.get_close_matches(name, swapped or options, n=1, cutoff=0)
    return f"The nearest known one is {close[0]!r}."


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) in kinds:
        return value
    if value in ([], {}) and kinds[0] in (list, dict):
        return kinds[0]()
    raise _ProblemError(f"expected {_JSON_TYPES[kinds[0]]}, not {_JSON_TYPES[type(value)]}")


def _present(value: Any) -> dict[str, Any]:
    return {name: item for name, item in _expect(value, dict).items() if item is not None}


def _class_hook(cls: type) -> _Hook:
    build: _Hook = make_dict_structure_fn(cls, _converter)
    known, shorthand = attrs.fields_dict(cls).keys(), SHORTHANDS.get(cls)

    def hook(value: Any, _: Any) -> Any:
        given = {shorthand: value} if shorthand and isinstance(value, str) else _present(value)
        for name in given:
            if name not in known:
                raise _ProblemError(f"unknown field {name[:80]!r}. {nearest(name, known)}")
        return build(given, cls)

    return hook


def _choose(value: Any, choices: Iterable[str], what: str = "") -> str:
    if not isinstance(value, str) or value not in choices:
        raise _ProblemError(f"{what}must be one of {', '.join(choices)}")
    return value


def _is_tagged(kind: Any) -> bool:
    return isinstance(kind, UnionType) and all(member in TAGS for member in typing.get_args(kind))


def _tagged_hook(kind: Any) -> _Hook:
    members = typing.get_args(kind)
    tag = TAGS[members[0]][0]
    classes = {TAGS[cls][1]: cls for cls in members if cls not in _FROM_FILE.values()}

    def hook(value: Any, _: Any) -> Any:
        given = _present(value)
        cls = classes[_choose(given.pop(tag, None), classes, f"{tag} ")]
        built = _converter.structure(given, _FROM_FILE.get(cls, cls) if "path" in given else cls)
        return excerpt(built) if cls is content.FileContext and "text" in given else built

    return hook


def _each(items: Iterable[tuple[Any, Any]], kind: Any) -> list[Any]:
    """Structure (index or key, item) pairs. cattrs would gather every item's error, at any cost."""
    build, built, errors = _converter.get_structure_hook(kind), [], []
    for index, item in items:
        try:
            built.append(build(item, kind))
        except (_ProblemError, FailureError, cattrs.BaseValidationError) as error:
            error.add_note(cattrs.IterableValidationNote("", index, kind))
            errors.append(error)
            if len(errors) == _MAX_PROBLEMS:
                break
    if errors:
        raise cattrs.IterableValidationError("", errors, kind)
    return built


def _tuple_hook(kind: Any) -> _Hook:
    item_kind = typing.get_args(kind)[0]

    def hook(value: Any, _: Any) -> Any:
        if kind == content.Content and not isinstance(value, list) and value != {}:
            return (content.TextPart(_expect(value, str)),)
        return tuple(_each(enumerate(_expect(value, list)), item_kind))

    return hook


def _dict_hook(kind: Any) -> _Hook:
    key_kind, item_kind = typing.get_args(kind)
    if item_kind is Any:
        return lambda value, _: _expect(value, dict)

    def hook(value: Any, _: Any) -> Any:
        given = _present(value)
        keys = _each(((key, key) for key in given), key_kind)
        return dict(zip(keys, _each(given.items(), item_kind), strict=True))

    return hook


def _is_a(origin: object) -> Callable[[Any], bool]:
    return lambda kind: typing.get_origin(kind) is origin


def _is_optional(kind: Any) -> bool:
    is_union = typing.get_origin(kind) in (UnionType, typing.Union)
    return is_union and len(typing.get_args(kind)) == 2 and NoneType in typing.get_args(kind)


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise _ProblemError("not valid base64") from None


def _base64(value: Any, _: Any) -> bytes:
    # As hosts write it: wrapped, URL-safe, unpadded, or as a data URL.
    text, parts, rest = _expect(value, str), [], ""
    prefix = text.find(",", 0, _MAX_URL_PREFIX) + 1 if text.startswith("data:") else 0
    for start in range(prefix, len(text), STRETCH):
        rest += "".join(text[start : start + STRETCH].split()).replace("-", "+").replace("_", "/")
        # The last group waits, with one sign of its padding, so that nothing may follow that.
        letters = len(rest.rstrip("="))
        whole = max(letters - 1, 0) // 4 * 4
        if "=" in rest[:letters]:
            raise _ProblemError("not valid base64")
        parts.append(_from_base64(rest[:whole]))
        rest = rest[whole : letters + 1]
    data = b"".join([*parts, _from_base64(rest.rstrip("="))])
    if not data:
        raise _ProblemError("empty")
    return data


def _number(value: Any, _: Any) -> float:
    try:
        return float(_expect(value, float, int))
    except OverflowError:
        raise _ProblemError("the number is out of range") from None


def _integer(value: Any, _: Any) -> int:
    # JSON has one kind of number, so 5.0 is an integer, as it is in JSON Schema.
    return int(value if isinstance(value, float) and value.is_integer() else _expect(value, int))


def _make_converter() -> cattrs.Converter:
    # Later hooks win. Those of a class are compiled when it is first met.
    converter = cattrs.Converter()
    register = converter.register_structure_hook_func
    factory = converter.register_structure_hook_factory
    factory(attrs.has, _class_hook)
    factory(_is_tagged, _tagged_hook)
    factory(_is_a(tuple), _tuple_hook)
    factory(_is_a(dict), _dict_hook)
    register(
        _is_a(Literal),
        lambda value, kind: _choose(value, typing.get_args(kind)),
    )
    register(_is_optional, lambda value, kind: converter.structure(value, typing.get_args(kind)[0]))
    register(
        lambda kind: kind == ParamValue, lambda value, _: _expect(value, str, bool, int, float)
    )
    register(
        lambda kind: kind is content.JsonSchema,
        lambda value, _: repair_schema(_expect(value, dict)),
    )
    for scalar in (str, bool):
        converter.register_structure_hook(scalar, _expect)
    converter.register_structure_hook(int, _integer)
    converter.register_structure_hook(float, _number)
    converter.register_structure_hook(bytes, _base64)
    return converter


_converter = _make_converter()


def _problems(error: BaseException, path: str) -> Iterator[str]:
    if isinstance(error, cattrs.ClassValidationError):
        by_field, others = error.group_exceptions()
        for inner, field in by_field:
            yield from _problems(inner, f"{path}.{field.name}")
    elif isinstance(error, cattrs.IterableValidationError):
        by_index, others = error.group_exceptions()
        for inner, item in by_index:
            yield from _problems(inner, f"{path}[{repr(item.index)[:80]}]")
    else:
        others = []
        if not isinstance(error, KeyError | _ProblemError | FailureError):
            raise error
        said = "missing" if isinstance(error, KeyError) else str(error)
        yield f"{path.removeprefix('.')}: {said}" if path else said
    for inner in others:
        yield from _problems(inner, path)


def _drop_frames(error: BaseException) -> None:
    """Break the cycles between gathered errors and their frames, which hold the whole request."""
    error.__traceback__ = error.__context__ = None
    for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        _drop_frames(inner)


def structure(value: Any, cls: type[T]) -> T:
    """Build `cls` from decoded JSON. Raises FailureError with `invalid_request`."""
    try:
        return _converter.structure(value, cls)
    except (_ProblemError, cattrs.BaseValidationError) as error:
        problems = zip(range(_MAX_PROBLEMS), _problems(error, ""), strict=False)
        message = " ".join(f"{problem.rstrip('.')}." for _, problem in problems)
        _drop_frames(error)
    raise failed(Code.INVALID_REQUEST, message)
