"""Writes a transcript as the text of one user message, and loses nothing of it."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from attrs import frozen

from bridge.model.content import (
    AssistantMessage,
    Attachment,
    Content,
    DocumentPart,
    FileContext,
    FileExcerpt,
    ImagePart,
    Message,
    TextPart,
    ToolMessage,
    UserMessage,
    documents_of,
    images_of,
)
from bridge.model.long_json import dump_long_json

_NO_RESULT: Content = (TextPart("The call was interrupted, and its result is unknown."),)
# Reported: models imitate a transcript, and then write their calls as prose.
_HEADING = (
    "This is a record of our conversation so far. Do not imitate its form: to use a tool, call it."
)


@frozen
class Step:
    """A message with the results of its calls. A result whose call is missing is its own step."""

    message: Message
    results: tuple[ToolMessage, ...] = ()

    @property
    def images(self) -> list[ImagePart]:
        return [image for one in (self.message, *self.results) for image in images_of(one.content)]

    @property
    def documents(self) -> list[DocumentPart]:
        return [pdf for one in (self.message, *self.results) for pdf in documents_of(one.content)]


def steps_of(history: Sequence[Message]) -> list[Step]:
    grouped: list[tuple[Message, list[ToolMessage]]] = []
    unanswered: dict[str, tuple[list[ToolMessage], int]] = {}
    for message in history:
        if isinstance(message, ToolMessage) and message.call in unanswered:
            results, index = unanswered.pop(message.call)
            results[index] = message
            continue
        calls = message.tool_calls if isinstance(message, AssistantMessage) else ()
        # Providers refuse a call that has no result right after it.
        results = [ToolMessage(call.call, _NO_RESULT, is_error=True) for call in calls]
        unanswered |= {call.call: (results, index) for index, call in enumerate(calls)}
        grouped.append((message, results))
    return [Step(message, tuple(results)) for message, results in grouped]


def tagged(tag: str, text: str, **attributes: str) -> str:
    """Wrap text, unchanged, in a tag that the text cannot close.

    Otherwise a fetched page could end its own entry, and go on in the user's name.
    """
    # Imported here, since its table of entities takes 400 KB.
    from html import escape

    if f"</{tag}" in text:
        tag += f"-{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    about = "".join(f" {name}={json.dumps(escape(value))}" for name, value in attributes.items())
    return f"<{tag}{about}>\n{text}\n</{tag}>"


def text_file(name: str | None, text: str) -> TextPart:
    """Return an attached text file as the model reads it."""
    return TextPart(tagged("document", text, **({"name": name} if name else {})))


def exceeds_range(file: FileContext) -> bool:
    """Whether a file part's text cannot be the lines that it names, as when it is a whole file."""
    if file.text is None or file.end_line is None:
        return False
    return file.text.count("\n", 0, -1) > file.end_line - (file.start_line or 1)


def excerpt(file: FileContext) -> FileExcerpt:
    """Return a file part that has its text, as the model reads it."""
    assert file.text is not None
    ends = {"start_line": file.start_line, "end_line": file.end_line}
    lines = {name: str(number) for name, number in ends.items() if number}
    return FileExcerpt(tagged("file", file.text, path=file.path, **lines), file)


class _Teller:
    """Writes the entries of one record, and numbers their images and documents."""

    def __init__(self) -> None:
        self.attached: dict[str, list[Attachment]] = {"image": [], "document": []}

    def entries(self, step: Step) -> Iterator[str]:
        message = step.message
        if isinstance(message, UserMessage):
            yield tagged("user", self._text(message.content))
        elif isinstance(message, ToolMessage):
            yield self._result(message)
        else:
            if text := self._text(message.content):
                yield tagged("assistant", text)
            for call in message.tool_calls:
                arguments = dump_long_json(call.arguments, ensure_ascii=False)
                yield tagged("tool_used", arguments, name=call.name, id=call.call)
            yield from map(self._result, step.results)

    def _result(self, result: ToolMessage) -> str:
        tag = "tool_error" if result.is_error else "tool_output"
        return tagged(tag, self._text(result.content), id=result.call)

    def _text(self, content: Content) -> str:
        lines = []
        for part in content:
            if isinstance(part, TextPart):
                lines.append(part.text)
            elif isinstance(part, Attachment):
                kind = "image" if isinstance(part, ImagePart) else "document"
                self.attached[kind].append(part)
                lines.append(f"[Attached {kind} {len(self.attached[kind])}]")
        return "\n".join(lines)


def retold(steps: Sequence[Step]) -> Content:
    """Return the record's text, then its attachments. A longer transcript starts the same."""
    teller = _Teller()
    entries = [entry for step in steps for entry in teller.entries(step)]
    entries += [
        f"Of the {kind}s that are attached next, the first {len(parts)} belong above."
        for kind, parts in teller.attached.items()
        if parts
    ]
    attached = (part for parts in teller.attached.values() for part in parts)
    return (TextPart("\n".join([_HEADING, *entries])), *attached)
