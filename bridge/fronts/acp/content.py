"""ACP's content blocks, to and from ours."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from bridge.core.documents import is_meant_as_pdf
from bridge.core.images import image_type
from bridge.fronts.shared.fields import Field
from bridge.model.content import (
    PDF,
    Content,
    DocumentPart,
    FileContext,
    FileExcerpt,
    ImagePart,
    JsonObject,
    Part,
    TextPart,
    is_empty,
    pdf_problem,
)
from bridge.model.failure import FailureError
from bridge.model.retelling import exceeds_range, excerpt
from bridge.model.text import NotTextError, decode_text

# Escaped, this many characters stay under the 64 KiB at which some line readers give up.
CHUNK_CHARACTERS = 4096
_UNREADABLE = "neither text nor a PDF, PNG, JPEG, GIF or WebP."
# The spec has no form for a selection. Clients write L3, L3:7, L3-7 or L3-L7.
_LINES = re.compile(r"L([0-9]{1,9})(?:[:-]L?([0-9]{1,9}))?")
# A scheme of one letter would be a drive.
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")


def text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def text_chunks(text: str) -> Iterator[JsonObject]:
    for start in range(0, len(text), CHUNK_CHARACTERS):
        yield text_block(text[start : start + CHUNK_CHARACTERS])


def _local(uri: Field) -> tuple[str, str, str] | None:
    """Return the path, query and fragment of a file on this machine, or None for another URI."""
    try:
        url = urlsplit(uri.name())
        if url.scheme != "file" or url.netloc not in ("", "localhost"):
            return None
        path = unquote(url.path, errors="strict")
    except ValueError:
        raise uri.error("not a URI, or its path is not UTF-8.") from None
    return re.sub(r"^/(?=[A-Za-z]:)", "", path), url.query, url.fragment


def _link(block: Field) -> TextPart:
    """Return a link as Markdown. A file is named by its path, which the model's tools take."""
    target = block["uri"].name()
    if local := _local(block["uri"]):
        path, query, fragment = local
        target = path + (query and f"?{query}") + (fragment and f"#{fragment}")
    name = block["name"].read(str, "")
    about = (block[key].read(str, "") for key in ("title", "description"))
    said = ": ".join(text for text in about if text not in ("", name))
    return TextPart(f"[{name}]({target}) ({said})" if said else f"[{name}]({target})")


def _file(uri: Field, text: str) -> FileExcerpt:
    """Return embedded text as a file part. What is no file or selection is named by its URI."""
    path, _, fragment = _local(uri) or (uri.name(), "", "")
    lines = _LINES.fullmatch(fragment)
    first, last = (int(lines[1]), int(lines[2] or lines[1])) if lines else (0, 0)
    try:
        if 0 < first <= last and not exceeds_range(file := FileContext(path, text, first, last)):
            return excerpt(file)
        return excerpt(FileContext(path + (fragment and f"#{fragment}"), text))
    except FailureError as error:
        raise uri.error(str(error)) from None


def _uri_of(file: FileContext, cwd: str) -> str:
    if _SCHEME.match(file.path) or not (path := Path(cwd, file.path)).is_absolute():
        return file.path
    if not (file.start_line or file.end_line):
        return path.as_uri()
    return f"{path.as_uri()}#L{file.start_line or 1}" + (
        f":{file.end_line}" if file.end_line else ""
    )


def _resource(resource: Field) -> Part:
    uri = resource["uri"].read(str)
    if resource["blob"].value in (None, ""):
        text = resource["text"].read(str, "" if resource["blob"].given else None)
    elif resource["text"].value:
        raise resource["text"].error("a resource has either text or a blob.")
    elif mime_type := image_type(data := resource["blob"].read(bytes)):
        return ImagePart(mime_type, data)
    elif is_meant_as_pdf(uri, data):
        if flaw := pdf_problem(data):
            raise resource["blob"].error(f"it {flaw}.")
        return DocumentPart(PDF, data, unquote(uri.rpartition("/")[2]) or None)
    else:
        try:
            text = decode_text(data, "It")
        except NotTextError as error:
            raise resource["blob"].error(f"{_UNREADABLE} {error.cause}") from None
        if "\0" in text:
            raise resource["blob"].error(_UNREADABLE)
    return _file(resource["uri"], text)


def _check_audience(block: Field) -> None:
    audience = block["annotations"]["audience"]
    if (roles := [role.value for role in audience.items()]) and "assistant" not in roles:
        raise audience.error("the model reads every block. Leave out one that is not for it.")


def _part(block: Field) -> Part:
    _check_audience(block)
    match block["type"].one_of(("text", "image", "resource_link", "resource")):
        case "text":
            return TextPart(block["text"].read(str))
        case "image":
            return ImagePart(block["mimeType"].name(), block["data"].read(bytes))
        case "resource_link":
            return _link(block)
        case _:
            return _resource(block["resource"])


def read_prompt(prompt: Field) -> Content:
    content = tuple(map(_part, prompt.items()))
    if is_empty(content):
        raise prompt.error("missing or empty.")
    return content


def read_system_prompt(system: Field) -> str | None:
    if not system.given:
        return None
    system["mode"].one_of(("append",))
    blocks = system["content"].items()
    for block in blocks:
        _check_audience(block)
    return "\n".join(block["text"].read(str) for block in blocks)


def blocks_of(content: Content, cwd: str) -> Iterator[JsonObject]:
    """Yield ACP's blocks. An attachment becomes a resource again, and is not pasted as text."""
    for part in content:
        if isinstance(part, ImagePart):
            data = base64.b64encode(part.data).decode()
            yield {"type": "image", "mimeType": part.mime_type, "data": data}
        elif isinstance(part, DocumentPart):
            uri, blob = (
                f"attachment:///{quote(part.filename)}",
                base64.b64encode(part.data).decode(),
            )
            yield {"type": "resource", "resource": {"uri": uri, "mimeType": PDF, "blob": blob}}
        elif isinstance(part, FileExcerpt):
            resource = {"uri": _uri_of(part.source, cwd), "text": part.source.text}
            yield {"type": "resource", "resource": resource}
        elif isinstance(part, TextPart):
            yield from text_chunks(part.text)
