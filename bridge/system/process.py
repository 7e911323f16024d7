"""Child processes that cannot outlive their owner, nor the bridge.

Each child gets a process group, which is killed when its `started` block ends. In case the bridge
is killed first, a small shell watches a pipe from it, and kills the group when that closes. Windows
has no watcher. It uses taskkill, and a job object for a `private` child.
"""

import errno
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from bridge.model.limits import KIB
from bridge.system.awake import move_on_after_awake

# Linux's parent-death signal will not do: it follows the spawning thread, and reaches one process.
_WATCHER = """read group && { read nothing; kill -s KILL -- "-$group"; }
[ -z "$1" ] || command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }"""
_REAP_SECONDS = 0.4
_POLL_SECONDS = 0.005
_KEPT_STDERR_BYTES = 2 * KIB


def user_environment() -> dict[str, str]:
    """Return the user's variables, without our credentials and settings."""
    ours = ("CURSOR_", "CARET_BRIDGE_")
    return {name: text for name, text in os.environ.items() if not name.upper().startswith(ours)}


def _program_folders(environment: Mapping[str, str]) -> list[str]:
    """Return the absolute folders of PATH. An empty or relative one means the current folder."""
    return [folder for folder in os.get_exec_path(environment) if Path(folder).is_absolute()]


def child_environment() -> dict[str, str]:
    """Return the variables for a helper of ours, which takes no program from its folder."""
    variables = user_environment()
    variables["PATH"] = os.pathsep.join(_program_folders(variables)) or os.defpath
    if sys.platform == "win32":
        variables["NoDefaultCurrentDirectoryInExePath"] = "1"
    return variables


def programs_named(name: str, environment: Mapping[str, str]) -> Iterator[str]:
    """Yield each program of this name on PATH. This call blocks.

    The current folder may be an untrusted workspace. `shutil.which` and Windows look there first.
    """
    endings = [""]
    if sys.platform == "win32":
        known = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        endings = [""] if name.lower().endswith(tuple(filter(None, known))) else known
    for folder in _program_folders(environment):
        for path in (Path(folder, name + ending) for ending in endings):
            if os.access(path, os.X_OK) and path.is_file():
                yield str(path)


def windows_program(name: str) -> str:
    """Return the full path of a program that is part of Windows."""
    return str(Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", name))


async def _located(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Return the command with its program's full path, if it had a bare name."""
    name, *arguments = command
    if Path(name).name == name:
        found = programs_named(name, environment)
        name = await trio.to_thread.run_sync(next, found, "", abandon_on_cancel=True)
    if not name:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), command[0])
    return [name, *arguments]


def _only_zombies(group: int) -> bool:
    """Whether only zombies are left in the group. A container may never reap them."""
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
        command = [windows_program("taskkill.exe"), "/T", "/F", "/PID", str(process.pid)]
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
        """Kill the child's whole group. What is in the pipes can still be read."""
        await _kill(self.process)


@asynccontextmanager
async def started(
    command: Sequence[str] | str,
    cwd: Path | str | None,
    environment: Mapping[str, str],
    *,
    with_stdin: bool = False,
    descriptors: Sequence[int] = (),
    private: Path | None = None,
) -> AsyncIterator[Child]:
    """Start a command in a process group of its own, and kill the group on the way out.

    A string is for the shell. The child inherits `descriptors`. Raises OSError or ValueError.
    With `private`, a folder for its files, only the owner can read what it writes, and the folder
    is removed if the bridge is killed, except on Windows. Otherwise that is left to the caller.
    """
    command = command if isinstance(command, str) else await _located(command, environment)
    posix_options: dict[str, Any] = {"start_new_session": True, "pass_fds": descriptors}
    if private:
        posix_options["umask"] = 0o077
    await trio.lowlevel.checkpoint_if_cancelled()
    async with AsyncExitStack() as stack:
        with trio.CancelScope(shield=True):
            watcher = None
            if sys.platform != "win32":
                watcher = await trio.lowlevel.open_process(
                    ["/bin/sh", "-c", _WATCHER, "sh", private or ""],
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
                **posix_options,
            )
            stack.push_async_callback(_end, process)
            if sys.platform == "win32" and private:
                from bridge.system.windows_job import in_job

                stack.enter_context(in_job(process.pid))
            if watcher and watcher.stdin:
                with suppress(trio.BrokenResourceError):
                    await watcher.stdin.send_all(b"%d\n" % process.pid)
        assert process.stdout
        assert process.stderr
        yield Child(process, process.stdin, process.stdout, process.stderr)


async def keep_tail(stream: trio.abc.ReceiveStream, tail: bytearray) -> None:
    """Drain a stream, so that its writer never blocks, and keep its end in `tail`."""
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
    """Run a program to its end, and return its output. The caller sets the deadline."""
    output, errors, errors_ended = bytearray(), bytearray(), trio.Event()

    async def read_errors(pipe: trio.abc.ReceiveStream) -> None:
        await keep_tail(pipe, errors)
        errors_ended.set()

    async def feed(pipe: trio.abc.SendStream, data: bytes) -> None:
        with suppress(trio.BrokenResourceError):
            async with pipe:
                await pipe.send_all(data)

    async with (
        started(command, cwd, environment, with_stdin=stdin is not None) as child,
        trio.open_nursery() as tasks,
    ):
        tasks.start_soon(read_errors, child.stderr)
        if child.stdin:
            tasks.start_soon(feed, child.stdin, stdin or b"")
        async for data in child.stdout:
            output += data
            if len(output) > limit:
                break
        code = await child.process.wait() if len(output) <= limit else None
        async with move_on_after_awake(0 if code is None else _REAP_SECONDS):
            await errors_ended.wait()
        tasks.cancel_scope.cancel()
    return Captured(code, bytes(output[:limit]), errors.decode(errors="replace").strip())
