"""Reads the text of a PDF with pypdf. Import and call it in a thread."""

import io
import logging
import time

import pypdf

from bridge.model.content import DocumentPart
from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import whole_unicode
from bridge.model.limits import MAX_DOCUMENT_SECONDS, MAX_DOCUMENT_TEXT, MIB

_NO_TEXT = "[This page has no text. What it shows is not included.]"
_NAMED_PAGES = 20

# pypdf's warnings quote the document, and would go to stderr.
logging.getLogger("pypdf").addHandler(logging.NullHandler())
logging.getLogger("pypdf").propagate = False


def _pages(document: DocumentPart) -> list[str]:
    deadline, size, pages = time.thread_time() + MAX_DOCUMENT_SECONDS, 0, []

    def check_limits(*_: object) -> None:
        if time.thread_time() > deadline or size > MAX_DOCUMENT_TEXT:
            limits = f"{MAX_DOCUMENT_TEXT // MIB} MiB of text, read in {MAX_DOCUMENT_SECONDS} s"
            problem = f"{document.title} is past the limit of {limits}. Send fewer pages."
            raise failed(Code.LIMIT_EXCEEDED, problem)

    for page in pypdf.PdfReader(io.BytesIO(document.data)).pages:
        pages.append(whole_unicode(page.extract_text(visitor_operand_before=check_limits)).strip())
        size += len(pages[-1])
        check_limits()
    return pages


def text_and_gaps(document: DocumentPart) -> tuple[str, str]:
    """Return the text, and a sentence that names any pages without text. Raises FailureError."""
    pages, why = [], "has no text, and only its text can be sent this way. Send its pages as images"
    try:
        pages = _pages(document)
    except (FailureError, MemoryError):
        raise
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        why = "is encrypted. Send a copy that is not"
    except Exception:
        # A damaged file can make pypdf raise almost any error.
        why = "is damaged, so its text cannot be read"
    if not any(pages):
        raise failed(Code.INVALID_REQUEST, f"{document.title} {why}.")
    numbered = list(enumerate(pages, 1))
    empty = [str(number) for number, text in numbered if not text]
    named = ", ".join(empty[:_NAMED_PAGES]) + (" and more" if empty[_NAMED_PAGES:] else "")
    whole = "\n\n".join(f"[Page {number}]\n{text or _NO_TEXT}" for number, text in numbered)
    return whole, f" These pages have no text: {named}." if empty else ""
