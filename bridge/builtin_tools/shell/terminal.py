"""One running command: its process, its output, and the folder that it ends in.

The service promises the model that the working directory carries over. Each command has a new
shell, so a trap on its exit writes the directory to a file.
"""

import codecs
import os
import re
import secrets
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

import trio
from attrs import frozen

from bridge.builtin_tools.disk import read_file, to_its_end
from bridge.builtin_tools.sandbox.environment import Launch
from bridge.model.json_text import whole_unicode
from bridge.model.limits import KIB, MIB
from bridge.model.operations import OnOutput
from bridge.model.outcomes import Exited, ToolError, signed_code
from bridge.system.awake import move_on_after_awake
from bridge.system.process import OUTPUT_ERRORS, Child, started

_HEAD_CHARACTERS = 48 * KIB
_TAIL_CHARACTERS = 16 * KIB
_MAX_LOG_BYTES = 8 * MIB
# A process that has left the group can hold the pipes open for ever.
_DRAIN_SECONDS = 2
_INPUT_SECONDS = 10
# Each goes before the command, on its first line, so that line numbers in errors stay right.
# The braces keep `set -x` from showing it.
_POSIX = "trap {action} EXIT; "
_FISH = "function __caret_bridge_exit --on-event fish_exit; pwd -P >{file}; end; "
_PREFIXES = dict.fromkeys(["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"], _POSIX)
_PREFIXES["fish"] = _FISH
_CHANGES_FOLDER = re.compile(r"\b(cd|pushd|popd|source|eval)\b|(^|[\s;&])\.\s")


class Clipped:
    """Keeps the start and the end of a text of any length."""

    def __init__(self) -> None:
        self._head = ""
        self._tail = ""
        self._cut = 0

    def add(self, text: str) -> str:
        """Add text, and return the part of it that belongs to the start."""
        room = _HEAD_CHARACTERS - len(self._head)
        self._head += text[:room]
        tail = self._tail + text[room:]
        self._tail = tail[-_TAIL_CHARACTERS:]
        self._cut += len(tail) - len(self._tail)
        return text[:room]

    @property
    def is_cut(self) -> bool:
        return self._cut > 0

    @property
    def ending(self) -> str:
        return f"\n[{self._cut:,} characters were cut.]\n" * self.is_cut + self._tail

    def __str__(self) -> str:
        return self._head + self.ending


def _signal_name(number: int) -> str:
    with suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"


def _append(log: Path, data: bytearray) -> None:
    with log.open("ab") as file:
        file.write(data)


class Terminal:
    """One command's process and output. Shells owns it, from the command's start to the run's end.

    `most_seconds` ends the command, in the background too.
    """

    def __init__(self, on_output: OnOutput, most_seconds: float) -> None:
        self._on_output: OnOutput | None = on_output
        self._streams = {False: Clipped(), True: Clipped()}
        self._all = Clipped()
        self._child: Child | None = None
        self._log: Path | None = None
        self._unwritten = bytearray()
        self._writing = trio.StrictFIFOLock()
        self._typing = trio.StrictFIFOLock()
        self._began = trio.current_time()
        self._code: int | None = None
        self.logged_bytes = 0
        self._most_seconds = most_seconds
        self.scope = trio.CancelScope()
        self.over = trio.Event()

    @property
    def output(self) -> str:
        return str(self._all)

    @property
    def has_failed(self) -> bool:
        return self._code != 0

    async def run(
        self, launch: Launch, with_stdin: bool, task_status: trio.TaskStatus[None]
    ) -> None:
        """Run the command until it exits or `scope` is cancelled, and then kill its group."""
        async with (
            started(
                launch.command,
                launch.cwd,
                launch.variables,
                with_stdin=with_stdin,
                descriptors=launch.descriptors,
            ) as child,
            trio.open_nursery() as readers,
        ):
            self._child = child
            launch.close_descriptors()
            task_status.started()
            readers.start_soon(self._read_both, child, drained := trio.Event())
            with self.scope:
                async with move_on_after_awake(self._most_seconds):
                    await child.process.wait()
            # It may have exited in the very moment of its deadline. Its own result then counts.
            self._code = child.process.poll()
            self.scope.cancel()
            await child.kill()
            async with move_on_after_awake(_DRAIN_SECONDS):
                await drained.wait()
            readers.cancel_scope.cancel()
        self._add_to_log(f"\n[{self._ending()}]\n", always=True)

    def _ending(self) -> str:
        if self._code is None:
            return "Stopped."
        if self._code < 0:
            return f"Ended by {_signal_name(-self._code)}."
        return f"Exited with code {self._code}."

    def note(self, *notes: str) -> None:
        """Add lines of the bridge's own to the output."""
        for note in notes:
            self._add(f"\n[{whole_unicode(note)}]\n", True)

    async def leave_running(self, log: Path) -> None:
        """Send the output to this file from now on."""
        self._on_output, self._log = None, log
        self._add_to_log(self.output)
        await self.write_log(always=True)

    async def write_log(self, *, always: bool = False) -> None:
        """Write what the log lacks. The readers wait for this, which bounds that amount."""
        if not (self._unwritten or always):
            return
        with trio.CancelScope(shield=True):
            async with self._writing:
                data, self._unwritten = self._unwritten, bytearray()
                try:
                    if self._log:
                        await to_its_end(_append, self._log, data)
                except OSError:
                    pass
                except ToolError:
                    # The disk hangs, and each further write would cost a thread and a wait.
                    self._log = None

    def exited(self) -> Exited:
        for is_stderr, stream in self._streams.items():
            if self._on_output and stream.ending:
                self._on_output(stream.ending, is_stderr)
        code = -1 if self._code is None else self._code
        by_signal = self._code is not None and code < 0
        return Exited(
            self.output,
            128 - code if by_signal else signed_code(code),
            str(self._streams[True]),
            str(self._streams[False]),
            _signal_name(-code) if by_signal else "",
            timed_out=self._code is None,
            seconds=trio.current_time() - self._began,
            truncated=self._all.is_cut,
        )

    async def type(self, text: str) -> None:
        """Send input. Ctrl-D ends the input, and Ctrl-C the command, as on a real terminal."""
        if "\x03" in text:
            self.scope.cancel()
            return
        stdin = self._child and self._child.stdin
        text, at_end, _ = text.partition("\x04")
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with move_on_after_awake(_INPUT_SECONDS), self._typing:
                if stdin:
                    await stdin.send_all(text.encode())
                    if at_end:
                        await stdin.aclose()
                    return
        raise ToolError("That command does not read its input, or has exited.")

    async def _read_both(self, child: Child, drained: trio.Event) -> None:
        async with trio.open_nursery() as readers:
            readers.start_soon(self._read, child.stdout, False)
            readers.start_soon(self._read, child.stderr, True)
        drained.set()

    async def _read(self, pipe: trio.abc.ReceiveStream, is_stderr: bool) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(OUTPUT_ERRORS)
        async for data in pipe:
            self._add(decoder.decode(data), is_stderr)
            await self.write_log()
        self._add(decoder.decode(b"", True), is_stderr)

    def _add(self, text: str, is_stderr: bool) -> None:
        self._all.add(text)
        self._add_to_log(text)
        if (live := self._streams[is_stderr].add(text)) and self._on_output:
            self._on_output(live, is_stderr)

    def _add_to_log(self, text: str, *, always: bool = False) -> None:
        if self._log and (always or self.logged_bytes < _MAX_LOG_BYTES):
            data = text.encode()
            if not always and self.logged_bytes + len(data) >= _MAX_LOG_BYTES:
                data += b"\n[Further output was cut.]\n"
            self.logged_bytes += len(data)
            self._unwritten += data


def can_carry(shell: str) -> bool:
    """Whether this shell can report its last working directory."""
    return sys.platform != "win32" and Path(shell).name in _PREFIXES


def may_change_folder(command: str) -> bool:
    return bool(_CHANGES_FOLDER.search(command))


@frozen
class FolderReport:
    """The file in which one command's shell leaves its last working directory."""

    file: Path

    @classmethod
    def within(cls, folder: Path) -> "FolderReport":
        return cls(folder / f"cwd-{secrets.token_hex(8)}")

    def added_to(self, command: str, shell: str) -> str:
        file = shlex.quote(str(self.file))
        action = shlex.quote(f"{{ pwd -P >{file} || :; }} 2>/dev/null")
        return _PREFIXES[Path(shell).name].format(file=file, action=action) + command

    def take(self) -> Path | None:
        """Return the folder, if the shell lived to report it. This call blocks."""
        # The command could write here, so the file may be a link or a pipe, which are refused.
        with suppress(OSError, ToolError):
            name = os.fsdecode(read_file(self.file, 4 * KIB)[0]).removesuffix("\n")
            self.file.unlink()
            if name.startswith("/") and "\0" not in name:
                return Path(os.path.normpath(name))
        return None
