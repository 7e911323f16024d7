"""A transcript in the forms that the service takes when there is no checkpoint to go on from.

By default the state is empty, and the transcript is one message of text that is prepended to the
prompt. Under a quirk, the state holds it as JSON messages, which the service calls roots. That is
reported to switch off the service's own prompt, and with it every rule, skill and subagent. Nothing
is ever left out: what cannot go whole is refused.
"""

import base64
import hashlib
import json
import re
import uuid
from collections.abc import Callable, Iterator, Sequence

from attrs import evolve, field, frozen

from bridge.agent.tools import PROVIDER
from bridge.model.content import (
    AssistantMessage,
    Content,
    DocumentPart,
    ImagePart,
    JsonObject,
    Message,
    PastCall,
    TextPart,
    ToolMessage,
    UserMessage,
    attachments_of,
    is_empty,
    size_of,
    text_of,
)
from bridge.model.failure import Code, failed
from bridge.model.limits import MAX_HISTORY_BYTES, MIB
from bridge.model.quirks import Quirk, Quirks
from bridge.model.retelling import Step, retold, steps_of, tagged
from bridge.pb import conversation_pb2 as pb

_DEFAULT_SYSTEM = "You are a helpful assistant."
# A past call is replayed in the form that the model must use for its next one.
_CALLER = "CallDynamicTool"
# Reported: third-party models refused 208 roots, and one client keeps to this many.
MAX_ROOTS = 192
# Steps are folded so many at a time, which keeps the roots the same for some turns.
_FOLD_BLOCK = 16


def _encode(role: str, content: object, **more: str) -> bytes:
    root = {"role": role, **more, "content": content}
    return json.dumps(root, ensure_ascii=False, separators=(",", ":")).encode()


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
        elif isinstance(part, DocumentPart):
            said = f"[The document {part.filename!r} is attached to the newest message.]"
            parts.append({"type": "text", "text": said})
    return parts


def _call_part(call: PastCall) -> JsonObject:
    return {
        "type": "tool-call",
        "toolCallId": _call_id(call.call),
        "toolName": _CALLER,
        "args": {"namespace": PROVIDER, "toolName": call.name, "arguments": call.arguments},
    }


def _result_root(result: ToolMessage) -> bytes:
    part: JsonObject = {
        "type": "tool-result",
        "toolName": _CALLER,
        "toolCallId": _call_id(result.call),
        "result": text_of(result.content),
    }
    flag = {"isError": True} if result.is_error else {}
    return _encode("tool", [part | flag], id=_call_id(result.call))


def _system_root(system: str) -> bytes:
    return _encode("system", system or _DEFAULT_SYSTEM)


def _user_root(content: Content) -> bytes:
    # Reported: a bare string here ends in a late invalid_argument.
    return _encode("user", _parts(content))


def _instructions_root(instructions: str) -> bytes:
    """Return the instructions as a user's message. Reported: a system root is mostly ignored."""
    return _user_root((TextPart(tagged("rules", instructions)),))


def _roots(step: Step) -> Iterator[bytes]:
    message = step.message
    if isinstance(message, ToolMessage):
        yield _user_root(retold([step]))
    elif isinstance(message, UserMessage) and _parts(message.content):
        yield _user_root(message.content)
    elif isinstance(message, AssistantMessage):
        said = _parts((TextPart(text_of(message.content)),))
        if parts := said + list(map(_call_part, message.tool_calls)):
            yield _encode("assistant", parts)
        yield from map(_result_root, step.results)
        # Only a user's root can hold an image.
        if images := step.images:
            yield _user_root((TextPart("The images that belong to the messages above:"), *images))


@frozen
class Replay:
    """All that the model reads on one attempt, apart from the request context."""

    state: pb.ConversationState
    prompt: Content
    # The text of the message that goes ahead of the prompt, if any.
    prepended: str = ""
    # The blobs that the state names, and that the run does not hold yet.
    blobs: dict[bytes, bytes] = field(factory=dict)


def _id_of(blob: bytes) -> bytes:
    return hashlib.sha256(blob).digest()


def _turns(steps: Sequence[Step], keep: Callable[[bytes], bytes]) -> list[bytes]:
    turns: list[pb.ConversationTurn.AgentTurn] = []
    for message in (step.message for step in steps):
        text = text_of(message.content)
        if isinstance(message, UserMessage):
            message_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{len(turns)}:{text}"))
            asked = pb.UserMessage(text=text, message_id=message_id).SerializeToString()
            turns.append(pb.ConversationTurn.AgentTurn(user_message=keep(asked)))
        elif isinstance(message, AssistantMessage) and turns and text:
            step = pb.ConversationStep(assistant_message={"text": text})
            turns[-1].steps.append(keep(step.SerializeToString()))
    return [
        keep(pb.ConversationTurn(agent_conversation_turn=turn).SerializeToString())
        for turn in turns
    ]


def _steps_to_fold(roots_by_step: Sequence[Sequence[bytes]], room: int) -> int:
    """Return how many of the oldest steps must become one root of text, for the rest to fit."""
    fold, total = 0, sum(map(len, roots_by_step))
    while total > room:
        total -= len(roots_by_step[fold])
        fold += 1
    return max(fold, min(fold + -fold % _FOLD_BLOCK, len(roots_by_step) - _FOLD_BLOCK))


def _as_roots(steps: Sequence[Step], prompt: Content, system: str, instructions: str) -> Replay:
    """Return the steps as roots. Equal steps get equal ids, to keep the service's cache warm."""
    blobs = {}

    def keep(data: bytes) -> bytes:
        blobs[blob_id := _id_of(data)] = data
        return blob_id

    roots = [_system_root(system)]
    if instructions:
        roots.append(_instructions_root(instructions))
    by_step = [list(_roots(step)) for step in steps]
    if fold := _steps_to_fold(by_step, MAX_ROOTS - len(roots) - 1):
        roots.append(_user_root(retold(steps[:fold])))
    roots += [root for step_roots in by_step[fold:] for root in step_roots]
    state = pb.ConversationState(
        root_prompt_messages_json=list(map(keep, roots)), turns=_turns(steps[fold:], keep)
    )
    # No client reports a root that holds a PDF, so they go with the prompt.
    documents = (document for step in steps for document in step.documents)
    return Replay(state, (*documents, *prompt), blobs=blobs)


def _as_text(
    state: pb.ConversationState, steps: Sequence[Step], prompt: Content, *, in_prompt: bool
) -> Replay:
    if not steps:
        return Replay(state, prompt)
    record = retold(steps)
    if in_prompt:
        lead = "Continue from there." if is_empty(prompt) else "The new message:"
        return Replay(state, (*record, TextPart(lead), *prompt))
    # No client reports that a prepended message can hold a file, so those go with the prompt.
    return Replay(state, (*attachments_of(record), *prompt), text_of(record))


def _whole_steps(history: Sequence[Message]) -> list[Step]:
    if sum(map(size_of, history)) > MAX_HISTORY_BYTES:
        problem = f"The history holds more than {MAX_HISTORY_BYTES // MIB} MiB, the limit."
        raise failed(Code.CONTEXT_OVERFLOW, f"{problem} Shorten it.")
    return steps_of(history)


def rebuilt(
    history: Sequence[Message], prompt: Content, system: str, instructions: str, quirks: Quirks
) -> Replay:
    """Return a Replay of the whole transcript. Raises FailureError if it is too long."""
    steps = _whole_steps(history)
    if steps and Quirk.HISTORY_AS_ROOTS in quirks:
        return _as_roots(steps, prompt, system, instructions)
    return _as_text(pb.ConversationState(), steps, prompt, in_prompt=Quirk.FLAT_HISTORY in quirks)


def began_with_roots(checkpoint: pb.ConversationState, system: str) -> bool:
    """Whether we wrote the checkpoint's first root. The service then ignores all rules."""
    return checkpoint.root_prompt_messages_json[:1] == [_id_of(_system_root(system))]


def resumed(
    checkpoint: pb.ConversationState,
    since: Sequence[Message],
    prompt: Content,
    system: str,
    quirks: Quirks,
) -> Replay:
    """Return a Replay of a checkpoint and the messages `since`, or raise if they are too long."""
    roots, blobs = checkpoint.root_prompt_messages_json, {}
    if system and Quirk.HISTORY_AS_ROOTS not in quirks and began_with_roots(checkpoint, system):
        # A checkpoint that 0.1.0 stored has the system prompt only as a root that is ignored.
        root = _instructions_root(system)
        if _id_of(root) not in roots:
            roots.append(_id_of(root))
            blobs[_id_of(root)] = root
    in_prompt = Quirk.HISTORY_PREPENDED not in quirks
    replay = _as_text(checkpoint, _whole_steps(since), prompt, in_prompt=in_prompt)
    return evolve(replay, blobs=blobs)
