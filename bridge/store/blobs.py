"""The blobs of one run."""

from collections.abc import Mapping
from typing import Protocol

from bridge.model.limits import MIB

_MAX_BYTES = 256 * MIB
_MAX_ENTRIES = 65536


class Blobs(Protocol):
    async def get(self, blob_id: bytes) -> bytes | None: ...

    async def put(self, blob_id: bytes, data: bytes) -> str | None:
        """Says why, if the blob cannot be kept."""


class RunBlobs:
    def __init__(self, initial: Mapping[bytes, bytes]) -> None:
        self._blobs = dict(initial)
        self._bytes = 0

    async def get(self, blob_id: bytes) -> bytes | None:
        return self._blobs.get(blob_id)

    async def put(self, blob_id: bytes, data: bytes) -> str | None:
        """Says why, if the blob cannot be kept."""
        size = self._bytes + len(blob_id) + len(data)
        if size > _MAX_BYTES or len(self._blobs) >= _MAX_ENTRIES:
            return "The client's blob store is full."
        self._blobs[blob_id], self._bytes = data, size
        return None
