"""Blobs in memory, within one budget for the process.

A run's own blobs are never evicted: those that find no room go to its spill file. What is only a
copy of the store's is evicted first, and read again when it is needed.
"""

import hashlib
import os
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Protocol

import trio
from attrs import define, field

from bridge.model.content import JsonObject
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import MIB
from bridge.model.settings import Settings
from bridge.store.disk import use_storage
from bridge.system.files import state_folder

# For one set, in memory and spilled together.
_MAX_BYTES = 512 * MIB
_MAX_ENTRIES = 65536
_LONGEST_PLAIN_ID = 64
_SPILL = "The file for blobs that overflow memory"

Reader = Callable[[bytes], Awaitable[bytes | None]]


class Blobs(Protocol):
    async def get(self, blob_id: bytes) -> bytes | None: ...

    async def put(self, blob_id: bytes, data: bytes) -> str | None:
        """Keep a blob, or return the reason why it cannot be kept."""


def key_of(blob_id: bytes) -> bytes:
    """Return a blob's key: its id's length in four bytes, then the id or a long id's digest."""
    is_long = len(blob_id) > _LONGEST_PLAIN_ID
    return len(blob_id).to_bytes(4) + (hashlib.sha256(blob_id).digest() if is_long else blob_id)


@define
class _Shelf:
    used: float = 0
    blobs: dict[bytes, bytes] = field(factory=dict)


class BlobPool:
    """The memory budget for blobs, and the copies of stored ones. The process has one.

    Copies are shelved by their conversation's revision, so a blob that another process has
    rewritten is never served stale.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # The least recently used comes first.
        self._shelves: dict[str, _Shelf] = {}
        self._bytes = self._entries = self._evictions = 0
        self.spilled_bytes = self.refusals = 0

    def stats(self) -> JsonObject:
        return {
            "entries": self._entries,
            "bytes": self._bytes,
            "spilled_bytes": self.spilled_bytes,
            "evictions": self._evictions,
            "refusals": self.refusals,
        }

    def reserve(self, size: int) -> bool:
        budget, entries = self.settings.blob_memory, self.settings.blob_entries
        while self._bytes + size > budget or self._entries >= entries:
            if size > budget or not self._shelves:
                return False
            revision, shelf = next(iter(self._shelves.items()))
            if shelf.blobs:
                self.free(shelf.blobs.popitem()[1])
                self._evictions += 1
            else:
                del self._shelves[revision]
        self._bytes += size
        self._entries += 1
        return True

    def free(self, data: bytes) -> None:
        self._bytes -= len(data)
        self._entries -= 1

    def _shelf(self, revision: str) -> dict[bytes, bytes]:
        shelf = self._shelves[revision] = self._shelves.pop(revision, _Shelf())
        shelf.used = trio.current_time()
        return shelf.blobs

    async def read_through(self, revision: str, read: Reader, key: bytes) -> bytes | None:
        data = self._shelf(revision).get(key)
        if data is None and (data := await read(key)) is not None:
            self.shelve(revision, {key: data})
        return data

    def shelve(self, revision: str, blobs: Mapping[bytes, bytes | None]) -> None:
        """Keep copies of stored blobs. A value of None drops that blob's copy."""
        for key, data in blobs.items():
            if (old := self._shelf(revision).pop(key, None)) is not None:
                self.free(old)
            if data is not None and self.reserve(len(data)):
                self._shelf(revision)[key] = data

    def carry_over(self, revision: str, successor: str) -> None:
        self._shelf(successor).update(self._shelves.pop(revision, _Shelf()).blobs)

    def forget(self, revision: str) -> None:
        for data in self._shelves.pop(revision, _Shelf()).blobs.values():
            self.free(data)

    @property
    def next_expiry(self) -> float:
        """The earliest time at which `expire` can have something to forget."""
        used = (shelf.used for shelf in self._shelves.values())
        return next(used, trio.current_time()) + self.settings.blob_idle

    def expire(self) -> bool:
        """Forget what has been idle for too long, and return whether any copies are left."""
        for revision, shelf in list(self._shelves.items()):
            if shelf.used + self.settings.blob_idle <= trio.current_time():
                self.forget(revision)
        return bool(self._shelves)


class _Spill:
    """A nameless file for the blobs that find no room in memory, so a crash leaves nothing.

    Its BlobSet owns it. The file is made on first use.
    """

    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        # A thread that was given up on may still be at work.
        self._lock = threading.Lock()

    async def append(self, blobs: Sequence[bytes]) -> list[tuple[int, int]]:
        """Write the blobs, and return the offset and size of each."""
        return await use_storage(_SPILL, lambda: list(map(self._append, blobs)))

    async def read(self, offset: int, size: int) -> bytes:
        return await use_storage(_SPILL, lambda: self.read_blocking(offset, size))

    def _append(self, data: bytes) -> tuple[int, int]:
        import tempfile

        with self._lock:
            if self._file is None:
                # Not the system's temporary folder, which is often in memory.
                folder = self._folder()
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115 - kept
            offset, rest = self._file.seek(0, os.SEEK_END), memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
            return offset, len(data)

    def read_blocking(self, offset: int, size: int) -> bytes:
        with self._lock:
            if self._file:
                self._file.seek(offset)
                if len(data := self._file.read(size)) == size:
                    return data
            raise OSError("it was cut short")

    def close(self) -> None:
        file, self._file = self._file, None
        # Otherwise the thread that has the lock drops the last reference, which closes it.
        if file and not self._lock.locked():
            file.close()


class BlobSet:
    """The blobs that one attempt can read: its own, and the stored ones that `behind` gives.

    A lease owns it until the turn is saved.
    """

    def __init__(self, pool: BlobPool, behind: Reader | None = None) -> None:
        self._pool = pool
        self._behind = behind
        self._memory: dict[bytes, bytes] = {}
        self._spill = _Spill(partial(state_folder, pool.settings))
        self._spilled: dict[bytes, tuple[int, int]] = {}
        self._spilled_bytes = 0
        self.size = 0
        self.has_refused = False

    async def get(self, blob_id: bytes) -> bytes | None:
        key = key_of(blob_id)
        if key in self._memory:
            return self._memory[key]
        if key in self._spilled:
            return await self._spill.read(*self._spilled[key])
        return await self._behind(key) if self._behind else None

    async def has(self, blob_id: bytes) -> bool:
        return key_of(blob_id) in self._spilled or await self.get(blob_id) is not None

    async def put(self, blob_id: bytes, data: bytes) -> str | None:
        try:
            await self.admit({blob_id: data})
        except FailureError as error:
            self.has_refused = True
            return error.failure.message
        return None

    async def admit(self, blobs: Mapping[bytes, bytes]) -> None:
        """Keep all of these blobs, or none and raise FailureError."""
        reserved: dict[bytes, bytes] = {}
        overflow: dict[bytes, bytes] = {}
        try:
            self._check(blobs)
            for blob_id, data in blobs.items():
                (reserved if self._pool.reserve(len(data)) else overflow)[key_of(blob_id)] = data
            places = await self._spill.append(list(overflow.values())) if overflow else []
        except BaseException as error:
            self._pool.refusals += isinstance(error, FailureError)
            for data in reserved.values():
                self._pool.free(data)
            raise
        for key in (*reserved, *overflow):
            self._spilled.pop(key, None)
            if (old := self._memory.pop(key, None)) is not None:
                self._pool.free(old)
                self.size -= len(old)
        self._memory |= reserved
        self._spilled.update(zip(overflow, places, strict=True))
        self._count_spilled(sum(map(len, overflow.values())))
        self.size += sum(map(len, blobs.values()))

    def _count_spilled(self, size: int) -> None:
        self._spilled_bytes += size
        self._pool.spilled_bytes += size

    def _check(self, blobs: Mapping[bytes, bytes]) -> None:
        sizes, limit = list(map(len, blobs.values())), self._pool.settings.blob_size
        if max(sizes, default=0) > limit:
            problem = f"A blob of {max(sizes)} bytes is over the limit of {limit} (--blob-size)."
            raise failed(Code.LIMIT_EXCEEDED, problem)
        entries = len(self._memory) + len(self._spilled) + len(sizes)
        if self.size + sum(sizes) > _MAX_BYTES or entries > _MAX_ENTRIES:
            problem = f"A run may hold {_MAX_ENTRIES} blobs, of {_MAX_BYTES // MIB} MiB in all."
            raise failed(Code.LIMIT_EXCEEDED, problem)

    def items(self) -> Callable[[], Iterator[tuple[bytes, bytes]]]:
        """Return what gives the set's own blobs as they are now, by key. Iterating blocks."""
        memory, spilled, spill = dict(self._memory), dict(self._spilled), self._spill
        return lambda: (
            (key, memory[key] if key in memory else spill.read_blocking(*spilled[key]))
            for key in (*memory, *spilled)
        )

    def close(self, stored_as: str | None = None) -> None:
        """Free the blobs. If the revision `stored_as` holds them, they stay as copies."""
        for data in self._memory.values():
            self._pool.free(data)
        if stored_as:
            self._pool.shelve(stored_as, dict.fromkeys(self._spilled) | self._memory)
        self._count_spilled(-self._spilled_bytes)
        self._spill.close()
        self._memory, self._spilled, self.size = {}, {}, 0
