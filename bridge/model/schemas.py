"""Checks JSON against a JSON Schema. Import and call it in a thread.

No `$ref` is fetched. Patterns run on Rust's engine, in linear time: Python's can backtrack for
hours, and holds every other thread up while it does.
"""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

import jsonschema
import pydantic_core
import referencing
import referencing.exceptions
import referencing.jsonschema
from attrs import frozen
from cachetools import LRUCache, cached
from jsonschema import validators

from bridge.model.content import JsonObject
from bridge.model.json_text import encode_json
from bridge.model.limits import KIB
from bridge.model.schema_formats import FORMATS, UNCHECKED

T = TypeVar("T")

# Twice what the service is reported to take of all tools.
MAX_SCHEMA_BYTES = 256 * KIB
_CHECK_SECONDS = 5
_REMEMBERED_SCHEMAS = 4096
_REMEMBERED_PATTERNS = 64
_SHOWN_CHARACTERS = 400
# An escape or a class in a pattern, in which a bracket or a bar has no special meaning.
_ATOM = r"\\.|\[(?:\\.|[^\]\\])*+\]?"
_LEADING_LOOKAHEAD = re.compile(rf"\^\(\?([=!])((?:{_ATOM}|[^()])*+)\)(?![*+?{{])")
_ESCAPE = r"\\[pPux]\{[\w=:^ -]*+\}|\\[pP]\w|\\u\w{4}|\\x\w\w|\\."
_IN_CLASS = r"(?:\\.|[^\[\]\\])*+"
# Such as [[:alpha:]] or [^]], from pydantic. To JavaScript, its last bracket would be an error.
_RUST_CLASS = rf"\[\^?+(?:\]|{_IN_CLASS}(?=\[)(?:{_IN_CLASS}\[{_IN_CLASS}\])++){_IN_CLASS}\]"
_PIECE = rf"(?s)(?P<rust>{_RUST_CLASS})|{_ESCAPE}|{_ATOM}|\{{\d++(?:, ?\d*+)?\}}|[{{}}.]"
# Zod's pattern for a duration, and one that matches the same with its lookaheads at the start.
_REWRITTEN = {
    r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?"
    r"(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$": r"^(?!P$|.*T$)"
    r"P(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"
}
_SPACES = r"\t-\r\p{Z}\uFEFF"
# JSON Schema takes its patterns from JavaScript. In Rust, these mean something else.
_ANYWHERE = {
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[0-9A-Za-z_]",
    r"\W": "[^0-9A-Za-z_]",
    r"\s": f"[{_SPACES}]",
    r"\S": f"[^{_SPACES}]",
    r"\<": "<",
    r"\>": ">",
}
_WITHIN_CLASS = _ANYWHERE | {r"\b": r"\x08"} | {sign: f"\\{sign}" for sign in "[&~-"}
_OUTSIDE_CLASS = _ANYWHERE | {
    ".": r"[^\n\r\u2028\u2029]",
    r"\b": r"(?-u:\b)",
    r"\B": r"(?-u:\B)",
    "{": r"\{",
    "}": r"\}",
    "[^]": r"[\s\S]",
    "[]": r"[^\s\S]",
}
_NOTHING_REMOTE: referencing.Registry[Any] = referencing.Registry()


class UncheckableError(Exception):
    """The schema is invalid, or asks for a check that cannot be made. The text says why."""


@frozen
class Misfit:
    """One way in which a value breaks a schema."""

    # For the model. It quotes the value, so it may not go into an error.
    detail: str
    # The place of the keyword in the schema, such as #/properties/age/type.
    rule: str


def _multiple_of(
    validator: Any, step: float, value: object, _: Any
) -> Iterator[jsonschema.ValidationError]:
    """Check `multipleOf` in decimal. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"it is not a multiple of {step}")


def _canonical(value: Any) -> Any:
    """Return a hashable form that is equal for equal JSON, in which 1 is 1.0 and is not true."""
    if isinstance(value, dict):
        return frozenset((key, _canonical(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_canonical, value))
    return (bool, value) if isinstance(value, bool) else value


def _unique_items(
    _: Any, is_asked: bool, value: object, __: Any
) -> Iterator[jsonschema.ValidationError]:
    """Check `uniqueItems` in linear time. jsonschema compares each object with every other."""
    if is_asked and isinstance(value, list) and len(set(map(_canonical, value))) < len(value):
        yield jsonschema.ValidationError("it holds the same item twice")


def _has_branches(pattern: str) -> bool:
    """Whether the pattern has a `|` outside all groups."""
    depth = 0
    for piece in re.findall(rf"{_ATOM}|[()|]", pattern):
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and not depth:
            return True
    return False


def _class_member(member: re.Match[str]) -> str:
    """Translate a character or a range. Next to a set such as `\\w`, a dash is only a dash."""
    ends = [end for end in member.groups() if end]
    dash = r"\-" if any(re.match(r"(?i)\\[dwsp]", end) for end in ends) else "-"
    return dash.join(_WITHIN_CLASS.get(end, end) for end in ends)


def _in_rust(pattern: str) -> str:
    """Return a pattern that matches in Rust what this one matches in JavaScript."""
    has_dot_all = re.search(r"(?<!\\)\(\?[a-zU]{0,5}s[a-zU-]{0,6}[:)]", pattern)
    outside = _OUTSIDE_CLASS | ({".": "."} if has_dot_all else {})

    def translated(piece: re.Match[str]) -> str:
        text = piece[0]
        if piece["rust"]:
            return re.sub(r"\\.", lambda escape: _ANYWHERE.get(escape[0], escape[0]), text)
        if text in outside or not (whole := re.fullmatch(r"(?s)(\[\^?)(.*)\]", text)):
            return outside.get(text, text)
        members = re.sub(rf"(?s)({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", _class_member, whole[2])
        return f"{whole[1]}{members}]"

    return re.sub(_PIECE, translated, pattern)


@lru_cache(_REMEMBERED_PATTERNS)
def _matcher(pattern: str) -> Callable[[str], bool]:
    pattern = _REWRITTEN.get(pattern, pattern)
    # A lookahead at the start, as in Zod's pattern for an email, is a second match of its own.
    if (ahead := _LEADING_LOOKAHEAD.match(pattern)) and not _has_branches(pattern):
        first, rest = _matcher(f"^(?:{ahead[2]})"), _matcher(f"^{pattern[ahead.end() :]}")
        return lambda text: first(text) == (ahead[1] == "=") and rest(text)
    with suppress(pydantic_core.SchemaError):
        schema = pydantic_core.core_schema.str_schema(pattern=_in_rust(pattern))
        return pydantic_core.SchemaValidator(schema).isinstance_python
    raise UncheckableError("a pattern is invalid, or has a lookaround or a backreference")


def _pattern(_: Any, pattern: str, value: object, __: Any) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str) and not _matcher(pattern)(value):
        yield jsonschema.ValidationError(f"it does not match {pattern!r}")


def _pattern_properties(
    validator: Any, rules: JsonObject, value: Any, _: Any
) -> Iterator[jsonschema.ValidationError]:
    for pattern, rule in rules.items() if isinstance(value, dict) else ():
        for name in filter(_matcher(pattern), value):
            yield from validator.descend(value[name], rule, path=name, schema_path=pattern)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    """Keep `patternProperties` from jsonschema, which would match them with Python's engine."""
    for pattern in schema.get("patternProperties", ()) if isinstance(value, dict) else ():
        matches = _matcher(pattern)
        value = {name: item for name, item in value.items() if not matches(name)}
    check = jsonschema.Draft202012Validator.VALIDATORS["additionalProperties"]
    return check(validator, rule, value, {"properties": schema.get("properties", {})})


class _Plain(dict[str, Any]):
    """An object of a schema as it is checked, which knows how it was written."""

    written: JsonObject


def _as_written(keyword: str, validator: Any, _: Any, value: Any, schema: _Plain) -> Any:
    """Check `const` or `enum`. They hold data, in which no key has a special meaning."""
    check = jsonschema.Draft202012Validator.VALIDATORS[keyword]
    return check(validator, schema.written[keyword], value, schema)


def _plain(value: Any) -> Any:
    """Return a schema without `$schema`, at which jsonschema would go back to its own keywords."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = (key for key, item in value.items() if key != "$schema" or not isinstance(item, str))
    plain = _Plain({key: _plain(value[key]) for key in kept})
    plain.written = value
    # OpenAPI's spelling, which some schema libraries write for these APIs.
    if plain.get("nullable") is True and isinstance(plain.get("type"), str):
        plain["type"] = [plain["type"], "null"]
    return plain


def _draft(schema: JsonObject, default: Any = jsonschema.Draft202012Validator) -> Any:
    """Return the validator of the draft that `$schema` names. Raises UncheckableError."""
    named = schema.get("$schema")
    address = str(named).rpartition("://")[2].removesuffix("#")
    if not isinstance(named, str) or address == "json-schema.org/schema":
        return default
    # Either scheme is often written for the other.
    for scheme in ("http", "https"):
        named = {"$schema": f"{scheme}://{address}"}
        if draft := validators.validator_for(named, default=None):  # type: ignore[arg-type]  # stubs
            return draft
    raise UncheckableError("a $schema names no known draft of JSON Schema")


def _vet_part(schema: JsonObject, own: Any, draft: Any, *, formats: bool) -> None:
    """Vet a subschema that is written in the draft `own`, and will be checked by `draft`."""
    # Clients wrap a library's older schema in one of their own. The latest draft misses nothing
    # of that but the keywords that it has dropped.
    dropped = schema.keys() & own.VALIDATORS.keys() - draft.VALIDATORS.keys()
    if own is not draft and (dropped or draft is not jsonschema.Draft202012Validator):
        raise UncheckableError("a subschema's $schema names another draft than the root has")
    if formats and schema.get("format") in UNCHECKED:
        raise UncheckableError(f"the format {schema['format']} is not supported")
    for pattern in schema.get("patternProperties", ()):
        _matcher(pattern)
    if "pattern" in schema:
        _matcher(schema["pattern"])


# Every request of a tool loop brings the same schemas again.
@cached(LRUCache(_REMEMBERED_SCHEMAS), key=lambda key, _: key, lock=threading.Lock())
def _vet(key: tuple[bytes, bool], schema: JsonObject) -> None:
    """Vet the schema, and all that it refers to. `key` is its digest, and whether formats count."""
    draft = _draft(schema)
    draft.check_schema(schema, format_checker=None)
    dialect = referencing.jsonschema.specification_with(draft.ID_OF(draft.META_SCHEMA))
    root = dialect.create_resource(schema)
    pending, seen = [(root, _NOTHING_REMOTE.resolver_with_root(root), draft)], set()
    while pending:
        resource, resolver, own = pending.pop()
        if isinstance(part := resource.contents, dict) and (id(part), own) not in seen:
            seen.add((id(part), own))
            own = _draft(part, own)
            _vet_part(part, own, draft, formats=key[1])
            pending += [(sub, resolver.in_subresource(sub), own) for sub in resource.subresources()]
            if "$ref" in part:
                target = resolver.lookup(part["$ref"])
                pending.append((dialect.create_resource(target.contents), target.resolver, own))


def _blaming_schema(work: Callable[[], T]) -> T:
    """Return the result of `work`, or raise an UncheckableError that says what is wrong."""
    try:
        return work()
    except jsonschema.SchemaError as error:
        why = f"it is not a valid JSON Schema at {error.json_path[:100]}"
    except referencing.exceptions.Unresolvable:
        why = "a $ref leads nowhere in the schema, and none is ever fetched"
    except RecursionError:
        why = "it refers to itself without end, or is nested too deeply"
    except UncheckableError as error:
        why = str(error)
    except (ValueError, TypeError, AttributeError, ArithmeticError):
        # A $ref can lead to any value, which the metaschema has not checked as a schema.
        why = "it is not a valid JSON Schema"
    raise UncheckableError(why)


def vet(schema: JsonObject, room: int = MAX_SCHEMA_BYTES, *, formats: bool = True) -> int:
    """Return the schema's size, which must fit in `room`. Raises UncheckableError."""
    text = encode_json(schema)
    if len(text) > room:
        raise UncheckableError(f"the schemas are over {MAX_SCHEMA_BYTES // KIB} KiB in all")
    # For the second, jsonschema matches the first with Python's engine, wherever a $ref leads.
    if '"patternProperties":' in text and '"unevaluatedProperties":' in text:
        raise UncheckableError("it has both patternProperties and unevaluatedProperties")
    _blaming_schema(partial(_vet, (hashlib.sha256(text.encode()).digest(), formats), schema))
    return len(text)


def _misfit(error: jsonschema.ValidationError) -> Misfit:
    error = jsonschema.exceptions.best_match([error])
    # The message begins with the value, which may be long, and ends with the reason.
    detail = f"{error.json_path[:_SHOWN_CHARACTERS]}: {error.message[-_SHOWN_CHARACTERS:]}"
    rule = "/".join(["#", *map(str, error.absolute_schema_path)])
    return Misfit(detail, rule[:_SHOWN_CHARACTERS])


def misfits(
    schema: JsonObject, instance: object, limit: int, *, formats: bool = True
) -> list[Misfit]:
    """Return the first ways in which a value breaks a vetted schema. Raises UncheckableError."""
    deadline = time.thread_time() + _CHECK_SECONDS

    def bounded(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
            if time.thread_time() > deadline:
                raise UncheckableError(f"one check takes more than {_CHECK_SECONDS} s")
            return keyword(validator, rule, value, schema)

        return check

    draft = _draft(schema)
    ours = {"pattern": _pattern, "multipleOf": _multiple_of, "uniqueItems": _unique_items}
    by_name = {
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    }
    data = {key: partial(_as_written, key) for key in ("const", "enum") if key in draft.VALIDATORS}
    keywords = draft.VALIDATORS | ours | by_name | data
    keywords = {name: bounded(keyword) for name, keyword in keywords.items()}
    checker = validators.extend(draft, keywords)  # type: ignore[no-untyped-call]  # in its stubs
    validator = checker(
        _plain(schema), registry=_NOTHING_REMOTE, format_checker=FORMATS if formats else None
    )
    return _blaming_schema(
        lambda: [_misfit(error) for error in islice(validator.iter_errors(instance), limit)]
    )
