"""Child processes that cannot outlive their owner, nor the bridge.

Each child gets a process group, which is killed when its `started` block ends. In case the bridge
is killed first, a small shell watches a pipe from it, and kills the group when that closes. On
Windows a job object does both.
"""

import errno
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from bridge.model.limits import KIB
from bridge.system.awake import move_on_after_awake

if sys.platform == "win32":
    from bridge.system import cmd_exe, windows

# Linux's parent-death signal will not do: it follows the spawning thread, and reaches one process.
_WATCHER = """read group && { read nothing; kill -s KILL -- "-$group"; }
[ -z "$1" ] || command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }"""
_REAP_SECONDS = 0.4
_POLL_SECONDS = 0.005
_KEPT_STDERR_BYTES = 2 * KIB
_Kill = Callable[[], Awaitable[None]]
# How to decode the bytes of a child's output that are not UTF-8.
if sys.platform == "win32":
    OUTPUT_ERRORS = windows.OR_OEM
else:
    OUTPUT_ERRORS = "replace"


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


def _programs_at(path: Path) -> Iterator[str]:
    """Yield the programs that a path names. On Windows it may lack its ending."""
    endings = [""]
    if sys.platform == "win32":
        known = (".com", ".exe", *cmd_exe.BATCH_ENDINGS)
        endings = [""] if path.name.lower().endswith(known) else list(known)
    for found in (f"{path}{ending}" for ending in endings):
        if os.access(found, os.X_OK) and Path(found).is_file():
            yield found


def programs_named(name: str, environment: Mapping[str, str]) -> Iterator[str]:
    """Yield each program of this name on PATH. This call blocks.

    The current folder may be an untrusted workspace. `shutil.which` and Windows look there first.
    """
    for folder in _program_folders(environment):
        yield from _programs_at(Path(folder, name))


async def _located(
    command: Sequence[str], cwd: Path | str | None, environment: Mapping[str, str]
) -> list[str]:
    """Return the command with its program's full path, unless the system finds it by itself."""
    name, *arguments = command
    if Path(name).name == name:
        found = programs_named(name, environment)
    elif sys.platform == "win32":
        # It would look in our own folder, and only for an .exe.
        found = _programs_at(Path(cwd or "", name).absolute())  # noqa: ASYNC240 - no I/O
    else:
        return list(command)
    if not (path := await trio.to_thread.run_sync(next, found, "", abandon_on_cancel=True)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    return [path, *arguments]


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


async def _end(process: trio.Process, kill: _Kill) -> None:
    with trio.move_on_after(_REAP_SECONDS, shield=True):
        await kill()
    with trio.move_on_after(_REAP_SECONDS, shield=True):
        for pipe in filter(None, [process.stdin, process.stdout, process.stderr]):
            await pipe.aclose()


if sys.platform == "win32":

    async def _kill_job(process: trio.Process, job: windows.Job) -> None:
        job.kill()
        # It is outside the job if that could not take it.
        process.kill()
        await process.wait()
        while not job.is_empty():  # noqa: ASYNC110 - a job gives no event for this
            await trio.sleep(_POLL_SECONDS)

    async def _open(
        stack: AsyncExitStack, command: list[str] | str, private: Path | None, **options: Any
    ) -> tuple[trio.Process, _Kill]:
        del options["pass_fds"]
        if isinstance(command, str) or command[0].lower().endswith(cmd_exe.BATCH_ENDINGS):
            folder = Path(options["cwd"] or Path.cwd())
            options["cwd"] = await trio.to_thread.run_sync(windows.on_a_drive, folder)
        line = cmd_exe.shell_line(command) if isinstance(command, str) else None
        stack.callback((job := windows.Job()).close)
        # With a hidden console of its own, no window opens, and Ctrl-C reaches only us.
        flags = windows.CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW
        process = await trio.lowlevel.open_process(
            line or cmd_exe.program_line(command), creationflags=flags, **options
        )
        stack.push_async_callback(_end, process, kill := partial(_kill_job, process, job))
        job.adopt(process.pid)
        return process, kill

else:

    async def _kill_group(process: trio.Process) -> None:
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

    async def _open(
        stack: AsyncExitStack, command: list[str] | str, private: Path | None, **options: Any
    ) -> tuple[trio.Process, _Kill]:
        watcher = await trio.lowlevel.open_process(
            ["/bin/sh", "-c", _WATCHER, "sh", private or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )
        stack.push_async_callback(_end, watcher, partial(_kill_group, watcher))
        options |= {"shell": isinstance(command, str), "umask": 0o077 if private else -1}
        process = await trio.lowlevel.open_process(command, start_new_session=True, **options)
        stack.push_async_callback(_end, process, kill := partial(_kill_group, process))
        assert watcher.stdin
        with suppress(trio.BrokenResourceError):
            await watcher.stdin.send_all(b"%d\n" % process.pid)
        return process, kill


@frozen
class Child:
    process: trio.Process
    stdin: trio.abc.SendStream | None
    stdout: trio.abc.ReceiveStream
    stderr: trio.abc.ReceiveStream
    _kill: _Kill

    async def kill(self) -> None:
        """Kill the child's whole group. What is in the pipes can still be read."""
        with trio.move_on_after(_REAP_SECONDS, shield=True):
            await self._kill()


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
    if sys.platform == "win32":
        # PATH and Path are one variable there.
        environment = {name.upper(): text for name, text in environment.items()}
    command = command if isinstance(command, str) else await _located(command, cwd, environment)
    await trio.lowlevel.checkpoint_if_cancelled()
    async with AsyncExitStack() as stack:
        with trio.CancelScope(shield=True):
            process, kill = await _open(
                stack,
                command,
                private,
                stdin=subprocess.PIPE if with_stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=cwd,
                env=environment,
                pass_fds=descriptors,
            )
        assert process.stdout
        assert process.stderr
        yield Child(process, process.stdin, process.stdout, process.stderr, kill)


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
    return Captured(code, bytes(output[:limit]), errors.decode(errors=OUTPUT_ERRORS).strip())
