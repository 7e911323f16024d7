"""Reads and changes files whose paths have been checked, and runs such calls in threads.

A command can swap a folder for a link after its path was checked. So each call goes down from the
top of the disk one descriptor at a time, and follows no link.
"""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from bridge.model.json_text import whole_unicode
from bridge.model.outcomes import ToolError
from bridge.system.files import on_disk, once_released

T = TypeVar("T")

_READ_SECONDS = 60
_CHANGE_SECONDS = 30
# Short, since a search may meet many files that are held for good.
_HELD_READ_SECONDS = 0.3
# A workspace that hangs keeps its threads. Taken from Trio's shared ones, they would in the end
# stop every login, save and name lookup.
_THREADS = 32

_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter]("tool threads")
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
# A pipe must not block its opening.
_CAREFULLY = _NO_FOLLOW | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


async def _within(seconds: float, work: Callable[[], T], consequence: str) -> T:
    _limiter.set(limiter := _limiter.get(trio.CapacityLimiter(_THREADS)))
    try:
        return await on_disk(work, seconds, limiter)
    except TimeoutError:
        raise ToolError(f"The workspace did not answer in time.{consequence}", "timeout") from None


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Run blocking work that changes nothing. A cancelled run does not wait for it."""
    return await _within(_READ_SECONDS, partial(function, *arguments), "")


def stop_if_cancelled() -> None:
    """End a long loop under `in_thread` if its call has been cancelled."""
    # It also runs where there is no Trio.
    with suppress(RuntimeError):
        trio.from_thread.check_cancelled()


async def to_its_end(function: Callable[..., T], *arguments: object) -> T:
    """Run a blocking change. A cancelled run waits for it, so that none follows the run's end."""
    await trio.lowlevel.checkpoint_if_cancelled()
    with trio.CancelScope(shield=True):
        work = partial(function, *arguments)
        result = await _within(_CHANGE_SECONDS, work, " The change may still be made.")
    return result  # noqa: RET504 - to mypy, any scope may swallow a cancel


@contextmanager
def in_folder(path: Path, *, create: bool = False) -> Iterator[tuple[int | None, Path]]:
    """Yield the descriptor of a path's folder, and its name there. A link on the way fails."""
    if sys.platform == "win32":
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield None, path
    else:
        flags = os.O_DIRECTORY | _NO_FOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
        folder = os.open("/", flags)
        try:
            for part in path.parts[1:-1]:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=folder)
                outer, folder = folder, os.open(part, flags, dir_fd=folder)
                os.close(outer)
            yield folder, Path(path.name)
        finally:
            os.close(folder)


def read_file(path: Path, limit: int) -> tuple[bytes, int]:
    """Return at most `limit` bytes of a regular file, and its whole size."""
    with in_folder(path) as (folder, name):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise ToolError(f"{whole_unicode(path.name)} is {kind}.")
        opening = partial(os.open, name, os.O_RDONLY | _CAREFULLY, dir_fd=folder)
        with os.fdopen(once_released(path, opening, _HELD_READ_SECONDS), "rb") as file:
            data = file.read(limit) or b""
            return data, max(len(data), os.fstat(file.fileno()).st_size)


def _attributes(descriptor: int) -> dict[str, bytes]:
    """Return a file's extended attributes, which hold its ACL and security label too."""
    if sys.platform == "linux":
        try:
            return {name: os.getxattr(descriptor, name) for name in os.listxattr(descriptor)}
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
    return {}


def make_alike(new: int, old: int) -> bool:
    """Give a new file the owner, attributes and mode of an old one. False if it cannot."""
    if sys.platform == "linux":
        status = os.fstat(old)
        with suppress(OSError):
            os.fchown(new, status.st_uid, status.st_gid)
            wanted, present = _attributes(old), _attributes(new)
            # It may have inherited its folder's ACL.
            for name in present.keys() - wanted.keys():
                os.removexattr(new, name)
            for name, value in wanted.items() - present.items():
                os.setxattr(new, name, value)
            os.fchmod(new, stat.S_IMODE(status.st_mode))
            return True
    return False


def _put(descriptor: int, data: bytes, start: int = 0) -> None:
    os.lseek(descriptor, start, os.SEEK_SET)
    rest = memoryview(data)[start:]
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _replace(folder: int | None, name: Path, data: bytes, old: int | None) -> bool:
    """Replace a file atomically. Return False, with nothing changed, if it would lose metadata."""
    temporary = name.with_name(f".caret-{secrets.token_hex(8)}.tmp")
    try:
        descriptor = os.open(temporary, _CREATING, 0o666 if old is None else 0o600, dir_fd=folder)
    except PermissionError:
        if old is None:
            raise
        return False
    try:
        try:
            _put(descriptor, data)
            if old is not None and not make_alike(descriptor, old):
                return False
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        moving = partial(os.replace, temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        # A virus scanner opens each new file.
        once_released(temporary, moving)
        return True
    except OSError as error:
        # A file that is mounted by itself, as into a container, cannot be replaced.
        if error.errno == errno.EBUSY and old is not None:
            return False
        raise
    finally:
        with suppress(OSError):
            os.unlink(temporary, dir_fd=folder)


def _overwrite(descriptor: int, data: bytes) -> None:
    """Write a file in place. It grows first, so that a full disk is met before anything is lost."""
    size = os.fstat(descriptor).st_size
    try:
        _put(descriptor, data, size)
        os.fsync(descriptor)
    except OSError:
        os.ftruncate(descriptor, size)
        raise
    _put(descriptor, data[:size])
    os.ftruncate(descriptor, len(data))
    os.fsync(descriptor)


def write_file(path: Path, data: bytes) -> None:
    """Change a file's content, and keep its mode, owner, ACL, attributes and hard links.

    It is atomic where a new file can be given all of those. Python can copy an ACL only on Linux.
    """
    with in_folder(path, create=True) as (folder, name):
        try:
            status = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            _replace(folder, name, data, None)
            return
        if not stat.S_ISREG(status.st_mode):
            raise PermissionError(errno.EACCES, "the file is not writable")
        old = once_released(path, partial(os.open, name, os.O_WRONLY | _CAREFULLY, dir_fd=folder))
        try:
            may_replace = sys.platform == "linux" and status.st_nlink == 1
            if not (may_replace and _replace(folder, name, data, old)):
                _overwrite(old, data)
        finally:
            os.close(old)


def make_parents(path: Path) -> None:
    with in_folder(path, create=True):
        pass


def delete_file(path: Path) -> int:
    """Delete a file, and return the size that it had."""
    with in_folder(path) as (folder, name):
        size = os.lstat(name, dir_fd=folder).st_size
        once_released(path, partial(os.unlink, name, dir_fd=folder))
        return size
