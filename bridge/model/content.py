"""What people, models and tools say: content, messages and tool declarations."""

from collections.abc import Iterable, Sequence
from typing import Any, NewType

from attrs import field, frozen

from bridge.model.failure import Code, failed
from bridge.model.limits import STRETCH

JsonObject = dict[str, Any]
JsonSchema = NewType("JsonSchema", dict[str, Any])

PDF = "application/pdf"
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

_PART_WEIGHT = 32
_MAX_PATH_CHARACTERS = 4096


@frozen
class TextPart:
    text: str


@frozen
class ImagePart:
    mime_type: str
    data: bytes = field(repr=False)


@frozen
class ImageFile:
    """An image still on disk. The runtime turns it into an ImagePart before any use."""

    path: str
    mime_type: str | None = None


def pdf_problem(data: bytes) -> str | None:
    """Return why this is no whole PDF, if its first and last marks show that."""
    # Readers allow other bytes before the header, and after the end.
    if b"%PDF-" not in data[:1024]:
        return "is not a PDF"
    return "is a PDF whose end is missing" if data.rfind(b"%%EOF") < 0 else None


@frozen
class DocumentPart:
    """A PDF. To make one of anything else raises FailureError."""

    mime_type: str
    data: bytes = field(repr=False)
    name: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.mime_type != PDF:
            problem = f"a document's mime_type must be {PDF}. Send a text file as text."
            raise failed(Code.INVALID_REQUEST, problem)
        if why := pdf_problem(self.data):
            raise failed(Code.INVALID_REQUEST, f"the document's data {why}.")

    @property
    def filename(self) -> str:
        return self.name or "document.pdf"

    @property
    def title(self) -> str:
        """How a sentence for the user begins that names it."""
        return f"The PDF {self.filename[:200]!r}"


@frozen
class DocumentFile:
    """A PDF still on disk. The core turns it into a DocumentPart before any use."""

    path: str


def check_path(path: str) -> None:
    if not path or "\0" in path or len(path) > _MAX_PATH_CHARACTERS:
        problem = f"path: must have 1 to {_MAX_PATH_CHARACTERS} characters, and no NUL."
        raise failed(Code.INVALID_REQUEST, problem)


@frozen
class FileContext:
    """A file or a selection, as a host names it. The core turns it into a FileExcerpt."""

    path: str
    # Just the lines that it names. None means: read them.
    text: str | None = field(default=None, repr=False)
    start_line: int | None = None
    end_line: int | None = None

    def __attrs_post_init__(self) -> None:
        check_path(self.path)
        first = 1 if self.start_line is None else self.start_line
        if not 1 <= first <= (first if self.end_line is None else self.end_line) < 2**31:
            problem = "lines count from 1, and end_line cannot be before start_line."
            raise failed(Code.INVALID_REQUEST, problem)


@frozen
class FileExcerpt(TextPart):
    """A file part whose text is known. `text` is what the model reads, and `source` is stored."""

    source: FileContext


Attachment = ImagePart | DocumentPart
FilePart = ImageFile | DocumentFile
Part = TextPart | ImagePart | ImageFile | DocumentPart | DocumentFile | FileContext
Content = tuple[Part, ...]


@frozen
class PastCall:
    call: str
    name: str
    arguments: JsonObject = field(factory=dict)


@frozen
class UserMessage:
    content: Content


@frozen
class AssistantMessage:
    content: Content = ()
    tool_calls: tuple[PastCall, ...] = ()


@frozen
class ToolMessage:
    call: str
    content: Content
    is_error: bool = False


Message = UserMessage | AssistantMessage | ToolMessage


@frozen
class Tool:
    name: str
    description: str = ""
    input_schema: JsonSchema = field(factory=lambda: JsonSchema({}))


def text_of(content: Content) -> str:
    return "\n".join(part.text for part in content if isinstance(part, TextPart))


def has_file_parts(content: Content) -> bool:
    return any(isinstance(part, FileContext | FileExcerpt) for part in content)


def answered_count(history: Sequence[Message]) -> int:
    """Return how many messages the model has read or written. Any after those are new to it."""
    own = (at for at, message in enumerate(history, 1) if isinstance(message, AssistantMessage))
    return max(own, default=0)


def own_words(content: Content) -> str:
    """Return the text without that of any file parts."""
    return text_of(tuple(part for part in content if not isinstance(part, FileExcerpt)))


def secrets_in(prompt: Content) -> list[str]:
    """Return what an error may not quote: the text, and the text before an appended schema."""
    found = [text_of(prompt), text_of(prompt[:-1])]
    if has_file_parts(prompt):
        found.append(own_words(prompt))
        found += [part.source.text or "" for part in prompt if isinstance(part, FileExcerpt)]
    return found


def images_of(content: Content) -> list[ImagePart]:
    return [part for part in content if isinstance(part, ImagePart)]


def documents_of(content: Content) -> list[DocumentPart]:
    return [part for part in content if isinstance(part, DocumentPart)]


def attachments_of(content: Content) -> list[Attachment]:
    return [part for part in content if isinstance(part, Attachment)]


def is_empty(content: Content) -> bool:
    return all(isinstance(part, TextPart) and not part.text for part in content)


def size_of(message: Message) -> int:
    """Return the characters of a message's text plus the bytes of its images and documents."""
    attached = attachments_of(message.content)
    return len(text_of(message.content)) + sum(len(part.data) for part in attached)


def weight_of(messages: Iterable[Message]) -> int:
    """Estimate the bytes that a pass over these messages handles. The count stops at STRETCH."""
    weight = 0
    for message in messages:
        weight += _PART_WEIGHT * (1 + len(message.content))
        # Tool calls count as large, since to measure their arguments would itself be slow.
        if weight > STRETCH or (isinstance(message, AssistantMessage) and message.tool_calls):
            return STRETCH
        for part in message.content:
            weight += len(part.text) if isinstance(part, TextPart) else STRETCH
    return weight


def estimate_tokens(characters: int) -> int:
    return -(-characters // 4)


def member(value: Any, *path: str) -> Any:
    """Return the value at a path of JSON objects, or None if the path leads nowhere."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def present(**fields: Any) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}
