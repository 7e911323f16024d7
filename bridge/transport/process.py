"""Child processes that cannot outlive their owner, nor the bridge."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import trio

from bridge.model.frozen import frozen
from bridge.model.limits import KIB

# Its stdin ends when the bridge does, even by SIGKILL. Linux's own parent-death signal will not
# do: it follows the spawning thread, and reaches one process only.
_WATCHER = 'read group || exit; read nothing; kill -s KILL -- "-$group"'
_OWN_GROUP: dict[str, Any] = {"start_new_session": True}
_REAP_SECONDS = 0.4
_POLL_SECONDS = 0.005
_KEPT_STDERR_BYTES = 2 * KIB


def child_environment() -> dict[str, str]:
    """The user's own, without our credentials and settings."""
    ours = ("CURSOR_", "CARET_BRIDGE_")
    return {name: text for name, text in os.environ.items() if not name.upper().startswith(ours)}


def _only_zombies(group: int) -> bool:
    """In a container, the first process is often slow to reap, or never does."""
    if not sys.platform.startswith("linux"):
        return False
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, _, its_group = (path / "stat").read_bytes().rpartition(b")")[2].split()[:3]
            if int(its_group) == group and state not in b"ZX":
                return False
    return True


async def _kill_tree(process: trio.Process) -> None:
    if sys.platform == "win32":
        command = ["taskkill", "/T", "/F", "/PID", str(process.pid)]
        with suppress(OSError):
            await trio.run_process(command, capture_stdout=True, capture_stderr=True, check=False)
        process.kill()
        await process.wait()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            # The rest of the group are not our children, so they cannot be waited for.
            while True:
                os.killpg(process.pid, 0)
                if await trio.to_thread.run_sync(
                    _only_zombies, process.pid, abandon_on_cancel=True
                ):
                    return
                await trio.sleep(_POLL_SECONDS)


async def _kill(process: trio.Process) -> None:
    with trio.move_on_after(_REAP_SECONDS, shield=True):
        await _kill_tree(process)


async def _end(process: trio.Process) -> None:
    await _kill(process)
    with trio.move_on_after(_REAP_SECONDS, shield=True):
        for pipe in filter(None, [process.stdin, process.stdout, process.stderr]):
            await pipe.aclose()


@frozen
class Child:
    process: trio.Process
    stdin: trio.abc.SendStream | None
    stdout: trio.abc.ReceiveStream
    stderr: trio.abc.ReceiveStream

    async def kill(self) -> None:
        """Its whole group. What is in the pipes can still be read."""
        await _kill(self.process)


@asynccontextmanager
async def started(
    command: Sequence[str] | str,
    cwd: Path | str | None,
    environment: Mapping[str, str],
    *,
    with_stdin: bool = False,
) -> AsyncIterator[Child]:
    """In a process group of its own, which is gone on the way out. A string is for the shell.

    Raises OSError or ValueError if it cannot start.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    async with AsyncExitStack() as stack:
        with trio.CancelScope(shield=True):
            watcher = None
            if sys.platform != "win32":
                watcher = await trio.lowlevel.open_process(
                    ["/bin/sh", "-c", _WATCHER],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={},
                    start_new_session=True,
                )
                stack.push_async_callback(_end, watcher)
            process = await trio.lowlevel.open_process(
                command,
                shell=isinstance(command, str),
                stdin=subprocess.PIPE if with_stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=environment,
                **_OWN_GROUP,
            )
            stack.push_async_callback(_end, process)
            if watcher and watcher.stdin:
                with suppress(trio.BrokenResourceError):
                    await watcher.stdin.send_all(b"%d\n" % process.pid)
        assert process.stdout
        assert process.stderr
        yield Child(process, process.stdin, process.stdout, process.stderr)


async def keep_tail(stream: trio.abc.ReceiveStream, tail: bytearray) -> None:
    """Drains a stream, so that its writer never blocks."""
    async for data in stream:
        tail += data
        del tail[:-_KEPT_STDERR_BYTES]


@frozen
class Captured:
    # None if it was ended for writing too much.
    code: int | None
    stdout: bytes
    stderr: str


async def captured(
    command: Sequence[str] | str,
    cwd: Path | str | None,
    environment: Mapping[str, str],
    *,
    limit: int,
    stdin: bytes | None = None,
) -> Captured:
    """Runs a program to its end. The caller sets the deadline."""
    output, errors = bytearray(), bytearray()

    async def feed(pipe: trio.abc.SendStream, data: bytes) -> None:
        with suppress(trio.BrokenResourceError):
            async with pipe:
                await pipe.send_all(data)

    async with (
        started(command, cwd, environment, with_stdin=stdin is not None) as child,
        trio.open_nursery() as tasks,
    ):
        tasks.start_soon(keep_tail, child.stderr, errors)
        if child.stdin:
            tasks.start_soon(feed, child.stdin, stdin or b"")
        async for data in child.stdout:
            output += data
            if len(output) > limit:
                break
        code = await child.process.wait() if len(output) <= limit else None
        tasks.cancel_scope.relative_deadline = 0 if code is None else _REAP_SECONDS
    return Captured(code, bytes(output[:limit]), errors.decode(errors="replace").strip())
