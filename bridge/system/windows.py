"""The calls into Windows itself: job objects, held files, drives and the console."""

import codecs
import ctypes
import errno
import io
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

assert sys.platform == "win32"

T = TypeVar("T")

# From winnt.h and winbase.h. Each `_AT` is a field's place in its structure, in 32-bit words.
CREATE_SUSPENDED = 4
_ACCOUNTING, _ACTIVE_AT = 1, 10
_EXTENDED_LIMITS, _FLAGS_AT, _KILL_ON_JOB_CLOSE = 9, 4, 0x2000
_SET_QUOTA_TERMINATE_AND_RESUME = 0x0901
_READ_DATA, _OPEN_EXISTING, _SHARING_VIOLATION = 1, 3, 32
_DRIVE_REMOTE = 4
_OUTPUT_AND_ERROR, _OBEY_ESCAPES = (-11, -12), 4
_RETRY_SECONDS = 0.05


class _Handle(ctypes.c_void_p):
    """As a result type, a subclass is not turned into an int, which a call would cut to 32 bits."""


_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
for _name in ("CreateJobObjectW", "OpenProcess", "CreateFileW", "GetStdHandle"):
    getattr(_kernel, _name).restype = _Handle


def _checked(result: T) -> T:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class Job:
    """Processes that are killed when `close` is called, or when we are killed ourselves."""

    def __init__(self) -> None:
        self._handle = _checked(_kernel.CreateJobObjectW(None, None))

    def adopt(self, pid: int) -> None:
        """Take in a process that was created suspended, so has no child yet, and let it run."""
        limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()
        limits[_FLAGS_AT] = _KILL_ON_JOB_CLOSE
        size = ctypes.sizeof(limits)
        _checked(_kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, limits, size))
        process = _checked(_kernel.OpenProcess(_SET_QUOTA_TERMINATE_AND_RESUME, False, pid))
        try:
            _checked(_kernel.AssignProcessToJobObject(self._handle, process))
            if status := ctypes.windll.ntdll.NtResumeProcess(process):
                raise ctypes.WinError(ctypes.windll.ntdll.RtlNtStatusToDosError(status))
        finally:
            _kernel.CloseHandle(process)

    def kill(self) -> None:
        _kernel.TerminateJobObject(self._handle, 1)

    def is_empty(self) -> bool:
        counts = (ctypes.c_uint32 * 12)()
        size = ctypes.sizeof(counts)
        _kernel.QueryInformationJobObject(self._handle, _ACCOUNTING, counts, size, None)
        return not counts[_ACTIVE_AT]

    def close(self) -> None:
        handle, self._handle = self._handle, _Handle()
        _kernel.CloseHandle(handle)


def _is_held(path: Path) -> bool:
    """Whether any program has the file open. Python reports that as it does a lack of rights."""
    handle = _kernel.CreateFileW(str(path), _READ_DATA, 0, None, _OPEN_EXISTING, 0, None)
    if handle.value == _Handle(-1).value:
        return ctypes.get_last_error() == _SHARING_VIOLATION
    _kernel.CloseHandle(handle)
    return False


def once_released(path: Path, work: Callable[[], T], seconds: float) -> T:
    """Do `work` on a file that another program may hold for a moment. If it stays held: EBUSY."""
    deadline, was_free = time.monotonic() + seconds, False
    while True:
        try:
            return work()
        except PermissionError:
            is_free = not _is_held(path)
            # Once is no proof: the file may have been let go only just now.
            if is_free and was_free:
                raise
            was_free = is_free
        if not is_free:
            if time.monotonic() > deadline:
                raise OSError(errno.EBUSY, describe(errno.EBUSY), str(path))
            time.sleep(_RETRY_SECONDS)


def describe(number: int) -> str:
    """Return an errno in words. The C library knows none of Winsock's, and garbles EBUSY."""
    if number == errno.EBUSY:
        return "Another program has it open"
    return ctypes.FormatError(number).rstrip(". ") if number >= 10000 else os.strerror(number)


def on_a_drive(folder: Path) -> Path:
    """Return a folder by a drive's letter. Given a share's name, cmd.exe runs in C:\\Windows."""
    if not folder.drive.startswith("\\\\"):
        return folder
    for top in (f"{letter}:\\" for letter in "ZYXWVUTSRQPONMLKJIHGFEDCBA"):
        if _kernel.GetDriveTypeW(top) == _DRIVE_REMOTE:
            share = os.path.realpath(top)
            if folder.is_relative_to(share):
                return top / folder.relative_to(share)
    raise ValueError(f"cmd.exe cannot work in {folder}. Map a drive letter to that share.")


def _as_oem(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("oem", "replace"), error.end


# For a command's output. What is not UTF-8 is from a program that keeps to the console's old page.
OR_OEM = "caret-bridge-oem"
codecs.register_error(OR_OEM, _as_oem)


def prepare_streams() -> None:
    """Make what we print UTF-8 in a pipe or a file too, and have a console obey colours."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for handle in map(_kernel.GetStdHandle, _OUTPUT_AND_ERROR):
        if _kernel.GetConsoleMode(handle, ctypes.byref(mode := ctypes.c_uint32())):
            _kernel.SetConsoleMode(handle, mode.value | _OBEY_ESCAPES)
