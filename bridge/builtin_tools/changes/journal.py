"""Keeps one turn's record, as its tools and commands come and go. These calls block.

A change is the turn's only if it comes while one of those runs. The record is on disk before each
begins, and says that it is under way, so a later process can complete it.
"""

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from attrs import evolve

from bridge.builtin_tools.changes.records import Entry, Record, Shelf
from bridge.builtin_tools.changes.states import (
    State,
    changed_at,
    is_before,
    is_file,
    is_folder,
    is_uncopied,
    state_at,
)
from bridge.builtin_tools.changes.survey import Difference, Survey
from bridge.builtin_tools.paths import Workspace, real, with_home
from bridge.system.files import cause

_NEW_FILE_MODE = 0o100600
_WITNESS_SECONDS = 5
_NO_END = 2**63


class Journal:
    """The record of one turn while it is open. Its methods raise OSError, and must not overlap."""

    def __init__(self, shelf: Shelf, workspace: Workspace, record: Record) -> None:
        self._shelf = shelf
        self._workspace = workspace
        self._root = workspace.root
        self.record = record
        # The paths that tools have written, as last seen. The survey may skip their folders.
        # Nor does it see the mode of the workspace itself.
        self._written: dict[str, State | None] = {".": None}
        self._stored: set[State | None] = set()
        self._inodes: dict[str, int] = {}
        self._witness: subprocess.Popen[bytes] | None = None
        self._death = shelf.folder / "stopped"
        self._has_copied = False
        self._just_kept = ""

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._workspace, self._shelf.objects, self._shelf.survey_file)

    def _copied(self, paths: list[str]) -> dict[str, State | None]:
        self._has_copied = True
        objects = self._shelf.objects

        def copy(path: str) -> State | None:
            state = state_at(self._root / path)
            # To start Git costs more than to read a file twice.
            return state if state in self._stored else state_at(self._root / path, objects.add)

        try:
            states = {path: copy(path) for path in paths}
        finally:
            objects.flush()
        self._stored.update(states.values())
        return states

    def _start_witness(self) -> None:
        """Have a file made at the moment at which this process dies, and its commands with it."""
        if sys.platform != "win32" and self._witness is None:
            self._death.unlink(missing_ok=True)
            self._witness = subprocess.Popen(
                ["/bin/sh", "-c", 'read nothing; : > "$1"', "sh", self._death.absolute()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                umask=0o077,
                start_new_session=True,
            )

    def before_commands(self) -> None:
        """Take what has changed so far as the user's. If that fails, the record says so."""
        self.after_write()
        record = self.record
        if record.is_running:
            return
        if real(with_home("~")).is_relative_to(self._root):
            # An editor is often started there. A copy would take in browsers' logins and mail.
            record.gap = "the workspace holds the home folder, which is never copied"
        if not record.gap:
            try:
                self._written = self._copied(list(self._written))
                self._survey.refresh()
                self._survey.save()
                self._start_witness()
                unentered = self._survey.unentered()
                record.is_running = True
                record.skipped = sorted({*record.skipped, *filter(self._may_enter, unentered)})
                record.spans.append([time.time_ns(), _NO_END])
            except OSError as error:
                record.gap = cause(error)
        self._shelf.save(record)

    def _may_enter(self, path: str) -> bool:
        return path.rpartition("/")[2] != ".git" and not self._workspace.hides(self._root / path)

    def after_commands(self) -> None:
        self.after_write()
        if self.record.is_running:
            self.record.spans[-1][1] = time.time_ns()
            self._note_commands()
            self.record.is_running = False
            self._shelf.save(self.record)

    def _note_commands(self, known: tuple[str, ...] = ()) -> None:
        if not self.record.is_running or self.record.gap:
            return
        try:
            differences = self._survey.differences()
            seen = {path for path, _, _ in differences}
            before, self._written = self._written, self._copied(list(self._written))
        except OSError as error:
            self.record.gap = cause(error)
            return
        differences += [(it, before[it], self._written[it]) for it in before.keys() - seen]
        self._note_arrivals(differences)
        for path, old, new in differences:
            if path not in known:
                self.record.note(path, old, new)

    def _note_arrivals(self, differences: list[Difference]) -> None:
        """Note what `mv` may have brought in, since an undo would delete its only copy.

        Its time tells, but `tar` and `cp -p` keep times too.
        """
        record, older = self.record, {}
        for path, old, new in differences:
            if new and is_file(new) and (new.size or is_uncopied(new)):
                with suppress(OSError):
                    written = (self._root / path).lstat().st_mtime_ns
                    if is_before(written, record.spans[0][0]) and not (old and old.oid == new.oid):
                        older[path] = new.oid
        if older:
            # The bytes that the workspace held before, and that an undo therefore keeps.
            held = Counter(self._survey.copies())
            held.subtract(new.oid for _, _, new in differences if new)
            held.update(old.oid for it, old, _ in differences if old and it not in record.brought)
            record.brought += [path for path, oid in older.items() if held[oid] <= 0]

    def before_write(self, given: str, *, follow: bool) -> None:
        """Copy a file that a tool is about to change, and note the folders that it may make."""
        self.after_write()
        self._note_commands()
        file = self._workspace.locate(given, follow=follow)
        path = file.relative_to(self._root)
        missing = [it for it in path.parents if not os.path.lexists(self._root / it)]
        self.record.writing = self._copied([it.as_posix() for it in (path, *missing)])
        with suppress(OSError):
            if (status := file.lstat()).st_nlink > 1:
                self._inodes[path.as_posix()] = status.st_ino
        self._shelf.save(self.record)

    def keep_unsaved(self, file: Path, data: bytes) -> None:
        """Copy the unsaved text that the write under way is about to replace."""
        path = file.relative_to(self._root).as_posix()
        if path not in self.record.writing:
            return
        old = self.record.writing[path]
        entry = self.record.entries.setdefault(path, Entry(old, old))
        try:
            self._shelf.objects.add(data)
        finally:
            self._shelf.objects.flush()
        if not entry.unsaved:
            entry.unsaved = State.of(old.mode if old else _NEW_FILE_MODE, data)
            self._just_kept = path
        self._shelf.save(self.record)

    def after_write(self, *, has_failed: bool = False, by_editor: bool = False) -> None:
        """Note what a tool has written. `by_editor` says that an editor took a changed text."""
        record = self.record
        if not (writing := record.writing):
            return
        for path, old in writing.items():
            new = state_at(self._root / path)
            if by_editor and new == old:
                record.in_editor.append(path)
            if not is_folder(new):
                self._written[path] = new
            if entry := record.note(path, old, new):
                entry.inode = entry.inode or self._inodes.get(path)
                if entry.unsaved and new and not old:
                    entry.unsaved = entry.unsaved._replace(mode=new.mode)
            elif has_failed and path == self._just_kept:
                # The editor still has its text.
                (entry := record.entries[path]).unsaved = None
                if entry.old == entry.new:
                    del record.entries[path]
        record.writing, self._just_kept = {}, ""
        self._note_commands(known=tuple(writing))
        if record.is_running and not record.gap:
            self._survey.save()
        self._shelf.save(record)

    def tidy(self) -> None:
        if self._has_copied:
            self._shelf.tidy(self._surveyed())

    def _surveyed(self) -> Iterator[str]:
        self._survey.save()
        yield from self._survey.copies()

    def close(self) -> None:
        if self._witness:
            with suppress(subprocess.TimeoutExpired):
                self._witness.communicate(timeout=_WITNESS_SECONDS)

    def recover(self) -> None:
        """Complete the record of a turn whose process died, or stopped before it could do so.

        What changed after that moment may hold the user's work, so it counts as a conflict.
        """
        record = self.record
        found: list[Difference] = []
        if record.is_running and not record.gap:
            if self._survey.folders:
                found = self._survey.differences()
            else:
                record.gap = "the list of the workspace's files is missing"
        found = [each for each in found if each[0] not in record.writing]
        self._note_arrivals(found)
        found += [(path, old, state_at(self._root / path)) for path, old in record.writing.items()]
        died = self._death.stat().st_mtime_ns if record.is_running and self._death.exists() else 0
        if died:
            record.spans[-1][1] = died
        for path, old, new in found:
            is_late = self._last_change(path) > died
            if is_late and new and path not in record.entries and path not in record.writing:
                if is_file(old) or is_file(new):
                    record.unsure.append(path)
            elif (entry := record.note(path, old, new)) and (is_file(old) or is_file(new)):
                entry.is_mixed |= is_late
        record.is_running, record.writing = False, {}
        self._shelf.save(record)

    def _last_change(self, path: str) -> float:
        """Return when a path changed. For one that is gone, its folder tells."""
        for each in (self._root / path, *(self._root / path).parents):
            with suppress(OSError):
                return changed_at(each.lstat())
        return float("inf")


def recover(shelf: Shelf, workspace: Workspace) -> None:
    """Complete the latest record, if it was left open. `workspace` may be another than its own."""
    if (record := shelf.latest()) and (record.is_running or record.writing):
        journal = Journal(shelf, evolve(workspace, root=Path(record.root)), record)
        try:
            journal.recover()
        except OSError as error:
            record.gap, record.is_running, record.writing = cause(error), False, {}
            shelf.save(record)
