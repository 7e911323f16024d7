"""Reads the parts of a message, where the three APIs agree."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from attrs import frozen

from bridge.core.images import image_type
from bridge.fronts.shared.fields import Field, FieldError
from bridge.model.content import PDF, Content, DocumentPart, ImagePart, Part, TextPart, pdf_problem
from bridge.model.retelling import text_file
from bridge.model.text import NotTextError, decode_with_encoding

PartReaders = Mapping[str, Callable[[Field], Part | Content]]

_DECLARED = re.compile(r"data:([\w./+-]{0,100})(?:;charset=([\w-]{1,40}))?", re.IGNORECASE)
NEVER_OPENED = "expected the data in base64. A URL, a path or a file id is never opened."
_KINDS = "only text, images and PDFs can be sent."


@frozen
class LeftOut(TextPart):
    """The note that replaces an attachment which cannot be sent.

    In an old message, a refusal would end the conversation for good.
    """

    # For the FieldError, if it stands where it must be refused.
    path: str
    problem: str


def left_out(field: Field, problem: str) -> LeftOut:
    return LeftOut(f"[An attachment was left out: {problem}]", field.path, problem)


def unsupported_part(part: Field) -> Part:
    return left_out(part, _KINDS)


def text_part(part: Field) -> Part:
    return TextPart(part["text"].read(str))


def refusal_part(part: Field) -> Part:
    return TextPart(part["refusal"].read(str))


def quoted(value: object) -> str:
    """Return JSON for a model to read. Unlike `dumps`, this lets other threads run."""
    return "".join(json.JSONEncoder(ensure_ascii=False).iterencode(value))


def image(source: Field, mime_type: str = "") -> Part:
    """Read an image from a data URL or from bare base64. Nothing is ever fetched or opened."""
    declared = re.match(r"data:(image/[\w.+-]{1,40})[;,]", source.read(str, ""))
    with suppress(FieldError):
        data = source.read(bytes)
        if kind := image_type(data) or (declared[1] if declared else mime_type):
            return ImagePart(kind, data)
    return left_out(source, "expected an image in base64. A URL or a path is never opened.")


def file(source: Field, name: str = "", mime_type: str = "") -> Part:
    """Read a PDF, an image or a text file, from a data URL or from bare base64."""
    text = source.read(str, "")
    try:
        data = b"" if source.given and not text.rpartition(",")[2] else source.read(bytes)
    except FieldError:
        return left_out(source, NEVER_OPENED)
    declared = _DECLARED.match(text)
    mime_type, charset = declared.groups("") if declared else (mime_type, "")
    if kind := image_type(data):
        return ImagePart(kind, data)
    is_named_pdf = mime_type.lower() == PDF or (not mime_type and name.lower().endswith(".pdf"))
    if is_named_pdf or data.startswith(b"%PDF-"):
        why = pdf_problem(data)
        return left_out(source, f"it {why}.") if why else DocumentPart(PDF, data, name or None)
    try:
        said = decode_with_encoding(data, "It", declared=charset)[0]
    except NotTextError as error:
        return left_out(source, f"{_KINDS} {error.cause}")
    return left_out(source, _KINDS) if "\0" in said else text_file(name, said)


def one_part(part: Field, readers: PartReaders) -> Content:
    said = readers[part["type"].one_of(readers)](part)
    return said if isinstance(said, tuple) else (said,)


def content(field: Field, readers: PartReaders) -> Content:
    if isinstance(field.value, str):
        return (TextPart(field.value),)
    if field.given and not isinstance(field.value, list):
        raise field.error("expected a string or a list.")
    return tuple(each for part in field.items() for each in one_part(part, readers))
