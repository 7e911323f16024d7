"""Reads the images and PDFs that a host names by path."""

import re
import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path

from attrs import evolve

from bridge.model.content import (
    PDF,
    Attachment,
    Content,
    DocumentFile,
    DocumentPart,
    FilePart,
    ImageFile,
    ImagePart,
    TextPart,
    pdf_problem,
)
from bridge.model.events import Notice
from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import whole_unicode
from bridge.model.limits import MAX_IMAGE_FILE_BYTES, MIB
from bridge.model.requests import Run, ToolResult
from bridge.system.files import cause, on_disk

_READ_SECONDS = 30
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def image_type(data: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None)


def _unusable(part: FilePart, why: str) -> FailureError:
    kind = "image" if isinstance(part, ImageFile) else "document"
    return failed(Code.INVALID_REQUEST, f"The {kind} {part.path[:200]!r} {why}.")


def _read(part: FilePart, room: int) -> Attachment:
    try:
        path = Path(part.path).expanduser()
        # A pipe or a device could block, or never end.
        if not stat.S_ISREG(path.stat().st_mode):
            raise _unusable(part, "is not a regular file")
        with path.open("rb") as file:
            data = file.read(room + 1)
    except (OSError, ValueError, RuntimeError) as error:
        why = cause(error) if isinstance(error, OSError) else "not a valid path"
        raise _unusable(part, f"cannot be read: {why}") from None
    if len(data) > room:
        problem = f"The attached files hold more than {MAX_IMAGE_FILE_BYTES // MIB} MiB, the limit."
        raise failed(Code.LIMIT_EXCEEDED, problem)
    if isinstance(part, DocumentFile):
        if flaw := pdf_problem(data):
            raise _unusable(part, flaw)
        return DocumentPart(PDF, data, whole_unicode(path.name))
    mime_type = image_type(data) or part.mime_type
    if not mime_type:
        raise _unusable(part, "is not a PNG, JPEG, GIF or WebP file")
    return ImagePart(mime_type, data)


class _Loader:
    def __init__(self) -> None:
        self._room = MAX_IMAGE_FILE_BYTES
        # The file that was tried last.
        self.latest: FilePart | None = None

    async def load(self, content: Content) -> Content:
        return tuple([await self._load(p) if isinstance(p, FilePart) else p for p in content])

    async def _load(self, part: FilePart) -> Attachment:
        self.latest = part
        try:
            loaded = await on_disk(partial(_read, part, self._room), _READ_SECONDS)
        except TimeoutError:
            raise _unusable(part, f"was not read within {_READ_SECONDS} s") from None
        self._room -= len(loaded.data)
        return loaded


def names_files(run: Run) -> bool:
    contents = (run.prompt, *(message.content for message in run.history or ()))
    return any(isinstance(part, FilePart) for content in contents for part in content)


async def load_run_files(run: Run) -> Run:
    loader = _Loader()
    history = run.history and tuple(
        [evolve(message, content=await loader.load(message.content)) for message in run.history]
    )
    return evolve(run, prompt=await loader.load(run.prompt), history=history)


async def load_result(result: ToolResult, notify: Callable[[Notice], None]) -> ToolResult:
    """Read a tool result's files. An unreadable one fails the tool call, not the run."""
    loader = _Loader()
    try:
        return evolve(result, content=await loader.load(result.content))
    except FailureError as error:
        is_image = isinstance(loader.latest, ImageFile)
        problem = error.failure.message
        notify(Notice("unreadable_image" if is_image else "unreadable_document", problem))
        rest = [part for part in result.content if not isinstance(part, FilePart)]
        return evolve(result, content=(*rest, TextPart(problem)), is_error=True)
