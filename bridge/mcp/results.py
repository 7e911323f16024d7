"""Turns what a server returns into what the model can take: text, and four kinds of image.

Anything else is named in its place, so that the model never takes a part for the whole.
"""

import base64
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from mcp import types

from bridge.model import schemas
from bridge.model.content import (
    IMAGE_TYPES,
    PDF,
    Content,
    DocumentPart,
    ImagePart,
    JsonObject,
    TextPart,
    pdf_problem,
    text_of,
)
from bridge.model.failure import FailureError
from bridge.model.json_text import whole_unicode
from bridge.model.limits import KIB, MIB
from bridge.model.outcomes import Binary, ToolError, ToolOutcome
from bridge.model.text import decode_text

_MAX_TEXT_CHARACTERS = 512 * KIB
_MAX_BINARY_BYTES = 8 * MIB
_TEXT_TYPE = re.compile(r"text/.*|.*[/+](json|xml|yaml|toml|javascript)")

_Part = TextPart | ImagePart | DocumentPart


def bounded(parts: Sequence[_Part]) -> Content:
    """Return the parts within the limits of a result, with a note for whatever is cut."""
    kept: list[_Part] = []
    characters, size = _MAX_TEXT_CHARACTERS, _MAX_BINARY_BYTES
    for index, part in enumerate(parts):
        if not isinstance(part, TextPart):
            fits = len(part.data) <= size
            size -= len(part.data) if fits else 0
            what = "An image" if isinstance(part, ImagePart) else "A PDF"
            said = f"[{what} of {len(part.data):,} bytes was cut: the result is too large.]"
            kept.append(part if fits else TextPart(said))
            continue
        kept.append(TextPart(whole_unicode(part.text[:characters])))
        if (characters := characters - len(part.text)) < 0:
            later = len(parts) - index - 1
            rest = f"{-characters:,} characters" + (f", and {later} more parts" if later else "")
            return (*kept, TextPart(f"[The rest was cut: {rest}.]"))
    return tuple(kept)


def _from_base64(encoded: str) -> bytes | None:
    # Without `validate`, a data URL's prefix would be decoded into the data.
    text = "".join(re.sub(r"^data:[^,]{0,100},", "", encoded).split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        return None


def _binary_part(mime_type: str | None, encoded: str) -> _Part:
    kind = (mime_type or "an unknown type").partition(";")[0].strip().lower()
    kind = "image/jpeg" if kind == "image/jpg" else kind
    if (data := _from_base64(encoded)) is None:
        return TextPart(f"[Data of {kind} that is not valid base64.]")
    if kind in IMAGE_TYPES and data:
        return ImagePart(kind, data)
    if kind == PDF:
        flaw = pdf_problem(data)
        return TextPart(f"[Data of {kind} that {flaw}.]") if flaw else DocumentPart(PDF, data)
    if _TEXT_TYPE.fullmatch(kind):
        with suppress(FailureError):
            return TextPart(decode_text(data, kind))
    return TextPart(f"[{len(data):,} bytes of {kind}, which cannot be shown.]")


def _about(resource: Any, *names: str) -> str:
    fields = resource.model_dump(include=set(names), by_alias=True, exclude_none=True, mode="json")
    return json.dumps(fields, ensure_ascii=False)


def _resource_parts(resource: Any) -> list[_Part]:
    heading = TextPart(f"[Resource: {_about(resource, 'uri', 'mime_type')}]")
    if isinstance(resource, types.TextResourceContents):
        return [heading, TextPart(resource.text)]
    return [heading, _binary_part(resource.mime_type, resource.blob)]


def _block_parts(block: types.ContentBlock) -> list[_Part]:
    if isinstance(block, types.TextContent):
        return [TextPart(block.text)]
    if isinstance(block, types.EmbeddedResource):
        return _resource_parts(block.resource)
    if isinstance(block, types.ResourceLink):
        about = _about(block, "uri", "name", "title", "description", "mime_type", "size")
        return [TextPart(f"[Link to a resource: {about}]")]
    return [_binary_part(block.mime_type, block.data)]


def _is_among(data: Any, texts: Iterable[str]) -> bool:
    """Whether a text repeats the data, as the spec asks. Python's SDK wraps a plain value."""
    forms = (
        [data, data["result"]] if isinstance(data, dict) and list(data) == ["result"] else [data]
    )
    for text in texts:
        with suppress(ValueError, RecursionError):
            if text in forms or json.loads(text) in forms:
                return True
    return False


def has_data(result: types.CallToolResult) -> bool:
    """Whether a result has structured content, even if that is `null`."""
    return "structured_content" in result.model_fields_set


def call_parts(result: types.CallToolResult) -> list[_Part]:
    parts = [part for block in result.content for part in _block_parts(block)]
    data = result.structured_content
    texts = (block.text for block in result.content if isinstance(block, types.TextContent))
    # Many servers write null where they mean to leave it out.
    if (data is not None or (has_data(result) and not parts)) and not _is_among(data, texts):
        parts.append(TextPart(json.dumps(data, ensure_ascii=False, separators=(",", ":"))))
    return parts


def read_outcome(contents: Sequence[Any]) -> ToolOutcome:
    """Return a resource as one text or one blob, which is all that the service takes."""
    match contents:
        case [types.TextResourceContents(text=text)]:
            return ToolOutcome(text_of(bounded([TextPart(text)])))
        case [types.BlobResourceContents(blob=blob, mime_type=mime_type)]:
            if (data := _from_base64(blob)) is None:
                raise ToolError("The server sent the resource as base64 that is not valid.")
            if len(data) > _MAX_BINARY_BYTES:
                raise ToolError(f"The resource has {len(data):,} bytes, too many to read.")
            return Binary(f"[{len(data):,} bytes of {mime_type}.]", data, mime_type)
    parts = [
        TextPart(f"[{len(part.data):,} bytes of {part.mime_type}. Read its URI alone to see it.]")
        if not isinstance(part, TextPart)
        else part
        for resource in contents
        for part in _resource_parts(resource)
    ]
    return ToolOutcome(text_of(bounded(parts)))


def resource_record(listed: types.Resource | types.ResourceTemplate) -> JsonObject:
    """Describe a resource. The service has no field for a template or a title."""
    if isinstance(listed, types.ResourceTemplate):
        uri, kind = listed.uri_template, "A URI template (RFC 6570): fill it in to read it."
    else:
        uri, kind = listed.uri, None
    said = [kind, listed.title if listed.title != listed.name else None, listed.description]
    description = "\n".join(filter(None, said))
    return {
        "uri": uri,
        "name": listed.name,
        "description": description,
        "mime_type": listed.mime_type,
    }


def mismatch(data: Any, schema: JsonObject) -> str | None:
    """Return the first way in which data breaks an outputSchema. Raises UncheckableError.

    It blocks for a bounded time. As JSON Schema has it, `format` is only a remark.
    """
    schemas.vet(schema, formats=False)
    found = schemas.misfits(schema, data, 1, formats=False)
    return found[0].detail if found else None
