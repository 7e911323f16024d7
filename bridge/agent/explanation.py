"""Digs the service's own words out of an error, and makes them safe to show."""

import re
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError

from bridge.connect.errors import Detail, ServiceError
from bridge.model.frozen import frozen
from bridge.model.json_text import whole_unicode
from bridge.pb import errors_pb2

_MODEL_BLOCKED = 58
_MAX_SCANNED = 20_000
_MAX_SHOWN = 600
# A shorter secret would match ordinary words.
_MIN_SECRET = 8
_CREDENTIAL = re.compile(r"\beyJ[\w-]+\.[\w.-]+|\b(?:crsr|key)_[\w-]{12,}|(?<=[Bb]earer )\S{8,}")
_QUOTE_WORDS = 5


@frozen
class Explanation:
    text: str
    # The name of the service's error enum, in lower-case words.
    kind: str


def _member(value: Any, *path: str) -> str:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def _read(detail: Detail) -> tuple[str, str, str]:
    try:
        decoded = errors_pb2.ErrorDetails.FromString(detail.value)
    except DecodeError:
        decoded = errors_pb2.ErrorDetails()
    return (
        decoded.details.title or _member(detail.debug, "details", "title"),
        decoded.details.detail or _member(detail.debug, "details", "detail"),
        "model blocked" if decoded.error == _MODEL_BLOCKED else _member(detail.debug, "error"),
    )


def explain(error: ServiceError) -> Explanation:
    sentences = [] if error.message.strip().lower() == "error" else [error.message]
    kinds = []
    for detail in error.details:
        if detail.type.endswith("aiserver.v1.ErrorDetails"):
            *said, kind = _read(detail)
            sentences += said
            kinds.append(kind.lower().replace("_", " "))
    text = ": ".join(dict.fromkeys(filter(None, (sentence.strip() for sentence in sentences))))
    return Explanation(whole_unicode(text[:_MAX_SCANNED]), " ".join(kinds)[:_MAX_SHOWN])


def _without_quotes(text: str, secret: str) -> str:
    """An error may quote only a piece of a prompt, so any run of its words goes too."""
    words, source = text.split(), " ".join(secret.split())
    quoted: set[int] = set()
    for start in range(len(words) - _QUOTE_WORDS + 1):
        if " ".join(words[start : start + _QUOTE_WORDS]).strip("\"'`.,:…") in source:
            quoted.update(range(start, start + _QUOTE_WORDS))
    kept = (
        "[redacted]" if index in quoted else word
        for index, word in enumerate(words)
        if index not in quoted or index - 1 not in quoted
    )
    return " ".join(kept)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Drop credentials and the given texts, and keep the rest to one short printable line."""
    hidden = [secret for secret in secrets if len(secret) >= _MIN_SECRET]
    for secret in hidden:
        text = text.replace(secret, "[redacted]")
    text = _CREDENTIAL.sub("[redacted]", text)[:_MAX_SHOWN]
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    for secret in hidden:
        text = _without_quotes(text, secret)
    return text
