"""Runs the command under test to its end, within bounds of time and output, and cleans up."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
import trio

from bridge.programs import own_program
from bridge.testing.conform import keeper

# How long the command's children may take to follow it. A bridge takes 1 s at most.
_LEAVING_SECONDS = 2
_KILL_SECONDS = 10
# On a busy machine, a wait may last this many times as long.
_MAX_STRETCH = 4
_KEPT_STDERR_BYTES = 1024
_PIPES: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


@attrs.define
class Conduct:
    """What one run of the command did. With no `status`, it never started or had to be killed."""

    status: int | None = None
    start_error: str | None = None
    stdout: bytearray = attrs.Factory(bytearray)
    stderr: bytearray = attrs.Factory(bytearray)
    hung: bool = False
    flooded: bool = False
    # The names of the processes that outlived it.
    left: list[str] = attrs.Factory(list)


@attrs.frozen
class _Family:
    """The keeper and all below it. Windows has no keeper, so there `process` is the command."""

    process: trio.Process
    line: trio.SocketStream | None

    async def ending(self) -> int | str:
        """Wait for the command's exit status, or the reason why it could not start."""
        if self.line is None:
            return await self.process.wait()
        said = (await self.line.receive_some()).decode(errors="replace").strip()
        return int(said) if said.lstrip("-").isdigit() else said or await self.process.wait()

    def names(self) -> list[str]:
        pids = keeper.descendants(self.process.pid)
        names = (keeper.proc_file(pid, "comm").decode(errors="replace").strip() for pid in pids)
        return sorted(set(filter(None, names))) or ["a process"]

    def _seconds_in_queue(self) -> float:
        """Return how long these processes, and the fake's, have waited for a core."""
        pids = [os.getpid(), *keeper.descendants(self.process.pid)]
        rows = (keeper.proc_file(pid, "schedstat").split() for pid in pids)
        return sum(int(row[1]) for row in rows if row) / 1e9

    async def outwait(self, seconds: float) -> None:
        """Sleep that long, not counting the time for which other programs had the cores."""
        # Most waits are cancelled before this, and so cost no look at the process table.
        glance = min(seconds / 4, 0.5)
        await trio.sleep(glance)
        began, before, lost = trio.current_time() - glance, self._seconds_in_queue(), 0.0
        while (end := began + min(seconds + lost, seconds * _MAX_STRETCH)) > trio.current_time():
            await trio.sleep_until(end + 0.05)
            lost = self._seconds_in_queue() - before

    async def kill(self) -> None:
        with trio.move_on_after(_KILL_SECONDS, shield=True):
            if self.line:
                with suppress(trio.BrokenResourceError):
                    await self.line.send_all(b"x")
            elif self.process.poll() is None:
                taskkill = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill")
                command = [str(taskkill), "/T", "/F", "/PID", str(self.process.pid)]
                with suppress(OSError):
                    await trio.run_process(
                        command, capture_stdout=True, capture_stderr=True, check=False
                    )
            await self.process.wait()
        self.process.kill()


@asynccontextmanager
async def _started(
    command: Sequence[str], folder: Path, cwd: Path, environment: Mapping[str, str]
) -> AsyncIterator[_Family]:
    options: dict[str, Any] = _PIPES | {"cwd": cwd, "env": environment}
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, trio.CancelScope(shield=True):
            line = None
            if sys.platform == "win32":
                command = [shutil.which(command[0]) or command[0], *command[1:]]
            else:
                line = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
                command = [*own_program("keeper"), str(theirs.fileno()), str(folder), *command]
                options |= {"pass_fds": [theirs.fileno()], "start_new_session": True}
            family = _Family(await trio.lowlevel.open_process(command, **options), line)
        try:
            yield family
        finally:
            await family.kill()
            process = family.process
            for pipe in filter(None, [process.stdin, process.stdout, process.stderr]):
                await trio.aclose_forcefully(pipe)


async def _watch(
    family: _Family, conduct: Conduct, prompt: str, seconds: float, room: Callable[[], int]
) -> None:
    process, is_drained = family.process, {"stdout": trio.Event(), "stderr": trio.Event()}

    async def feed() -> None:
        assert process.stdin
        with suppress(trio.BrokenResourceError):
            async with process.stdin:
                await process.stdin.send_all(prompt.encode())

    async def read_stdout() -> None:
        assert process.stdout
        async for data in process.stdout:
            conduct.stdout += data
            if len(conduct.stdout) > room():
                conduct.flooded = True
                tasks.cancel_scope.cancel()
        is_drained["stdout"].set()

    async def read_stderr() -> None:
        assert process.stderr
        async for data in process.stderr:
            conduct.stderr += data
            # Some programs name the cause first, and others last.
            del conduct.stderr[_KEPT_STDERR_BYTES:-_KEPT_STDERR_BYTES]
        is_drained["stderr"].set()

    async def cancel_after(wait: float, scope: trio.CancelScope) -> None:
        await family.outwait(wait)
        scope.cancel()

    async with trio.open_nursery() as tasks:
        for task in (feed, read_stdout, read_stderr):
            tasks.start_soon(task)
        ending: int | str | None = None
        async with trio.open_nursery() as running:
            running.start_soon(cancel_after, seconds, running.cancel_scope)
            ending = await family.ending()
            running.cancel_scope.cancel()
        if ending is None:
            conduct.hung = True
        elif isinstance(ending, str):
            conduct.start_error = ending
        else:
            conduct.status, is_gone = ending, False
            async with trio.open_nursery() as leaving:
                leaving.start_soon(cancel_after, _LEAVING_SECONDS, leaving.cancel_scope)
                await process.wait()
                for drained in is_drained.values():
                    await drained.wait()
                is_gone = True
                leaving.cancel_scope.cancel()
            conduct.left = [] if is_gone else family.names()
        tasks.cancel_scope.cancel()


async def run_child(
    command: Sequence[str],
    *,
    folder: Path,
    cwd: Path,
    environment: Mapping[str, str],
    prompt: str,
    seconds: float,
    room: Callable[[], int],
) -> Conduct:
    """Run the command. No process of it is left afterwards, also after a cancel.

    `room` gives the bytes of stdout past which it is ended. If we are killed, `folder` is removed.
    """
    conduct = Conduct()
    try:
        async with _started(command, folder, cwd, environment) as family:
            await _watch(family, conduct, prompt, seconds, room)
    except OSError as error:
        conduct.start_error = error.strerror or str(error)
    return conduct
