"""Runs a program on our own terminal, as if the shell had started it."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress

import trio

# The terminal sends these to the program too, which decides what they mean.
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = ("SIGTERM", "SIGHUP")
# For the program to end, once it has been told to.
_GRACE_SECONDS = 5


def _caught(names: Sequence[str]) -> list[int]:
    """Return these signals, less any that the platform lacks or the parent had us ignore."""
    known = (getattr(signal, name, None) for name in names)
    return [one for one in known if one and signal.getsignal(one) != signal.SIG_IGN]


def _has_terminal() -> bool:
    """Whether the keyboard's signals reach our process group. If not, one was sent to us alone."""
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


async def _pass_on(
    signals: AsyncIterator[int], process: trio.Process, wait: trio.CancelScope
) -> None:
    async for number in signals:
        if signal.Signals(number).name in _PASSED_ON:
            process.send_signal(number)
            wait.deadline = min(wait.deadline, trio.current_time() + _GRACE_SECONDS)
        elif not _has_terminal():
            process.send_signal(number)


async def run_in_foreground(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Return the program's exit status, as a shell reports it. Raises OSError if it cannot start.

    If the task is cancelled, the program is killed.
    """
    numbers = _caught((*_FROM_THE_KEYBOARD, *_PASSED_ON)) or [signal.SIGABRT]
    with trio.open_signal_receiver(*numbers) as signals:
        process = await trio.lowlevel.open_process(command, env=environment)
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(_pass_on, signals, process, tasks.cancel_scope)
                await process.wait()
                tasks.cancel_scope.cancel()
        finally:
            process.kill()
            with trio.move_on_after(_GRACE_SECONDS, shield=True):
                await process.wait()
    status = -9 if process.returncode is None else process.returncode
    return 128 - status if status < 0 else status
