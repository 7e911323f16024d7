"""Turns what a server returns into what the model can take: text, and four kinds of image.

Anything else is named in its place, so that the model never takes a part for the whole.
"""

import base64
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from mcp import types
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from bridge.model.content import (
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
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_TYPE = re.compile(r"text/.*|.*[/+](json|xml|yaml|toml|javascript)")

_Part = TextPart | ImagePart | DocumentPart
_CHECKING_CPU_SECONDS = 2
_MAX_MISMATCH_CHARACTERS = 300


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
    if kind in _IMAGE_TYPES and data:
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


class UncheckedError(Exception):
    """The schema is of no use, so nothing is known about the data. Its text says why."""


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """Check `pattern` in linear time. Python's `re` can take for ever, and stops every thread.

    This engine has no look-around, so a pattern with one is taken to match.
    """
    with suppress(SchemaError):
        matcher = SchemaValidator(core_schema.str_schema(pattern=pattern))
        if isinstance(value, str) and not matcher.isinstance_python(value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")


def _until(deadline: float, keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(*arguments: Any) -> Any:
        if time.thread_time() > deadline:
            raise UncheckedError("that takes too long")
        return keyword(*arguments)

    return check


def mismatch(data: Any, schema: JsonObject) -> str | None:
    """Return the first way in which data breaks an outputSchema. Raises UncheckedError.

    It blocks for a bounded time, and never fetches a `$ref`.
    """
    if '"patternProperties":' in json.dumps(schema):
        # jsonschema matches these with `re`, in several keywords.
        raise UncheckedError("it has patternProperties")
    try:
        dialect: Any = Draft202012Validator
        if "$schema" in schema:
            dialect = validators.validator_for(schema, default=None)  # type: ignore[arg-type]
        if dialect is None:
            raise UncheckedError("its dialect is unknown")
        deadline = time.thread_time() + _CHECKING_CPU_SECONDS
        keywords = {**dialect.VALIDATORS, "pattern": _pattern}
        timed = validators.extend(dialect, {n: _until(deadline, k) for n, k in keywords.items()})  # type: ignore[no-untyped-call]
        # With $schema, a reference to the root would go back to the plain validator.
        rules = {name: value for name, value in schema.items() if name != "$schema"}
        error = next(timed(rules, registry=Registry()).iter_errors(data), None)
    except UncheckedError:
        raise
    except Exception:
        # jsonschema raises whatever an invalid schema happens to cause.
        raise UncheckedError("it is not valid, or refers to another document") from None
    if error is None:
        return None
    return f"{error.json_path}: {error.message}"[:_MAX_MISMATCH_CHARACTERS]
