"""A Windows job object, which kills its processes when we close it or are killed ourselves."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# From winnt.h. JOBOBJECT_EXTENDED_LIMIT_INFORMATION has its flags after two 64-bit numbers.
_EXTENDED_LIMITS, _FLAGS_AT, _KILL_ON_JOB_CLOSE = 9, 4, 0x2000
_SET_QUOTA_AND_TERMINATE = 0x0101


@contextmanager
def in_job(pid: int) -> Iterator[None]:
    """Put a process, and all that it starts from now on, in a job. Raises OSError."""
    if sys.platform != "win32":
        raise NotImplementedError
    else:
        kernel, handle = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.c_void_p
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = handle
        limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()
        limits[_FLAGS_AT] = _KILL_ON_JOB_CLOSE
        job = handle(kernel.CreateJobObjectW(None, None))
        process = handle(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        try:
            if not (
                kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
                and kernel.AssignProcessToJobObject(job, process)
            ):
                raise ctypes.WinError(ctypes.get_last_error())
            yield
        finally:
            kernel.CloseHandle(process)
            kernel.CloseHandle(job)
