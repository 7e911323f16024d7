"""Reads and changes files whose paths have been checked. These calls block."""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bridge.model.json_text import whole_unicode
from bridge.model.outcomes import ToolError

_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
# A pipe must not block its opening.
_READING = os.O_RDONLY | _NO_FOLLOW | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


@contextmanager
def _in_folder(path: Path, *, create: bool = False) -> Iterator[tuple[int | None, Path]]:
    """The path's folder, and its name there. A link that has appeared since the check fails."""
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
    """At most `limit` bytes, and the file's size."""
    with _in_folder(path) as (folder, name):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise ToolError(f"{whole_unicode(path.name)} is {kind}.")
        with os.fdopen(os.open(name, _READING, dir_fd=folder), "rb") as file:
            data = file.read(limit) or b""
            return data, max(len(data), os.fstat(file.fileno()).st_size)


def write_file(path: Path, data: bytes) -> None:
    """Atomic, and keeps the mode and, if it may, the owner."""
    with _in_folder(path, create=True) as (folder, name):
        before = None
        with suppress(FileNotFoundError):
            before = os.lstat(name, dir_fd=folder)
        if before and not (
            stat.S_ISREG(before.st_mode) and os.access(name, os.W_OK, dir_fd=folder)
        ):
            raise PermissionError(errno.EACCES, "the file is not writable")
        temporary = name.with_name(f".caret-{secrets.token_hex(8)}.tmp")
        descriptor = os.open(temporary, _CREATING, 0o600 if before else 0o666, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if sys.platform != "win32":
                    if before:
                        with suppress(OSError):
                            os.fchown(descriptor, before.st_uid, before.st_gid)
                        os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
                os.fsync(descriptor)
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise


def make_parents(path: Path) -> None:
    with _in_folder(path, create=True):
        pass


def delete_file(path: Path) -> None:
    with _in_folder(path) as (folder, name):
        os.unlink(name, dir_fd=folder)
