"""The JSON messages that the model reads. The service calls them roots."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import assert_never

from bridge.model.content import (
    AssistantMessage,
    Content,
    ImagePart,
    JsonObject,
    Message,
    PastCall,
    TextPart,
    ToolMessage,
    UserMessage,
    images_of,
    text_of,
)
from bridge.model.frozen import frozen

_NO_RESULT: Content = (TextPart("The call was interrupted, and its result is unknown."),)


@frozen
class Step:
    """A message, and a result for each of its calls. A result is alone only if it has no call."""

    message: Message
    results: tuple[ToolMessage, ...] = ()

    @property
    def images(self) -> list[ImagePart]:
        return [image for one in (self.message, *self.results) for image in images_of(one.content)]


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


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _call_id(call: str) -> str:
    # Reported: any other character draws an opaque resource_exhausted.
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call):
        return call
    return f"call_{hashlib.sha256(call.encode()).hexdigest()[:32]}"


def parts_of(content: Content) -> list[JsonObject]:
    parts: list[JsonObject] = []
    for part in content:
        if isinstance(part, TextPart) and part.text:
            parts.append({"type": "text", "text": part.text})
        elif isinstance(part, ImagePart):
            url = f"data:{part.mime_type};base64,{base64.b64encode(part.data).decode()}"
            parts.append({"type": "image", "image": url, "mediaType": part.mime_type})
    return parts


def _call_part(call: PastCall) -> JsonObject:
    return {
        "type": "tool-call",
        "toolCallId": _call_id(call.call),
        "toolName": call.name,
        "args": call.arguments,
    }


def _result_root(call: PastCall, result: ToolMessage) -> JsonObject:
    part: JsonObject = {
        "type": "tool-result",
        "toolName": call.name,
        "toolCallId": _call_id(call.call),
        "result": text_of(result.content),
    }
    flag = {"isError": True} if result.is_error else {}
    return {"role": "tool", "id": _call_id(call.call), "content": [part | flag]}


def user_root(content: Content) -> JsonObject:
    # Reported: a bare string here ends in a late invalid_argument.
    return {"role": "user", "content": parts_of(content)}


def _roots(step: Step) -> Iterator[JsonObject]:
    match message := step.message:
        case UserMessage():
            yield user_root(message.content)
            return
        case AssistantMessage():
            said = parts_of((TextPart(text_of(message.content)),))
            yield {"role": "assistant", "content": said + list(map(_call_part, message.tool_calls))}
            yield from map(_result_root, message.tool_calls, step.results)
        case ToolMessage():
            yield {"role": "assistant", "content": parts_of((TextPart(_as_text(message)),))}
        case _:
            assert_never(message)
    # Only a user's root can hold an image.
    if images := step.images:
        yield user_root((TextPart("The images that belong to the messages above:"), *images))


def roots_of(step: Step) -> list[bytes]:
    return [encode(root) for root in _roots(step) if root["content"]]


def _as_text(message: Message) -> str:
    text = text_of(message.content)
    match message:
        case UserMessage():
            return f"User: {text}"
        case AssistantMessage():
            calls = [
                f"Assistant called {call.name} as {call.call}: "
                + json.dumps(call.arguments, ensure_ascii=False)
                for call in message.tool_calls
            ]
            return "\n".join([f"Assistant: {text}"] * bool(text) + calls)
        case ToolMessage():
            return f"{'Error' if message.is_error else 'Result'} of {message.call}: {text}"
        case _:
            assert_never(message)


def folded(step: Step) -> Content:
    """The step as labelled text, to be part of one user message."""
    return (TextPart("\n".join(map(_as_text, (step.message, *step.results)))), *step.images)
