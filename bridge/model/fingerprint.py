"""Tells whether two transcripts say the same, whatever a host's format has done to one of them.

A fingerprint is a chain over turns, so it can be extended without the earlier messages. Within a
turn it ignores call ids, the order and grouping of calls and results, `is_error`, the white space
of the model's text, and which message holds an image.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from bridge.model.content import (
    AssistantMessage,
    Content,
    Message,
    TextPart,
    ToolMessage,
    UserMessage,
    attachments_of,
    text_of,
)
from bridge.model.long_json import dump_long_json

# Starts the id of a call that the bridge ran itself. A host's transcript may lack such calls.
OWN_CALL_PREFIX = "ran_"

_SPACE = b" \t\r\n"
# What hosts write above the images that they move from a tool result to a user message.
_CAPTION = re.compile(
    r"(?=.*(image|attach|media))(?=.*(tool|result|output)).{0,160}", re.IGNORECASE
)


def _trimmed(content: Content) -> str:
    texts = (part.text.strip() for part in content if isinstance(part, TextPart))
    return "\n".join(filter(None, texts))


def _plain(value: Any) -> Any:
    """Normalise JSON: JavaScript and Lua write 1.0 as 1, and Lua cannot tell [] from {}."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()} or []
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_only_images(message: Message) -> bool:
    if not attachments_of(message.content):
        return False
    text = _trimmed(message.content)
    return not text or bool(_CAPTION.fullmatch(text))


def holds_moved_images(message: Message, before: Message) -> bool:
    return isinstance(before, ToolMessage) and _is_only_images(message)


def starts_a_turn(message: Message) -> bool:
    """Whether this message starts a turn, whatever message comes before it."""
    return isinstance(message, UserMessage) and not _is_only_images(message)


def _turn_ends(messages: Sequence[Message]) -> Iterator[int]:
    for index in range(1, len(messages)):
        message, before = messages[index], messages[index - 1]
        if isinstance(message, UserMessage) and not holds_moved_images(message, before):
            yield index
    if messages:
        yield len(messages)


def _unspaced(content: Content) -> bytes:
    return text_of(content).strip().encode().translate(None, _SPACE)


def _essence(turn: Sequence[Message]) -> bytes:
    asked = _trimmed(turn[0].content) if isinstance(turn[0], UserMessage) else None
    said: list[str] = []
    images: list[bytes] = []
    calls: list[list[Any]] = []
    unanswered: dict[str, list[Any]] = {}
    for message in turn:
        if isinstance(message, AssistantMessage):
            said.append(_unspaced(message.content).decode())
            for call in message.tool_calls:
                if not call.call.startswith(OWN_CALL_PREFIX):
                    calls.append([call.name, _plain(call.arguments)])
                    unanswered[call.call] = calls[-1]
        elif isinstance(message, ToolMessage):
            if message.call.startswith(OWN_CALL_PREFIX):
                continue
            if message.call not in unanswered:
                calls.append([])
            unanswered.pop(message.call, calls[-1]).append(_trimmed(message.content))
        images += [hashlib.sha256(image.data).digest() for image in attachments_of(message.content)]
    rounds = sorted(dump_long_json(call, sort_keys=True) for call in calls)
    return dump_long_json([asked, "".join(said), rounds]).encode() + b"".join(sorted(images))


def prefixes(messages: Sequence[Message], earlier: str = "") -> dict[str, int]:
    """Return the fingerprint at each end of a turn, with the number of messages up to there."""
    found, start = {earlier: 0}, 0
    for end in _turn_ends(messages):
        earlier = hashlib.sha256(earlier.encode() + _essence(messages[start:end])).hexdigest()
        found[earlier] = start = end
    return found


def fingerprint(messages: Sequence[Message], earlier: str = "") -> str:
    """Return the fingerprint of these messages. `earlier` is that of the turns before them."""
    return next(reversed(prefixes(messages, earlier)))


def message_marks(messages: Sequence[Message]) -> list[str]:
    """Return a list whose item n is a digest of the first n messages.

    It ignores in each message what a fingerprint would, but is far cheaper, and is never stored.
    """
    running, marks = hashlib.sha256(), [""]
    for message in messages:
        if isinstance(message, AssistantMessage):
            calls = ([call.name, _plain(call.arguments)] for call in message.tool_calls)
            rounds = sorted(dump_long_json(call, sort_keys=True).encode() for call in calls)
            pieces = [b"assistant", _unspaced(message.content), *rounds]
        else:
            role = b"user" if isinstance(message, UserMessage) else b"tool"
            pieces = [role, _trimmed(message.content).encode()]
        pieces += [part.data for part in attachments_of(message.content)]
        running.update(b"%d;" % len(pieces))
        for piece in pieces:
            running.update(b"%d:" % len(piece))
            running.update(piece)
        marks.append(running.hexdigest())
    return marks
