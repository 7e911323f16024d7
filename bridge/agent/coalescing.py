"""Evens out the sizes of deltas, before the Turn decodes them.

The small ones of one read are joined, which cuts the CPU time of a flood to a quarter. A huge one
is split, so that other runs get turns, and a host that is behind holds the rest back. A Flow says
which deltas may wait for those of the next read.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from bridge.model.limits import KIB
from bridge.pb import run_pb2

_MAX_BYTES = 16 * KIB
_HEAD_BYTES = 6
_KINDS = {0x0A: "text_delta", 0x22: "thinking_delta"}
# How a message starts that holds one short delta and nothing else: three nested tags, each with a
# one-byte length. The value is the delta's kind and the length of the whole message.
_HEADS = {
    bytes([0x0A, size + 4, tag, size + 2, 0x0A, size]): (kind, size + _HEAD_BYTES)
    for tag, kind in _KINDS.items()
    for size in range(1, 124)
}
# An envelope's flags and length, and a whole message that only counts under 128 tokens.
_PREFIX_BYTES = 5
_TOKEN_COUNT = bytes([0, 0, 0, 0, 6, 0x0A, 4, 0x42, 2, 0x08])


class Flow:
    """The kind of delta that an attempt has just shown. More of that kind is not urgent."""

    def __init__(self) -> None:
        # Empty if something else has come since, or a message has only partly come.
        self.kind = ""

    def may_wait(self, data: bytes) -> bool:
        """Whether these are whole envelopes, with only short deltas of that kind, and counts."""
        at = 0
        while self.kind and at < len(data):
            start = at + _PREFIX_BYTES
            size = int.from_bytes(data[at:start])
            is_delta = _HEADS.get(data[start : start + _HEAD_BYTES]) == (self.kind, size)
            if not (is_delta or data.startswith(_TOKEN_COUNT, at)):
                return False
            at = start + size
        return at == len(data)


def _joined(kind: str, payloads: list[bytes]) -> bytes:
    if len(payloads) == 1:
        return payloads[0]
    text = b"".join([payload[_HEAD_BYTES:] for payload in payloads])
    return run_pb2.AgentServerMessage(interaction_update={kind: {"text": text}}).SerializeToString()


def _split(payload: bytes) -> Iterator[bytes]:
    try:
        update = run_pb2.AgentServerMessage.FromString(payload).interaction_update
    except DecodeError:
        # The Turn reports the damage.
        yield payload
        return
    kind = update.WhichOneof("message")
    if kind not in _KINDS.values():
        yield payload
        return
    text = getattr(update, kind).text
    for start in range(0, len(text), _MAX_BYTES):
        piece = {kind: {"text": text[start : start + _MAX_BYTES]}}
        yield run_pb2.AgentServerMessage(interaction_update=piece).SerializeToString()


def coalesced(payloads: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the messages with their deltas joined or split. An error comes after all of them."""
    held: list[bytes] = []
    held_kind, held_bytes = "", 0
    try:
        for payload in payloads:
            kind, size = _HEADS.get(payload[:_HEAD_BYTES], ("", -1))
            is_delta = size == len(payload)
            if held and (not is_delta or kind != held_kind or held_bytes > _MAX_BYTES):
                yield _joined(held_kind, held)
                held, held_bytes = [], 0
            if is_delta:
                held.append(payload)
                held_kind, held_bytes = kind, held_bytes + size
            elif len(payload) > _MAX_BYTES:
                yield from _split(payload)
            else:
                yield payload
    except Exception:
        if held:
            yield _joined(held_kind, held)
        raise
    if held:
        yield _joined(held_kind, held)
