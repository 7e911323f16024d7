"""One Git process for the object store. These calls block, each with a deadline, and raise OSError.

A read or a write on a pipe takes no timeout on every system. So a thread watches the process, and
kills it and its children when a wait has lasted too long, which ends that wait.
"""

import atexit
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bridge.system.process import child_environment

if sys.platform == "win32":
    from bridge.system import windows

_GIT_SECONDS = 120
_WATCH_SECONDS = 1
_REAP_SECONDS = 5
_LATE = "Git did not answer in time"

_running: set["GitProcess"] = set()


@atexit.register
def _kill_all() -> None:
    """A thread that still waits for Git stops with the bridge, and Git would stay."""
    for process in list(_running):
        process.kill()


class GitProcess:
    """A running Git, which its owner must `finish`. It reads none of the user's config.

    `hung` is set when a deadline passes. No Git starts after that, so one wait is all it costs.
    """

    def __init__(
        self, git: str, arguments: str, folder: Path, hung: threading.Event, **more: str
    ) -> None:
        self._hung, self._deadline, self._over = hung, math.inf, threading.Event()
        if hung.is_set():
            raise OSError(_LATE)
        inherited = child_environment().items()
        variables = {name: value for name, value in inherited if name in {"PATH", "SYSTEMROOT"}}
        variables |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C", **more}
        flags, umask = 0, 0o077
        if sys.platform == "win32":
            # The git.exe on PATH only starts the real one.
            self._job, flags, umask = windows.Job(), windows.CREATE_SUSPENDED, -1
        self._process = subprocess.Popen(
            [git, "-c", "core.fsmonitor=", "-c", "core.compression=1", *arguments.split()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=variables,
            umask=umask,
            creationflags=flags,
            # A Ctrl-C at the terminal cancels the turn, whose changes must still be recorded.
            start_new_session=True,
        )
        _running.add(self)
        try:
            if sys.platform == "win32":
                self._job.adopt(self._process.pid)
            threading.Thread(target=self._watch, daemon=True).start()
        except (OSError, RuntimeError):
            self._close()
            raise OSError("Git could not be started") from None

    def _watch(self) -> None:
        while not self._over.wait(_WATCH_SECONDS):
            if time.monotonic() > self._deadline:
                self._hung.set()
                self.kill()

    def kill(self) -> None:
        if sys.platform == "win32":
            self._job.kill()
            self._process.kill()
        # Once it has been reaped, its id may be another's.
        elif self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        self._deadline = time.monotonic() + _GIT_SECONDS
        try:
            yield
        finally:
            self._deadline = math.inf
            if self._hung.is_set():
                raise OSError(_LATE)

    def send(self, *parts: bytes) -> None:
        assert self._process.stdin
        # If Git has failed, `finish` gives its reason.
        with self._in_time(), suppress(BrokenPipeError):
            self._process.stdin.writelines(parts)

    def ask(self, oid: str) -> bytes | None:
        """Return an object from `cat-file --batch`, if it has it."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin
        assert stdout
        with self._in_time():
            stdin.write(f"{oid}\n".encode())
            stdin.flush()
            size = stdout.readline().rpartition(b" ")[2].strip()
            return stdout.read(int(size) + 1)[:-1] if size.isdigit() else None

    def finish(self, given: bytes = b"") -> bytes:
        """Send the last input, and return the output."""
        try:
            with self._in_time():
                output, errors = self._process.communicate(given, _GIT_SECONDS + _REAP_SECONDS)
        except subprocess.TimeoutExpired:
            raise OSError(_LATE) from None
        finally:
            self._close()
        if self._process.returncode:
            said = errors.decode(errors="replace").strip().partition("\n")[0]
            raise OSError(f"Git failed ({said[:200] or self._process.returncode})")
        return output

    def _close(self) -> None:
        self._over.set()
        self.kill()
        _running.discard(self)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_REAP_SECONDS)
        if sys.platform == "win32":
            self._job.close()
        for pipe in filter(None, [self._process.stdin, self._process.stdout, self._process.stderr]):
            with suppress(OSError):
                pipe.close()
