"""A transcript as the service wants it: content in blobs, and a state that lists their ids."""

import base64
import hashlib
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from typing import assert_never

from attrs import frozen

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
from bridge.pb import conversation_pb2 as pb

_DEFAULT_SYSTEM = "You are a helpful assistant."
_NO_RESULT: Content = (TextPart("The call was interrupted, and its result is unknown."),)


@frozen
class Replay:
    state: pb.ConversationState
    blobs: dict[bytes, bytes]


def _call_id(call: str) -> str:
    # Reported: any other character draws an opaque resource_exhausted.
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call):
        return call
    return f"call_{hashlib.sha256(call.encode()).hexdigest()[:32]}"


def _parts(content: Content) -> list[JsonObject]:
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


def _with_results(history: Sequence[Message]) -> Iterator[tuple[Message, dict[str, ToolMessage]]]:
    """Each message with the results of its calls. A result comes alone only if it has no call."""
    grouped: list[tuple[Message, dict[str, ToolMessage]]] = []
    unanswered: dict[str, dict[str, ToolMessage]] = {}
    for message in history:
        if isinstance(message, ToolMessage) and message.call in unanswered:
            unanswered.pop(message.call)[message.call] = message
            continue
        grouped.append((message, {}))
        if isinstance(message, AssistantMessage):
            unanswered |= {call.call: grouped[-1][1] for call in message.tool_calls}
    return iter(grouped)


def _roots(message: Message, results: dict[str, ToolMessage]) -> Iterator[JsonObject]:
    pictured: list[Message] = []
    match message:
        case UserMessage():
            # Reported: a bare string here ends in a late invalid_argument.
            yield {"role": "user", "content": _parts(message.content)}
        case AssistantMessage():
            said = _parts((TextPart(text_of(message.content)),))
            yield {"role": "assistant", "content": said + list(map(_call_part, message.tool_calls))}
            # Providers refuse a call that has no result right after it.
            for call in message.tool_calls:
                missing = ToolMessage(call.call, _NO_RESULT, is_error=True)
                yield _result_root(call, results.get(call.call, missing))
            pictured = [message, *results.values()]
        case ToolMessage():
            yield {"role": "assistant", "content": _parts((TextPart(as_text(message)),))}
            pictured = [message]
        case _:
            assert_never(message)
    # Only a user's root can hold an image.
    if images := [image for source in pictured for image in images_of(source.content)]:
        caption = TextPart("The images that belong to the messages above:")
        yield {"role": "user", "content": _parts((caption, *images))}


def as_text(message: Message) -> str:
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


def replay(system: str, history: Sequence[Message]) -> Replay:
    """The same transcript always gives the same ids, which keeps the service's cache warm."""
    state, blobs = pb.ConversationState(), {}

    def keep(data: bytes) -> bytes:
        blob_id = hashlib.sha256(data).digest()
        blobs[blob_id] = data
        return blob_id

    roots = [{"role": "system", "content": system or _DEFAULT_SYSTEM}]
    roots += [root for group in _with_results(history) for root in _roots(*group)]
    for root in roots:
        if root["content"]:
            data = json.dumps(root, ensure_ascii=False, separators=(",", ":")).encode()
            state.root_prompt_messages_json.append(keep(data))

    turns: list[pb.ConversationTurn.AgentTurn] = []
    for message in history:
        text = text_of(message.content)
        if isinstance(message, UserMessage):
            message_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{len(turns)}:{text}"))
            asked = pb.UserMessage(text=text, message_id=message_id).SerializeToString()
            turns.append(pb.ConversationTurn.AgentTurn(user_message=keep(asked)))
        elif isinstance(message, AssistantMessage) and turns and text:
            step = pb.ConversationStep(assistant_message={"text": text})
            turns[-1].steps.append(keep(step.SerializeToString()))
    for turn in turns:
        state.turns.append(
            keep(pb.ConversationTurn(agent_conversation_turn=turn).SerializeToString())
        )
    return Replay(state, blobs)
