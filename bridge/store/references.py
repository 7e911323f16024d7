"""Finds the blobs that nothing refers to.

Our schema knows only some of the fields that hold ids, so this takes anything that looks like one
for a reference: a protobuf field with an id's bytes, or an id in text, plain, hex or base64.
"""

import base64
import re
import time
from collections.abc import Callable, Iterable, Iterator

from bridge.store.blobs import key_of

_WORD = re.compile(rb"[\w+/-]{8,}")


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _spellings(blob_id: bytes) -> Iterator[bytes]:
    yield blob_id
    yield blob_id.hex().encode()
    yield base64.b64encode(blob_id).rstrip(b"=")
    yield base64.urlsafe_b64encode(blob_id).rstrip(b"=")


def _fields(data: bytes, length: int) -> Iterator[bytes]:
    prefix = _varint(length)
    # Matches may overlap. Only a pattern that starts with a plain byte is searched for quickly.
    for match in re.finditer(b"%s(?=%s)" % (re.escape(prefix[:1]), re.escape(prefix[1:])), data):
        start = match.start() + len(prefix)
        yield data[start : start + length]


def unreachable(
    checkpoints: Iterable[bytes],
    keys: Iterable[bytes],
    also_kept: Iterable[bytes],
    read: Callable[[bytes], bytes],
    seconds: float,
) -> set[bytes]:
    """Return the keys that nothing leads to, or none if that takes over `seconds` to find out."""
    deadline = time.monotonic() + seconds
    unseen = set(keys)
    lengths = {int.from_bytes(key[:4]) for key in unseen}
    by_word = {word: key for key in unseen for word in _spellings(key[4:])}

    def cited(data: bytes) -> set[bytes]:
        found = {key_of(field) for length in lengths for field in _fields(data, length)}
        return found | {by_word[word] for word in _WORD.findall(data) if word in by_word}

    pending = set(also_kept).union(*map(cited, checkpoints)) & unseen
    unseen -= pending
    while pending and unseen:
        if time.monotonic() > deadline:
            return set()
        found = cited(read(pending.pop())) & unseen
        unseen -= found
        pending |= found
    return unseen
