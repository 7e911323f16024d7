"""Reads the parts of a message, and a call's arguments, where the three APIs agree."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from bridge.fronts.shared.fields import Field, FieldError
from bridge.model.content import Content, ImagePart, JsonObject, Part, TextPart
from bridge.model.failure import FailureError
from bridge.model.frozen import frozen
from bridge.model.json_text import decode_json
from bridge.runtime.images import image_type

PartReaders = Mapping[str, Callable[[Field], Part]]


@frozen
class LeftOut(TextPart):
    """An attachment that cannot be sent. In an old message it must not end the conversation."""

    error: FieldError


def left_out(error: FieldError) -> LeftOut:
    return LeftOut("[An attachment was left out: the service cannot take it.]", error)


def unsupported_part(part: Field) -> Part:
    return left_out(part.error("only text and images can be sent."))


def text_part(part: Field) -> Part:
    return TextPart(part["text"].read(str))


def refusal_part(part: Field) -> Part:
    return TextPart(part["refusal"].read(str))


def image(source: Field, mime_type: str = "") -> Part:
    """From a data URL or from bare base64. Nothing is ever fetched or opened."""
    declared = re.match(r"data:(image/[\w.+-]{1,40})[;,]", source.read(str, ""))
    with suppress(FieldError):
        data = source.read(bytes)
        if kind := image_type(data) or (declared[1] if declared else mime_type):
            return ImagePart(kind, data)
    return left_out(source.error("expected an image in base64. A URL or a path is never opened."))


def content(field: Field, readers: PartReaders) -> Content:
    if isinstance(field.value, str):
        return (TextPart(field.value),)
    if field.given and not isinstance(field.value, list):
        raise field.error("expected a string or a list.")
    return tuple(readers[part["type"].one_of(readers)](part) for part in field.items())


def arguments(field: Field) -> JsonObject:
    """Another provider's model may have written anything, and the history must still go."""
    if isinstance(field.value, dict):
        return field.value
    text = field.read(str, "")
    with suppress(FailureError):
        if isinstance(value := decode_json(text or "{}"), dict):
            return value
    return {"input": text}
