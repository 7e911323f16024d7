"""ACP's content blocks, to and from ours."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote, urlsplit

from bridge.core.documents import is_meant_as_pdf
from bridge.core.images import image_type
from bridge.fronts.shared.fields import Field
from bridge.model.content import (
    PDF,
    Content,
    DocumentPart,
    ImagePart,
    JsonObject,
    Part,
    TextPart,
    is_empty,
    pdf_problem,
)
from bridge.model.text import NotTextError, decode_text

# Escaped, this many characters stay under the 64 KiB at which some line readers give up.
CHUNK_CHARACTERS = 4096
_UNREADABLE = "neither text nor a PDF, PNG, JPEG, GIF or WebP."
_ATTACHED = re.compile(r'<attached uri="([^"\n]*)">\n(.*)\n</attached>', re.DOTALL)


def text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def text_chunks(text: str) -> Iterator[JsonObject]:
    for start in range(0, len(text), CHUNK_CHARACTERS):
        yield text_block(text[start : start + CHUNK_CHARACTERS])


def _link(block: Field) -> TextPart:
    """Return a link as Markdown. A file is named by its path, which the model's tools take."""
    target = block["uri"].name()
    try:
        url = urlsplit(target)
        is_local = url.scheme == "file" and url.netloc in ("", "localhost")
        path = unquote(url.path, errors="strict") if is_local else ""
    except ValueError:
        raise block["uri"].error("not a URI, or its path is not UTF-8.") from None
    if is_local:
        path = re.sub(r"^/(?=[A-Za-z]:)", "", path)
        target = path + (url.query and f"?{url.query}") + (url.fragment and f"#{url.fragment}")
    name = block["name"].read(str, "")
    about = (block[key].read(str, "") for key in ("title", "description"))
    said = ": ".join(text for text in about if text not in ("", name))
    return TextPart(f"[{name}]({target}) ({said})" if said else f"[{name}]({target})")


def _resource(resource: Field) -> Part:
    uri = resource["uri"].read(str).replace('"', "%22").replace("\n", "%0A")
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
    return TextPart(f'<attached uri="{uri}">\n{text}\n</attached>')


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


def blocks_of(content: Content) -> Iterator[JsonObject]:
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
        elif isinstance(part, TextPart):
            if found := _ATTACHED.fullmatch(part.text):
                yield {"type": "resource", "resource": {"uri": found[1], "text": found[2]}}
            else:
                yield from text_chunks(part.text)
