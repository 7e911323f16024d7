"""What one turn did to the files, and the folder in which a conversation keeps such records.

A record names the states of each changed path. Their bytes are in the object store beside it. These
calls block, and raise OSError.
"""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from attrs import Factory, asdict, define
from filelock import FileLock, Timeout

from bridge.builtin_tools.changes.objects import Objects
from bridge.builtin_tools.changes.states import State, is_file, is_folder, is_uncopied
from bridge.builtin_tools.changes.survey import SKIPPED
from bridge.model.limits import MIB
from bridge.system.files import remove_folder, write_private

MAX_TURNS = 200
MAX_TURNS_BYTES = 1024 * MIB
MAX_TOTAL_BYTES = 4096 * MIB
MAX_IDLE_SECONDS = 30 * 24 * 3600
_LEAST_WORTH_PACKING = 16 * MIB
_LOCK_SECONDS = 20


@define
class Entry:
    """One path's state before the turn's first change to it, and after its last."""

    old: State | None
    new: State | None
    # The user changed it in between, or may have.
    is_mixed: bool = False
    # The editor's unsaved text, which an undo writes in place of `old`.
    unsaved: State | None = None
    # Set if a tool wrote in place to a file with hard links, which all changed with it.
    inode: int | None = None

    @property
    def wanted(self) -> State | None:
        return self.unsaved or self.old

    @property
    def kind(self) -> Literal["added", "modified", "deleted"] | None:
        """The change as a host is told of it. A folder is none."""
        if self.old == self.wanted == self.new:
            return None
        if is_file(self.old) or (self.unsaved and not self.new):
            return "modified" if is_file(self.new) else "deleted"
        return "added" if is_file(self.new) else None


def _state(value: Any) -> State | None:
    return value and State(*value)


@define
class Record:
    """One turn's changes, by their paths in the workspace."""

    # When the turn began, which no other turn of its conversation shares. Its number may change.
    began: str
    root: str
    entries: dict[str, Entry] = Factory(dict)
    # Skipped folders that were removed.
    gone: list[str] = Factory(list)
    # Skipped folders that were changed, each with whether the turn made it.
    left: dict[str, bool] = Factory(dict)
    # Changed after the turn's process died, so that nobody knows whether the turn touched them.
    unsure: list[str] = Factory(list)
    # Written through an editor that did not save them.
    in_editor: list[str] = Factory(list)
    # Files older than the turn that a command brought from where there is no copy.
    brought: list[str] = Factory(list)
    # The skipped folders, and when commands began and ended, by `time.time_ns`.
    skipped: list[str] = Factory(list)
    spans: list[list[int]] = Factory(list)
    # Why a command's changes are unknown.
    gap: str = ""
    # What is under way, for the process that finds this one dead.
    is_running: bool = False
    writing: dict[str, State | None] = Factory(dict)

    @property
    def lost(self) -> list[str]:
        """The paths that were changed, and of which there is no copy."""
        entries = self.entries.items()
        return [*self.gone, *(path for path, it in entries if is_uncopied(it.wanted))]

    def note(self, path: str, old: State | None, new: State | None) -> Entry | None:
        """Add a change of the turn's own."""
        if old and old.oid == SKIPPED:
            if is_folder(new):
                # Commands such as `git status` write there, and Git has its own ways back.
                if path.rpartition("/")[2] != ".git":
                    self.left.setdefault(path, False)
                return None
            if not self.left.pop(path, False):
                self.gone.append(path)
            old = self.entries[path].new if path in self.entries else None
        if new and new.oid == SKIPPED:
            self.left.setdefault(path, not is_folder(old))
            new = old and State(new.mode)
        if old == new:
            return None
        entry = self.entries.setdefault(path, Entry(old, old))
        entry.is_mixed |= entry.new not in (old, new)
        entry.new = new
        if entry.old == new and not (entry.is_mixed or entry.unsaved):
            del self.entries[path]
        return entry

    def copies(self) -> Iterator[State]:
        for entry in self.entries.values():
            yield from filter(None, [entry.old, entry.unsaved])


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("objects.git/objects/*/*"))


class Shelf:
    """One conversation's records and copies. A turn or an undo holds it, from `open` to `close`."""

    def __init__(self, folder: Path, git: str) -> None:
        self.folder = folder
        self.objects = Objects(git, folder / "objects.git")
        self.survey_file = folder / "survey"
        self._lock = FileLock(folder / "lock", mode=0o600, thread_local=False)

    def open(self) -> None:
        for folder in (self.folder.parent, self.folder, self.folder / "turns"):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._lock.acquire(_LOCK_SECONDS)

    def close(self) -> None:
        self._lock.release(force=True)

    def _file(self, began: str) -> Path:
        return self.folder / "turns" / f"{began.replace(':', '')}.json"

    def _files(self) -> list[Path]:
        return sorted((self.folder / "turns").glob("[!.]*.json"))

    def save(self, record: Record) -> None:
        text = json.dumps(record, default=lambda each: asdict(each, recurse=False))
        write_private(self._file(record.began), text.encode())

    def _load(self, file: Path) -> Record:
        try:
            record = Record(**(fields := json.loads(file.read_bytes())))
            record.writing = {path: _state(it) for path, it in fields["writing"].items()}
            for path, it in fields["entries"].items():
                states = {name: _state(it[name]) for name in ("old", "new", "unsaved")}
                record.entries[path] = Entry(**(it | states))
        except (ValueError, TypeError, KeyError):
            raise OSError("a turn's record is damaged") from None
        return record

    def find(self, began: str) -> Record | None:
        return self._load(file) if (file := self._file(began)).exists() else None

    def latest(self) -> Record | None:
        files = self._files()
        with suppress(OSError):
            return self._load(files[-1]) if files else None
        return None

    def tidy(self, surveyed: Iterator[str]) -> None:
        """Keep to the bounds. `surveyed` gives the copies that the saved survey names."""
        files, sizes = self._files(), self.folder / "sizes"
        for file in files[:-MAX_TURNS]:
            file.unlink()
        size, packed = _size_of(self.folder), 0
        with suppress(OSError, ValueError):
            packed = int(sizes.read_text().split()[1])
        # The first copy of a workspace has nothing to spare.
        packed = packed or size
        if size > max(2 * packed, _LEAST_WORTH_PACKING):
            self._pack(files[-MAX_TURNS:], surveyed)
            size = packed = _size_of(self.folder)
        sizes.write_text(f"{size} {packed}")
        self._remove_others(MAX_TOTAL_BYTES - size)

    def _pack(self, files: list[Path], surveyed: Iterator[str]) -> None:
        kept: set[State] = set()
        for file in reversed(files):
            more = kept | set(self._load(file).copies())
            if kept and sum(state.size for state in more) > MAX_TURNS_BYTES:
                file.unlink()
            else:
                kept = more
        copied = (it.oid for it in kept if is_file(it) and not is_uncopied(it))
        self.objects.keep_only({*copied, *surveyed})

    def _remove_others(self, room: int) -> None:
        """Remove the shelves that have been idle longest, until the rest fit in `room`."""
        others = []
        for folder in self.folder.parent.iterdir():
            with suppress(OSError):
                others.append(((folder / "turns").stat().st_mtime, folder))
        for used, folder in sorted(others, reverse=True):
            if folder == self.folder:
                continue
            try:
                room -= int((folder / "sizes").read_text().partition(" ")[0])
            except (OSError, ValueError):
                room -= _size_of(folder)
            if room < 0 or used < time.time() - MAX_IDLE_SECONDS:
                with suppress(Timeout), FileLock(folder / "lock", 0, mode=0o600):
                    # First what would name copies that are gone.
                    (folder / "survey").unlink(missing_ok=True)
                    remove_folder(folder, ignore_errors=True)
