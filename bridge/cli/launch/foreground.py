"""Runs a program on our own terminal, as if the shell had started it."""

import errno
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

import trio

# The terminal sends these to the program too, which decides what they mean. As system(3) does,
# we sit them out. They are caught and not ignored, since the program would inherit that.
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = ("SIGTERM", "SIGHUP")
# For the program to end, once it has been told to.
_GRACE_SECONDS = 5
# Its stdin ends only if we are killed.
_WATCHER = 'read nothing; kill -s TERM "$1"; rm -rf -- "$2"'


async def _pass_on(
    signals: AsyncIterator[int], process: trio.Process, waiting: trio.CancelScope
) -> None:
    async for number in signals:
        if signal.Signals(number).name in _PASSED_ON:
            process.send_signal(number)
            waiting.deadline = min(waiting.deadline, trio.current_time() + _GRACE_SECONDS)


async def _end(process: trio.Process) -> None:
    process.kill()
    with trio.move_on_after(_GRACE_SECONDS, shield=True):
        await process.wait()
        if process.stdin:
            await process.stdin.aclose()


async def run_in_foreground(
    command: Sequence[str], environment: Mapping[str, str], folder: Path
) -> int:
    """Return the program's exit status, as a shell reports it. Raises OSError if it cannot start.

    If the task is cancelled, the program is killed. If our process is killed, the program is told
    to end, and its temporary `folder` is removed; Windows does neither.
    """
    line: str | Sequence[str] = command
    if sys.platform == "win32":
        from bridge.system.cmd_exe import program_line

        # npm installs batch files, whose arguments cmd.exe would read as its own syntax.
        try:
            line = program_line(command)
        except ValueError as error:
            raise OSError(errno.EINVAL, str(error), command[0]) from None
    known = (getattr(signal, name, None) for name in (*_FROM_THE_KEYBOARD, *_PASSED_ON))
    # One that the parent had us ignore, as nohup does, stays ignored.
    numbers = [one for one in known if one and signal.getsignal(one) != signal.SIG_IGN]
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(trio.open_signal_receiver(*numbers)) if numbers else None
        with trio.CancelScope(shield=True):
            process = await trio.lowlevel.open_process(line, env=environment)
            stack.push_async_callback(_end, process)
            if sys.platform != "win32":
                watcher = await trio.lowlevel.open_process(
                    ["/bin/sh", "-c", _WATCHER, "sh", str(process.pid), folder],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={},
                    start_new_session=True,
                )
                stack.push_async_callback(_end, watcher)
        async with trio.open_nursery() as tasks:
            if signals:
                tasks.start_soon(_pass_on, signals, process, tasks.cancel_scope)
            await process.wait()
            tasks.cancel_scope.cancel()
    status = 1 if process.returncode is None else process.returncode
    return 128 - status if status < 0 else status
