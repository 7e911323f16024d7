"""Collects the messages that a run adds to its conversation, as they happen."""

from bridge.model.content import (
    AssistantMessage,
    Content,
    Message,
    PastCall,
    TextPart,
    ToolMessage,
    UserMessage,
)


class Transcript:
    """With `enabled` false it keeps nothing, so a long answer costs no memory."""

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._messages: list[Message] = []
        self._text: list[str] = []
        self._calls: list[PastCall] = []

    def said(self, text: str) -> None:
        if self._enabled:
            if self._calls:
                self._close_step()
            self._text.append(text)

    def called(self, call: PastCall) -> None:
        if self._enabled:
            self._calls.append(call)

    def answered(self, call: str, content: Content, *, is_error: bool) -> None:
        self._add(ToolMessage(call, content, is_error))

    def steered(self, text: str) -> None:
        self._add(UserMessage((TextPart(text),)))

    def messages(self) -> list[Message]:
        self._close_step()
        return self._messages

    def _add(self, message: Message) -> None:
        if self._enabled:
            self._close_step()
            self._messages.append(message)

    def _close_step(self) -> None:
        if self._text or self._calls:
            content = (TextPart("".join(self._text)),) if self._text else ()
            self._messages.append(AssistantMessage(content, tuple(self._calls)))
            self._text, self._calls = [], []
