"""The fake model's memory, which is nothing but the blobs that the client holds.

At a handshake, `read_history` fetches the blobs that the run's state names. During the run, text
and tool results collect in the call's ModelTurn. `save` writes them to the client as new blobs, and
`checkpoint` names the old and the new. A checkpoint carries a hash of its roots, the seal, by which
a later run tells it from a history that the client built.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from bridge.pb.conversation_pb2 import (
    ConversationState,
    ConversationStep,
    ConversationTurn,
    KvClientMessage,
    KvServerMessage,
    UserMessage,
)
from bridge.pb.run_pb2 import AgentServerMessage
from bridge.testing import wire
from bridge.testing.call import RunCall
from bridge.testing.inbox import OpenKv
from bridge.testing.report import clip, keep
from bridge.testing.request import check_roots, text_of

# Our own ids hold their blob's hash, so that a fake started later can still verify them.
_OWN_ID = b"fake-blob:"
_ID_PADDING = {"opaque": b"", "long": b"." * 2000}
# Fields of a checkpoint that no schema has: the seal, and the answer of `is_seeded`.
_SEAL_FIELD, _SEEDED_FIELD = 1999, 1998
_KEPT_PREPENDED = 5
_COLOURS = {
    "ff0000": "red",
    "00a000": "green",
    "0000ff": "blue",
    "ffff00": "yellow",
    "000000": "black",
}
_ENTRY = re.compile(r'(?ms)^<((\w+)(?:-\w+)?)(?: name="([^"]*)")?[^>\n]*>\n(.*?)\n</\1>$')
_KV_BATCH = 64
# A flood of output is not kept whole, or the fake's memory would grow with it.
MAX_SAID_CHARACTERS = 64 << 20
REMEMBERED_CHARACTERS = 64 << 10
_CHARACTERS_PER_TOKEN = 4

_Parsed = TypeVar("_Parsed", bound=Message)


def tokens(characters: int) -> int:
    return -(-characters // _CHARACTERS_PER_TOKEN)


def blob_id(data: bytes, style: str) -> bytes:
    hashed = hashlib.sha256(data).digest()
    return hashed if style == "sha256" else _OWN_ID + hashed + _ID_PADDING[style]


def _seal(roots: Sequence[bytes]) -> bytes:
    return hashlib.sha256(b"".join(roots)).digest()


def is_our_checkpoint(state: ConversationState) -> bool:
    """Whether the state has our seal. One more root is allowed, as some clients add their rules."""
    roots, seal = state.root_prompt_messages_json, wire.unknown_fields(state).get(_SEAL_FIELD)
    return seal in (_seal(roots), _seal(roots[:-1]))


def is_seeded(state: ConversationState) -> bool:
    """Whether the conversation began with roots that the client built."""
    if is_our_checkpoint(state):
        return wire.unknown_fields(state).get(_SEEDED_FIELD) != b"no"
    return bool(state.root_prompt_messages_json)


async def _ask_kv(call: RunCall, requests: Sequence[KvServerMessage]) -> list[KvClientMessage]:
    asked: list[OpenKv] = []
    for start in range(0, len(requests), _KV_BATCH):
        batch = requests[start : start + _KV_BATCH]
        for request in batch:
            request.id = call.inbox.new_id("kv")
            if call.service.kv_metadata == "required":
                request.span_context = b"span"
        frames = call.prepare(*(AgentServerMessage(kv_server_message=each) for each in batch))
        asked.extend(call.inbox.kv[request.id] for request in batch)
        await call.send_bytes([frames])
        await call.changes.until(lambda: all(e.answer is not None for e in asked[-_KV_BATCH:]))
    return [each.answer for each in asked if each.answer is not None]


async def _fetch(call: RunCall, ids: Sequence[bytes]) -> list[bytes]:
    requests = [KvServerMessage(get_blob_args={"blob_id": each}) for each in ids]
    blobs = []
    for wanted, answer in zip(ids, await _ask_kv(call, requests), strict=True):
        data = answer.get_blob_result.blob_data
        hashed = hashlib.sha256(data).digest()
        if wanted == hashed or wanted.startswith(_OWN_ID + hashed):
            blobs.append(data)
        elif data:
            call.referee.breach("blob_hash", f"blob {wanted.hex()[:64]} has another SHA-256")
            blobs.append(data)
        else:
            if answer.get_blob_result.HasField("blob_data"):
                call.referee.breach("empty_blob", "a miss is answered with blob_data unset")
            call.referee.breach("blob_missing", f"Blob not found: {wanted.hex()[:64]}")
    return blobs


async def read_history(call: RunCall) -> None:
    """Fetch and verify every blob that the state names."""
    record, service, state = call.record, call.service, call.request.state
    blobs = await _fetch(call, state.root_prompt_messages_json)
    record.root_bytes = sum(map(len, blobs))
    roots = []
    for number, blob in enumerate(blobs):
        try:
            roots.append(json.loads(blob.decode(), parse_constant=wire.refuse_constant))
        except (ValueError, RecursionError):
            call.referee.breach("root_shape", f"root {number} is not JSON in UTF-8")
    record.roots = clip(roots)
    messages = check_roots(roots, call.request.is_third_party, call.referee)
    call.turn.earlier = [message for message in messages if _is_read(call, message)]
    call.turn.earlier += [_user_root(each.text) for each in _kept_prepended(call)]
    is_too_large = service.max_root_bytes is not None and record.root_bytes > service.max_root_bytes
    if is_too_large and not record.from_checkpoint:
        sizes = f"{record.root_bytes} bytes of roots, of {service.max_root_bytes}"
        call.referee.breach("replay_limit", f"the replay is too large: {sizes}")
    await _read_turns(call)


def _is_read(call: RunCall, root: dict[str, Any]) -> bool:
    service, from_checkpoint = call.service, call.record.from_checkpoint
    if root["role"] == "system":
        return service.system_from == "anywhere"
    if from_checkpoint:
        return root["role"] != "user" or service.checkpoints == "whole"
    return service.history_from != "prompt"


async def _read_turns(call: RunCall) -> None:
    blobs = await _fetch(call, call.request.state.turns)
    turns = [_parse(call, ConversationTurn, blob).agent_conversation_turn for blob in blobs]
    prompts = await _fetch(call, [turn.user_message for turn in turns if turn.user_message])
    for step in await _fetch(call, [step for turn in turns for step in turn.steps]):
        _parse(call, ConversationStep, step)
    call.record.turns = []
    for prompt in prompts:
        keep(call.record.turns, clip(_parse(call, UserMessage, prompt).text))


def _parse(call: RunCall, kind: type[_Parsed], blob: bytes) -> _Parsed:
    try:
        return kind.FromString(blob)
    except DecodeError:
        call.referee.breach("root_shape", f"a blob under turns is not a {kind.__name__}")
        return kind()


def note_text(call: RunCall, text: str) -> None:
    call.turn.output_characters += len(text)
    if call.turn.said is not None and call.turn.output_characters <= MAX_SAID_CHARACTERS:
        stretch = call.inbox.exec_count + len(call.record.builtins) + len(call.record.queries)
        stretch += call.turn.shown_calls + len(call.turn.steers)
        call.turn.said.setdefault(stretch, []).append(text)
    if (room := REMEMBERED_CHARACTERS - len(call.turn.unfiled_text)) > 0:
        call.turn.unfiled_text += text[:room]


def _user_root(text: str) -> dict[str, Any]:
    return {"role": "user", "content": [{"type": "text", "text": text}]}


def note_user(call: RunCall, message: UserMessage) -> None:
    file_assistant_message(call)
    call.turn.new.append(_user_root(message.text))


def _kept_prepended(call: RunCall) -> list[UserMessage]:
    is_taken = call.service.history_from == "anywhere"
    return call.request.prepended[-_KEPT_PREPENDED:] if is_taken else []


def note_prepended(call: RunCall) -> None:
    kept = _kept_prepended(call)
    if lost := len(call.request.prepended) - len(kept):
        call.referee.breach("disputed_form", f"{lost} prepended messages are ignored")
    for message in kept:
        note_user(call, message)


def file_assistant_message(call: RunCall, tool_calls: Sequence[dict[str, Any]] = ()) -> None:
    """Turn the text that was sent since the last message, and these calls, into a message."""
    text, call.turn.unfiled_text = call.turn.unfiled_text, ""
    if content := [*([{"type": "text", "text": text}] if text else []), *tool_calls]:
        call.turn.new.append({"role": "assistant", "content": content})


async def save(call: RunCall, whole_turn: bool = False) -> None:
    """Write this run's new messages to the client, as blobs for the next checkpoint."""
    turn, style = call.turn, call.service.blob_ids
    file_assistant_message(call)
    blobs = [wire.json_bytes(message) for message in turn.new[len(turn.saved_roots) :]]
    turn.saved_roots += [blob_id(blob, style) for blob in blobs]
    turn.saved_bytes += sum(map(len, blobs))
    if whole_turn and call.request.message and not turn.saved_turns:
        asked = call.request.message
        prompt = UserMessage(text=asked.text, message_id=asked.message_id).SerializeToString()
        answer = "".join(text_of(m) for m in turn.new if m["role"] == "assistant")
        step = ConversationStep(assistant_message={"text": answer}).SerializeToString()
        agent_turn = {"user_message": blob_id(prompt, style), "steps": [blob_id(step, style)]}
        structure = ConversationTurn(agent_conversation_turn=agent_turn).SerializeToString()
        blobs += [prompt, step, structure]
        turn.saved_turns.append(blob_id(structure, style))
    sets = [{"blob_id": blob_id(blob, style), "blob_data": blob} for blob in blobs]
    await _ask_kv(call, [KvServerMessage(set_blob_args=each) for each in sets])


def checkpoint(
    call: RunCall, pending: int = 0, used: int | None = None, limit: int | None = None
) -> AgentServerMessage:
    before = call.request.state
    roots = [*before.root_prompt_messages_json, *call.turn.saved_roots]
    size = call.record.root_bytes + call.turn.saved_bytes
    state = ConversationState(
        root_prompt_messages_json=roots,
        turns=[*before.turns, *call.turn.saved_turns],
        pending_tool_calls=[wire.json_bytes({"pending": number}) for number in range(pending)],
        token_details={
            "used_tokens": tokens(size) if used is None else used,
            "max_tokens": call.service.context_limit if limit is None else limit,
        },
    )
    state.MergeFromString(wire.field(_SEAL_FIELD, _seal(roots)))
    state.MergeFromString(wire.field(_SEEDED_FIELD, b"yes" if is_seeded(before) else b"no"))
    return AgentServerMessage(conversation_checkpoint_update=state)


def _remembered(call: RunCall) -> Iterator[tuple[str, str]]:
    """Yield each earlier message's role and text, also from a history that was sent as text."""
    for message in call.turn.earlier:
        text = text_of(message)
        if not text.startswith("This is a record of our conversation"):
            yield message["role"], text
            continue
        for _, kind, name, said in _ENTRY.findall(text):
            if kind == "tool_used":
                yield "assistant", f"[call {name} {said}]"
            else:
                yield kind.partition("_")[0], said


def transcript(call: RunCall) -> str:
    return "".join(f"{role}: {text}\n" for role, text in _remembered(call))


def _palette(image: bytes) -> list[str]:
    """Name the plain colours in a PNG's palette, which is all that the fake model can see."""
    head, _, rest = image[:1024].partition(b"PLTE")
    colours = rest[: int.from_bytes(head[-4:])].hex(" ", 3).split()
    return [_COLOURS[colour] for colour in colours if colour in _COLOURS]


def known(call: RunCall) -> str:
    """Return all that has reached the model, except the prompt."""
    colours = [name for image in call.turn.images for name in _palette(image)]
    turn = call.turn
    return "\n".join([*call.request.rules, transcript(call), *turn.results, *turn.steers, *colours])


def recall(call: RunCall) -> str:
    """Return the latest of the earlier statements that share most words with the prompt."""
    wanted = _words(call.request.prompt)
    best, most = "I was never told.", 1
    for role, text in _remembered(call):
        for line in text.splitlines():
            shared = len(wanted & _words(line))
            if shared >= most and role != "assistant" and "?" not in line:
                best, most = line, shared
    return best


def _words(text: str) -> set[str]:
    unmarked = re.sub(r"\[\[scenario:[^]]*]]", "", text.lower())
    return set(re.findall(r"\w{4,}", unmarked))
