"""What is at one path at one moment. These calls block, and follow no link."""

import errno
import os
import stat
import sys
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from bridge.builtin_tools.changes.objects import object_id
from bridge.builtin_tools.disk import in_folder
from bridge.model.limits import MIB

MAX_FILE_BYTES = 64 * MIB
_READING = os.O_RDONLY
for _flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"):
    _READING |= getattr(os, _flag, 0)
_UNCOPIED = "?"
_SECOND = 10**9
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND

# What changes whenever a file does. No program can set a ctime back.
identity = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
Keep = Callable[[bytes], None]


class State(NamedTuple):
    """A file, a link or a folder. None stands for a path with nothing at it."""

    mode: int
    # The id of its bytes or its target. A folder has none.
    oid: str = ""
    size: int = 0

    @classmethod
    def of(cls, mode: int, data: bytes) -> "State":
        return cls(mode, object_id(data), len(data))

    @classmethod
    def uncopied(cls, status: os.stat_result) -> "State":
        """Stand for what is too large or unreadable, so that a change to it still shows."""
        # What passes through a pipe changes its times.
        stamp = 0 if stat.S_ISFIFO(status.st_mode) else hash(identity(status))
        return cls(status.st_mode, f"{_UNCOPIED}{stamp}")


def is_folder(state: State | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)


def is_file(state: State | None) -> bool:
    """Whether it is anything but a folder."""
    return state is not None and not stat.S_ISDIR(state.mode)


def is_uncopied(state: State | None) -> bool:
    return state is not None and state.oid.startswith(_UNCOPIED)


def changed_at(status: os.stat_result) -> int:
    return status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns


def is_before(file_time: int, moment: int) -> bool:
    """Whether a file's time is surely before a moment, though the disk's clock moves in ticks."""
    return file_time < moment - (_FINE_TICK if file_time % _SECOND else _COARSE_TICK)


def content_of(folder: int | None, name: str, status: os.stat_result) -> bytes | None:
    """Return a file's bytes or a link's target, or None if they cannot be copied."""
    try:
        if stat.S_ISLNK(status.st_mode):
            return os.fsencode(os.readlink(name, dir_fd=folder))
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
            with os.fdopen(os.open(name, _READING, dir_fd=folder), "rb") as file:
                data = file.read(status.st_size + 1) or b""
                if len(data) > status.st_size:
                    data += file.read(MAX_FILE_BYTES) or b""
            return data if len(data) <= MAX_FILE_BYTES else None
    except OSError:
        pass
    return None


def state_at(path: Path, keep: Keep | None = None) -> State | None:
    """Return what is at a path, and give its bytes to `keep`. Behind a link there is nothing."""
    try:
        with in_folder(path) as (folder, name):
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISDIR(status.st_mode):
                return State(status.st_mode)
            data = content_of(folder, str(name), status)
    except OSError as error:
        is_absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
        return None if is_absent else State(0, _UNCOPIED)
    if data is None:
        return State.uncopied(status)
    if keep:
        keep(data)
    return State.of(status.st_mode, data)
