"""Finds the one JSON value in a model's final text, in linear time.

The value is the whole text, the body of a code fence, or an object or array in prose. Where the
text holds several, none is chosen, even if only one would validate: that one may be an example.
"""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from bridge.model.failure import FailureError
from bridge.model.json_text import decode_json
from bridge.model.limits import MAX_NESTING

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_SCALAR = rf"{_STRING}|-?\d[\d.eE+-]*+|true|false|null"
_OUTSIDE = re.compile(rf"(?s)```(?i:json)?+\s++(?P<scalar>{_SCALAR})\s*+```|[{{}}\[]")
_INSIDE = re.compile(r'(?s)"(?:[^"\\]++|\\.)*+"?|[{}\[\]]')
# How something begins that was meant as JSON, unlike {name} or [a link].
_MEANT = re.compile(r"""\{\s*+(["'}/]|\w++\s*+:)|\[\s*+([\[\]{"'\d-]|true|false|null)""")
# Within a sentence, these are a footnote, a tick box or a piece of code.
_PUNCTUATION = re.compile(r"\[\s*+\d*+\s*+\]|\{\}")
_SET_OFF = re.compile(r"(?:[:\n]|```|```json)[ \t`]*\Z")
_LOOK_BACK = 40
_SEVERAL = "it holds more than one JSON value, or parts of one"


class UnreadableError(Exception):
    """The text does not hold exactly one JSON value. The message says why, and quotes nothing."""


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise UnreadableError("an object has the same key twice")
    return members


def _number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise UnreadableError("it holds NaN, Infinity or a number that is out of range")
    # A fraction may lose its last digits, but no number may turn into another whole number.
    if number.is_integer() and Decimal(text) != Decimal(repr(number)):
        raise UnreadableError("a number would be rounded. Write an integer as plain digits")
    return number


_decode = json.JSONDecoder(
    object_pairs_hook=_members, parse_float=_number, parse_constant=_number
).decode
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for token in _INSIDE.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if not depth:
            return token.end()
    return len(text)


def _candidates(text: str) -> Iterator[str]:
    """Yield each outermost piece that was meant as JSON, whether it is valid or not."""
    end = 0
    while found := _OUTSIDE.search(text, end):
        start, end = found.span()
        if found["scalar"]:
            yield found["scalar"]
            continue
        if found[0] == "}":
            raise UnreadableError(_SEVERAL)
        piece = text[start : (end := _end_of_brackets(text, start))]
        if _PUNCTUATION.fullmatch(piece):
            if _SET_OFF.search(text, max(start - _LOOK_BACK, 0), start):
                yield piece
        # Other brackets can hide a value, which must not be passed over.
        elif _MEANT.match(piece) or "{" in piece[1:]:
            yield piece


def _only_value(text: str, wants_object: bool) -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError:
        pieces = set(_candidates(text))
    if wants_object:
        pieces = {piece for piece in pieces if "{" in piece} or pieces
    if len(pieces) != 1:
        raise UnreadableError(_SEVERAL if pieces else "it holds no JSON")
    return _decode(pieces.pop())


def read_answer(text: str, *, wants_object: bool) -> tuple[Any, str]:
    """Return the text's value, and that value as compact JSON. Raises UnreadableError.

    With `wants_object`, a list in the prose is no rival to an object.
    """
    try:
        compact = _encode(_only_value(text, wants_object))
        return decode_json(compact.encode()), compact
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        why = f"its JSON is not valid: {error.msg.removesuffix(' at')} at {place}"
    except UnicodeError:
        why = "a string holds half of a surrogate pair"
    except (ValueError, ArithmeticError):
        why = "a number has too many digits"
    except (RecursionError, FailureError):
        why = f"it is nested more than {MAX_NESTING} levels deep"
    raise UnreadableError(why)
