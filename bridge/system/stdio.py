"""Standard input and output for Trio, on every platform.

Raw reads and writes in threads, which are abandoned at exit. Trio's own FdStream would set
O_NONBLOCK on a file that the parent shares, and it handles neither regular files nor Windows.
A pipe or socket that polls as ready needs no thread.
"""

import os
import select
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import trio

from bridge.model.limits import KIB
from bridge.system.threads import in_thread

T = TypeVar("T")

# Each read allocates this much. From 128 KiB, glibc would map and unmap memory each time.
_READ_BYTES = 120 * KIB
# A pipe that polls as writable takes this much without blocking (POSIX's least PIPE_BUF).
_ATOMIC_BYTES = getattr(select, "PIPE_BUF", 512)
_END_OF_TRANSMISSION = b"\x04"


async def _in_thread(function: Callable[[], T]) -> T:
    # A limiter of its own: a blocked pipe must not hold a slot of the shared one.
    return await in_thread(function, trio.CapacityLimiter(1))


def _wait(descriptor: int, *, writing: bool) -> None:
    """Wait until a descriptor that the parent left non-blocking is ready."""
    if sys.platform == "win32":
        time.sleep(0.01)
    else:
        select.select([] if writing else [descriptor], [descriptor] if writing else [], [])


def write_all(descriptor: int, data: bytes | bytearray) -> None:
    """Write all of `data`, blocking if need be. Raises OSError if the reader is gone."""
    rest = memoryview(data)
    if sys.platform == "win32" and os.isatty(descriptor):
        # A console takes bytes in its own code page. Python's file hands it UTF-8 as text.
        with open(descriptor, "wb", closefd=False) as console:
            console.write(rest)
        return
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            _wait(descriptor, writing=True)


class Input:
    """Reads a descriptor, such as standard input, for one task. It never closes it."""

    def __init__(self, descriptor: int, *, is_claimed: bool = False) -> None:
        self._descriptor = descriptor
        self._is_terminal = os.isatty(descriptor)
        self._ended = False
        # With a second reader, a read could block even after a poll.
        kind = stat.S_IFMT(os.fstat(descriptor).st_mode) if is_claimed else None
        self._can_poll = sys.platform != "win32" and kind in (stat.S_IFIFO, stat.S_IFSOCK)

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end. Cancel it only to exit: a read is lost."""
        if self._ended:
            return b""
        if self._can_poll:
            await trio.lowlevel.wait_readable(self._descriptor)
            return self._read()
        data = await _in_thread(self._read)
        if self._is_terminal:
            # Outside line mode, a terminal passes its end-of-file key on as a byte.
            data, end, _ = data.partition(_END_OF_TRANSMISSION)
            self._ended = bool(end)
        return data

    def _read(self) -> bytes:
        while True:
            try:
                return os.read(self._descriptor, _READ_BYTES)
            except BlockingIOError:
                _wait(self._descriptor, writing=False)
            except OSError:
                return b""


class Output:
    """Writes to a descriptor, such as standard output, for one task. It never closes it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._is_writable: Callable[[], bool] = lambda: False
        if sys.platform != "win32":
            poller = select.poll()
            poller.register(descriptor, select.POLLOUT)
            self._is_writable = lambda: poller.poll(0) == [(descriptor, select.POLLOUT)]

    async def write(self, data: bytes | bytearray) -> None:
        """Write all of `data`, or raise OSError. Cancel it only to exit: it may cut a line."""
        # Write small data directly: a thread costs more than all the other work on a delta.
        if len(data) <= _ATOMIC_BYTES and self._is_writable():
            with suppress(BlockingIOError):
                data = data[os.write(self._descriptor, data) :]
        if data:
            await _in_thread(lambda: write_all(self._descriptor, data))

    async def wait_until_gone(self) -> None:
        """Return once nobody reads. Where only a write could tell, wait for ever."""
        if sys.platform != "win32":
            poller = select.poll()
            poller.register(self._descriptor, select.POLLHUP)
            events = await _in_thread(poller.poll)
            if events[0][1] & (select.POLLERR | select.POLLHUP):
                return
        await trio.sleep_forever()


@contextmanager
def _whole_lines(descriptor: int) -> Iterator[None]:
    """Leave a terminal's line mode, which cuts lines at 4,096 bytes. Emacs gives us a terminal."""
    if sys.platform == "win32" or not os.isatty(descriptor):
        yield
        return
    import termios

    before, changed = termios.tcgetattr(descriptor), termios.tcgetattr(descriptor)
    # With echo on, a person is typing, and wants to edit the line.
    if not before[3] & termios.ECHO:
        changed[3] &= ~termios.ICANON
        changed[6][termios.VMIN], changed[6][termios.VTIME] = 1, 0
        termios.tcsetattr(descriptor, termios.TCSANOW, changed)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(descriptor, termios.TCSANOW, before)


@contextmanager
def claim_stdio() -> Iterator[tuple[Input, Output]]:
    """Take stdin and stdout, so that no stray print or child process can touch their lines."""
    reading, writing = os.dup(0), os.dup(1)
    if sys.platform == "win32":
        import msvcrt

        msvcrt.setmode(reading, os.O_BINARY)
        msvcrt.setmode(writing, os.O_BINARY)
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    os.dup2(2, 1)
    with _whole_lines(reading):
        yield Input(reading, is_claimed=True), Output(writing)
