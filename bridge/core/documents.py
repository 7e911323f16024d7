"""The text of a PDF for a route that has no field for a document."""

from collections.abc import Callable
from functools import partial

from attrs import evolve

from bridge.model.content import Content, DocumentPart, Part, TextPart
from bridge.model.events import Notice
from bridge.model.failure import FailureError
from bridge.model.requests import ToolResult
from bridge.model.retelling import text_file
from bridge.system.threads import aside


def is_meant_as_pdf(name: str, data: bytes) -> bool:
    return name.lower().endswith(".pdf") or data.startswith(b"%PDF-")


def _extract(document: DocumentPart) -> tuple[str, str]:
    from bridge.core.pdf_text import text_and_gaps

    return text_and_gaps(document)


async def documents_as_text(content: Content, notify: Callable[[Notice], None]) -> Content:
    """Return the content with each PDF's text in its place, and say so in a notice.

    Raises FailureError, naming the PDF, if it is damaged, locked or has no text.
    """
    parts: list[Part] = []
    for part in content:
        if not isinstance(part, DocumentPart):
            parts.append(part)
            continue
        text, gaps = await aside(partial(_extract, part))
        said = (
            f"{part.title} cannot be sent this way, so the model gets its text, without pictures."
        )
        notify(Notice("document_as_text", f"{said}{gaps}"))
        parts.append(text_file(part.filename, text))
    return tuple(parts)


async def result_as_text(result: ToolResult, notify: Callable[[Notice], None]) -> ToolResult:
    """Return a tool's result with no PDF in it. An unreadable one fails the call, not the run."""
    parts: list[Part] = []
    for part in result.content:
        try:
            parts += await documents_as_text((part,), notify)
        except FailureError as error:
            notify(Notice("unreadable_document", error.failure.message))
            parts.append(TextPart(error.failure.message))
            result = evolve(result, is_error=True)
    return evolve(result, content=tuple(parts))
