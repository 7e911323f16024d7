"""A small program that runs one command, and outlives every process which that command starts.

    keeper DESCRIPTOR FOLDER COMMAND...

The descriptor is a socket to `conform`. The keeper writes one line there: the command's exit
status, or why it could not start. It exits when no descendant is left. A byte from `conform` makes
it kill them all. So does the socket's end, which means that `conform` was killed; the keeper then
removes the folder too.

On Linux the keeper adopts orphans, so a daemon cannot slip away. Elsewhere it knows only the
command's process group. It imports only the standard library, since it starts once per scenario.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.02


def proc_file(pid: int | str, name: str) -> bytes:
    """Return a file of /proc, or nothing if the process is gone or the system has no such file."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:  # noqa: PTH123 - quicker
        return file.read()
    return b""


def descendants(root: int) -> list[int]:
    """Return the live processes below this one. Without /proc there are none."""
    children: dict[int, list[int]] = {}
    with suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - likewise
            if fields := proc_file(name, "stat").rpartition(b")")[2].split():
                children.setdefault(int(fields[1]), []).append(int(name))
    family = [root]
    for pid in family:
        family += children.pop(pid, [])
    return family[1:]


if sys.platform != "win32":

    def _signal_group(group: int, number: int) -> bool:
        try:
            os.killpg(group, number)
        except OSError:
            return False
        return True

    def _kill_when_told(line: int, group: int, abandoned: threading.Event) -> None:
        try:
            order = os.read(line, 1)
        except OSError:
            order = b""
        if not order:
            abandoned.set()
        _signal_group(group, signal.SIGKILL)
        # Again and again, since one may fork in the meantime. The main thread ends the process.
        while True:
            for pid in descendants(os.getpid()):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)

    def _keep(line: int, folder: str, command: list[str]) -> None:
        os.set_inheritable(line, False)
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # Python ignores these two, and a program that it starts would inherit that.
        usual = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            first = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=usual)
        except OSError as error:
            os.write(line, f"{error.strerror}\n".encode())
            return
        os.closerange(0, 3)
        abandoned = threading.Event()
        threading.Thread(target=_kill_when_told, args=(line, first, abandoned), daemon=True).start()
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == first:
                    with suppress(OSError):
                        os.write(line, b"%d\n" % os.waitstatus_to_exitcode(status))
        while sys.platform != "linux" and _signal_group(first, 0):
            time.sleep(_POLL_SECONDS)
        if abandoned.is_set():
            import shutil

            shutil.rmtree(folder, ignore_errors=True)

    if __name__ == "__main__":
        _keep(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
