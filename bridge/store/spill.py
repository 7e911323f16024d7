"""A file without a name, for the blobs that find no room in memory. A crash leaves nothing."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from bridge.store.disk import use_storage

_WHAT = "The file for blobs that overflow memory"


class Spill:
    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        # A thread that was given up on may still be at work.
        self._lock = threading.Lock()

    async def append(self, blobs: Sequence[bytes]) -> list[tuple[int, int]]:
        """The offset and size of each."""
        return await use_storage(_WHAT, lambda: list(map(self._append, blobs)))

    async def read(self, offset: int, size: int) -> bytes:
        return await use_storage(_WHAT, lambda: self.read_blocking(offset, size))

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
