"""A run's unsaved buffers, and how a front takes over its reading, writing and running.

The policy, the permission and the path checks have all passed before any hook is called.
Paths are absolute. Each may be cancelled, and raises ToolError with a reason for the model.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from attrs import frozen

from bridge.model.failure import Code, failed
from bridge.model.limits import MIB

if TYPE_CHECKING:
    from bridge.model.outcomes import Exited


_MAX_BUFFERS, _MAX_BUFFER_CHARACTERS = 1024, 64 * MIB


class Unsaved(NamedTuple):
    text: str
    # The hashes of what the file held when this text came, and of what an edit of it is saving.
    known: set[int]


class Buffers:
    """The unsaved texts of one run, by real path. Its ToolSession and its subagents share it."""

    def __init__(self) -> None:
        # It is replaced and never changed, so that a thread may read it.
        self.texts: Mapping[Path, str] = {}
        self.known: Mapping[Path, set[int]] = {}
        # Awaited before a file that has a buffer is changed, with the buffer as it would be saved.
        self.on_replace: Callable[[Path, bytes], Awaitable[None]] | None = None

    def update(self, changes: Mapping[Path, Unsaved | None]) -> None:
        """Set buffers, and drop those that are None. Raises FailureError past the limits."""
        texts = {path: text for path, text in self.texts.items() if path not in changes}
        texts |= {path: it.text for path, it in changes.items() if it}
        if len(texts) > _MAX_BUFFERS or sum(map(len, texts.values())) > _MAX_BUFFER_CHARACTERS:
            limits = f"{_MAX_BUFFERS:,}, with {_MAX_BUFFER_CHARACTERS // MIB} Mi characters in all"
            raise failed(Code.LIMIT_EXCEEDED, f"buffers: a run may have {limits}.")
        self.texts = texts
        self.known = {
            path: it.known if (it := changes.get(path)) else self.known[path] for path in texts
        }


class RunCommand(Protocol):
    async def __call__(
        self,
        *,
        call: str,
        command: list[str],
        cwd: str,
        variables: Mapping[str, str],
        seconds: float,
    ) -> Exited:
        """Run a program with its arguments. End it after `seconds`, or when cancelled."""


@frozen(kw_only=True)
class Editor:
    """A front's hooks for one run. The bridge does what is left out."""

    # A whole text file, with any unsaved changes. None means: read it from the disk.
    read_text: Callable[[str], Awaitable[str | None]] | None = None
    # Whether the editor would give this file's text, asked before a search shows any of it.
    shares: Callable[[str], Awaitable[bool]] | None = None
    write_text: Callable[[str, str], Awaitable[None]] | None = None
    # Outside the bridge's sandbox. Background commands stay with the bridge.
    run_command: RunCommand | None = None
