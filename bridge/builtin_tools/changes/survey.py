"""Finds what a command has changed, by looking at the whole workspace before it and after it.

Any file may be the one that a command destroys, so the first look copies them all. A later look
costs one lstat for each, and reads only those whose status has changed. Git's index will not do as
that cache: it keeps one bit of a mode, compares whole seconds, and stops at a nested repository.
Nor is it much faster, since most of the time is the kernel's.
"""

import marshal
import math
import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bridge.builtin_tools.changes.objects import Objects
from bridge.builtin_tools.changes.states import (
    MAX_FILE_BYTES,
    State,
    changed_at,
    content_of,
    identity,
    is_before,
)
from bridge.builtin_tools.disk import stop_if_cancelled
from bridge.builtin_tools.gate.patterns import GitSettings, IgnoreFiles
from bridge.builtin_tools.paths import Workspace
from bridge.builtin_tools.repositories import git_folder_of, repository_of
from bridge.model.limits import MIB
from bridge.model.outcomes import ToolError
from bridge.system.files import write_private

MAX_ENTRIES = 250_000
MAX_BYTES = 1024 * MIB
# A look that has more than this to read first sees whether the workspace is within the limits.
_UNMEASURED_BYTES = 16 * MIB
_MAX_DEPTH = 100
_MAX_LENDERS = 10
_VERSION = 1
# The `oid` of a folder that is not entered. Its `size` changes when its own entries do.
SKIPPED = "/"

Difference = tuple[str, State | None, State | None]


class _Folder(NamedTuple):
    """One folder's entries. A stamp is the hash of a status, or 0 if that cannot be trusted."""

    stamp: int
    names: list[str]
    stamps: list[int]
    # Marshalled, since most are never needed.
    packed_states: bytes
    # For each folder in it, whether it is entered.
    inner: dict[str, bool]
    size: int

    def states(self) -> dict[str, State]:
        states = marshal.loads(self.packed_states)
        return {name: State(*state) for name, state in zip(self.names, states, strict=True)}


_EMPTY = _Folder(0, [], [], marshal.dumps([]), {}, 0)


class Survey:
    """The workspace as it was last seen. One conversation's Journal owns it. Its methods block."""

    def __init__(self, workspace: Workspace, objects: Objects, file: Path) -> None:
        self.workspace = workspace
        self.objects = objects
        self._file = file
        # By their paths in the workspace, each with a slash at its end. The top is "".
        self.folders: dict[str, _Folder] = {}
        # The inodes of the folders that are not entered.
        self.skipped: set[int] = set()
        # For each checkout: the stamp of its index, and the folders in that.
        self._committed: dict[str, tuple[int, set[str]]] = {}
        self._is_saved = self._load(file)

    def _load(self, file: Path) -> bool:
        with suppress(OSError, ValueError, EOFError, TypeError):
            version, root, folders, skipped, committed = marshal.loads(file.read_bytes())
            if (version, root) == (_VERSION, str(self.workspace.root)):
                self.folders = {path: _Folder(*folder) for path, folder in folders.items()}
                self.skipped, self._committed = skipped, committed
                return True
        return False

    def save(self) -> None:
        if not self._is_saved:
            folders = {path: tuple(folder) for path, folder in self.folders.items()}
            whole = _VERSION, str(self.workspace.root), folders, self.skipped, self._committed
            write_private(self._file, marshal.dumps(whole))
            self._is_saved = True

    def copies(self) -> list[str]:
        """Return the id of each file's copy."""
        folders = (marshal.loads(folder.packed_states) for folder in self.folders.values())
        return [oid for states in folders for _, oid, _ in states if oid.isalnum()]

    def unentered(self) -> list[str]:
        folders = self.folders.items()
        return [path + it for path, one in folders for it, did in one.inner.items() if not did]

    def is_committed(self, folder: Path) -> bool:
        """Whether the user's Git tracks a file in this folder, which it then does not ignore."""
        if top := repository_of(folder.parent):
            try:
                stamp = hash(identity((git_folder_of(top) / "index").stat()))
            except OSError:
                return False
            if self._committed.get(str(top), (0,))[0] != stamp:
                self._committed[str(top)] = stamp, self.objects.committed_folders(top)
                self._is_saved = False
            return folder.relative_to(top).as_posix() in self._committed[str(top)][1]
        return False

    def refresh(self) -> None:
        """Take the workspace as it is now. Raises OSError."""
        if self.folders or not self._borrow():
            self._look(keeps_bounds=False)

    def _borrow(self) -> bool:
        """Make the first look from another conversation's, and take only the copies that it needs.

        That conversation is not locked: if it drops a copy meanwhile, Git fails.
        """
        try:
            surveys = self._file.parent.parent.glob(f"*/{self._file.name}")
            newest = sorted(surveys, key=lambda it: it.stat().st_mtime_ns, reverse=True)
            if other := next(filter(self._load, newest[:_MAX_LENDERS]), None):
                self._look(keeps_bounds=False)
                self.objects.take(other.parent.name, self.copies())
                return True
        except BaseException as error:
            self.folders = {}
            if not isinstance(error, OSError):
                raise
        return False

    def differences(self) -> list[Difference]:
        """Take the workspace as it is now, and return what has changed. Raises OSError."""
        before = self.folders
        self._look(keeps_bounds=True)
        found = []
        for path in before.keys() | self.folders.keys():
            old, new = before.get(path, _EMPTY), self.folders.get(path, _EMPTY)
            if old is not new:
                was, now = old.states(), new.states()
                changed = (name for name in was | now if was.get(name) != now.get(name))
                found += [(path + name, was.get(name), now.get(name)) for name in changed]
        return found

    def _look(self, *, keeps_bounds: bool) -> None:
        look = _Look(self, keeps_bounds)
        try:
            look.enter(None, str(self.workspace.root), "")
        finally:
            self.objects.flush()
        self._is_saved &= look.folders == self.folders
        self.folders, self.skipped = look.folders, look.skipped


class _Look:
    """One walk through the workspace. It changes nothing in its Survey, so it can be given up.

    With `keeps_bounds`, each folder stays entered or skipped. Otherwise a command that changed an
    ignore file would seem to have made the files that this uncovers, and an undo would delete them.
    With `only_counts` it reads no file, and serves only to raise past the limits.
    """

    def __init__(self, survey: Survey, keeps_bounds: bool, *, only_counts: bool = False) -> None:
        self._only_counts = only_counts
        self._unmeasured: float = 0
        self._survey = survey
        self._keeps_bounds = keeps_bounds
        self._root = survey.workspace.root
        self._ignored: IgnoreFiles | None = None
        self._began = time.time_ns()
        self._count = self._size = 0
        self.folders: dict[str, _Folder] = {}
        self.skipped: set[int] = set()

    def enter(self, outer: int | None, name: str, path: str) -> None:
        stop_if_cancelled()
        if sys.platform == "win32":
            self._visit(None, f"{self._root}/{path}", path)
        else:
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
            try:
                self._visit(folder, "", path)
            finally:
                os.close(folder)

    def _visit(self, folder: int | None, prefix: str, path: str) -> None:
        old = self._survey.folders.get(path, _EMPTY)
        own = self._stamp(os.lstat(prefix or ".", dir_fd=folder))
        if own and own == old.stamp and self._is_same(folder, prefix, path, old):
            new = old
            self._count_in(len(old.names), old.size)
        else:
            new = self._read(folder, prefix, path, old)._replace(stamp=own)
        self.folders[path] = new
        for name, is_entered in new.inner.items():
            # It may have gone since it was listed.
            with suppress(FileNotFoundError, NotADirectoryError):
                if is_entered:
                    self.enter(folder, name, f"{path}{name}/")
                else:
                    self.skipped.add(os.lstat(prefix + name, dir_fd=folder).st_ino)

    def _is_same(self, folder: int | None, prefix: str, path: str, old: _Folder) -> bool:
        # Nearly all of a look's time is spent here.
        lstat, names = os.lstat, [prefix + name for name in old.names] if prefix else old.names
        try:
            stamps = [hash(identity(lstat(name, dir_fd=folder))) for name in names]
        except OSError:
            return False
        if stamps != old.stamps or self._keeps_bounds:
            return stamps == old.stamps
        # To go on entering a folder that is now ignored does no harm, and to ask about all is slow.
        return not any(self._enters(path + it) for it, did in old.inner.items() if not did)

    def _read(self, folder: int | None, prefix: str, path: str, old: _Folder) -> _Folder:
        known, stamps_before = old.states(), dict(zip(old.names, old.stamps, strict=True))
        names, stamps, states, inner, size = [], [], [], {}, 0
        for name in sorted(os.listdir(prefix if folder is None else folder)):  # noqa: PTH208 - by descriptor
            try:
                status = os.lstat(prefix + name, dir_fd=folder)
            except FileNotFoundError:
                continue
            stamp, mode, state = self._stamp(status), status.st_mode, known.get(name)
            if stat.S_ISDIR(mode):
                inner[name] = self._enters_now(path + name, status, old.inner.get(name))
                state = State(mode) if inner[name] else State(mode, SKIPPED, status.st_mtime_ns)
            elif stat.S_ISSOCK(mode):
                continue
            elif not (state and stamp and stamp == stamps_before[name]):
                is_hidden = self._survey.workspace.hides(f"{self._root}/{path}{name}")
                if is_hidden or status.st_size > MAX_FILE_BYTES:
                    state = State.uncopied(status)
                elif self._only_counts:
                    state = State(mode, size=status.st_size)
                else:
                    state = self._copy(folder, prefix + name, status, state)
            own_size = 0 if name in inner else state.size
            self._count_in(1, own_size)
            size += own_size
            names.append(name)
            stamps.append(stamp)
            states.append(tuple(state))
        # Version 2 gives equal bytes for equal values.
        return _Folder(0, names, stamps, marshal.dumps(states, 2), inner, size)

    def _copy(
        self, folder: int | None, name: str, status: os.stat_result, known: State | None
    ) -> State:
        stop_if_cancelled()
        self._unmeasured += status.st_size
        if self._unmeasured > _UNMEASURED_BYTES:
            self._unmeasured = -math.inf
            counting = _Look(self._survey, self._keeps_bounds, only_counts=True)
            counting.enter(None, str(self._root), "")
        if (data := content_of(folder, name, status)) is None:
            return State.uncopied(status)
        if (state := State.of(status.st_mode, data)) != known:
            self._survey.objects.add(data)
        return state

    def _stamp(self, status: os.stat_result) -> int:
        # A file that has just changed can change again and keep its times, so it is read again.
        return hash(identity(status)) if is_before(changed_at(status), self._began) else 0

    def _count_in(self, entries: int, size: int) -> None:
        self._count += entries
        self._size += size
        if self._count > MAX_ENTRIES or self._size > MAX_BYTES:
            limits = f"{MAX_ENTRIES:,} files or {MAX_BYTES // MIB:,} megabytes"
            raise OSError(f"the workspace has more than {limits} outside its ignored folders")

    def _enters_now(self, path: str, status: os.stat_result, did: bool | None) -> bool:
        # A junction looks like a folder, and may lead out of the workspace.
        if sys.platform == "win32" and status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
            return False
        if self._keeps_bounds and did is not None:
            return did and self._is_readable(path)
        # A skipped folder under a new name is not new.
        is_moved = self._keeps_bounds and status.st_ino in self._survey.skipped
        return not is_moved and self._enters(path)

    def _is_readable(self, path: str) -> bool:
        return os.access(f"{self._root}/{path}", os.R_OK | os.X_OK)

    def _enters(self, path: str) -> bool:
        whole = f"{self._root}/{path}"
        if path.rpartition("/")[2] == ".git" or path.count("/") >= _MAX_DEPTH:
            return False
        if self._survey.workspace.hides(whole) or not self._is_readable(path):
            return False
        # An ignore file that cannot be read ignores nothing.
        with suppress(ToolError, OSError):
            self._ignored = self._ignored or IgnoreFiles(self._root, self._root, GitSettings())
            return not self._ignored.ignores(whole, True) or self._survey.is_committed(Path(whole))
        return True
