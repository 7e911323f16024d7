"""Puts a turn's files back: all of them, or none. These calls block.

Every file is first written under a temporary name, so a full disk is met while nothing has changed.
Then come renames, each of which can be taken back. What they replace goes to the trash.
"""

import errno
import os
import secrets
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath

from bridge.builtin_tools import disk
from bridge.builtin_tools.changes.objects import Objects
from bridge.builtin_tools.changes.records import Record
from bridge.builtin_tools.changes.states import (
    MAX_FILE_BYTES,
    State,
    changed_at,
    is_before,
    is_file,
    is_folder,
    is_uncopied,
    state_at,
)
from bridge.builtin_tools.changes.survey import MAX_ENTRIES
from bridge.builtin_tools.changes.trash import copy_file
from bridge.builtin_tools.disk import in_folder
from bridge.builtin_tools.sandbox.private_folders import remove_tree
from bridge.system.files import cause

_CREATING = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_PLAIN_FOLDER = State(stat.S_IFDIR | 0o755)
_OVERTAKEN = "it changed while the undo was being prepared"


class RestoreError(Exception):
    """An undo that failed at `path`. `stuck` has the paths that could not be left as they were."""

    def __init__(self, path: str, why: str, stuck: list[str]) -> None:
        super().__init__(why)
        self.path, self.why, self.stuck = path, why, stuck


def _above(path: str) -> list[str]:
    """Return the folders that a path is in, nearest first, without the workspace itself."""
    return [str(each) for each in PurePosixPath(path).parents][:-1]


def changed_unseen(record: Record) -> Iterator[str]:
    """Yield the skipped folders in which something changed while one of the turn's commands ran.

    They can be huge, so only an undo looks into them. One that is too large counts as changed.
    """
    known = {it for path in record.entries for it in (path, *_above(path))}
    room = MAX_ENTRIES

    def has_changed(top: str) -> bool:
        nonlocal room
        folders = [top] if is_folder(state_at(Path(record.root, top))) else []
        while folders:
            folder = folders.pop()
            with suppress(OSError), os.scandir(Path(record.root, folder)) as entries:
                for entry in entries:
                    path, status = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                    moment, room = changed_at(status), room - 1
                    spans = () if path in known else record.spans
                    if room < 0 or any(moment <= b and not is_before(moment, a) for a, b in spans):
                        return True
                    if stat.S_ISDIR(status.st_mode) and entry.name != ".git":
                        folders.append(path)
        return False

    return filter(has_changed, record.skipped)


class Plan:
    """What an undo would do to the workspace as it is now."""

    def __init__(self, record: Record) -> None:
        self.root, self.record = Path(record.root), record
        # What is at each path that is to change, and what is to be there.
        self.steps: dict[str, tuple[State | None, State | None]] = {}
        self.conflicts = set(record.unsure)
        # What has no copy stays as it is.
        self.left = {*record.lost, *record.left, *record.unsure, *record.in_editor}
        # The folders that `force` removes with the user's files in them.
        self.crowded: set[str] = set()
        has_lost = bool(record.lost)
        for path, entry in record.entries.items():
            # A large new file may be a lost one under another name.
            if is_uncopied(entry.wanted) or (has_lost and is_uncopied(entry.new)):
                self.left.add(path)
            elif (now := self._state(path)) != entry.wanted:
                self.steps[path] = now, entry.wanted
                if entry.is_mixed or now != entry.new:
                    self.conflicts.add(path)
        self._add_missing_folders()
        self._spare_folders()
        # What the undo would delete or overwrite, and may be nowhere else.
        self.only_copies = {it for it in record.brought if is_file(self.steps.get(it, [None])[0])}

    def _state(self, path: str) -> State | None:
        now, file = state_at(self.root / path), self.root / path
        entry = self.record.entries[path]
        # Where case is ignored, the old name of a renamed file still finds it.
        if now and entry.new is None and not is_uncopied(now):
            return now if file.name in os.listdir(file.parent) else None  # noqa: PTH208 - names
        return now

    def _add_missing_folders(self) -> None:
        needed = {up for path, (_, wanted) in self.steps.items() if wanted for up in _above(path)}
        for path in needed:
            now, wanted = self.steps.get(path) or (state_at(self.root / path),) * 2
            if is_folder(now) and not is_folder(wanted):
                # The user has put a file in the turn's folder, which must then stay.
                del self.steps[path]
                if wanted:
                    self.conflicts.add(path)
                    self.left.add(path)
            elif not is_folder(wanted):
                self.steps[path] = now, _PLAIN_FOLDER
                self.conflicts.add(path)

    def _spare_folders(self) -> None:
        """Keep each new folder that holds more than the turn put there."""
        for path, (now, wanted) in sorted(self.steps.items(), reverse=True):
            if not is_folder(now) or is_folder(wanted):
                continue
            inside = (f"{path}/{each.name}" for each in (self.root / path).iterdir())
            if others := [each for each in inside if each not in self.steps]:
                if wanted:
                    self.conflicts.update(others)
                    self.crowded.add(path)
                else:
                    del self.steps[path]

    @property
    def files(self) -> list[str]:
        return sorted(path for path, states in self.steps.items() if any(map(is_file, states)))


def _rename(source: Path, target: Path) -> None:
    if os.path.lexists(target):
        raise OSError(_OVERTAKEN)
    with in_folder(source) as (here, name), in_folder(target) as (there, new_name):
        os.rename(name, new_name, src_dir_fd=here, dst_dir_fd=there)


def _make_folder(path: Path) -> None:
    with in_folder(path) as (folder, name):
        os.mkdir(name, 0o700, dir_fd=folder)


def _remove_folder(path: Path) -> None:
    with in_folder(path) as (folder, name):
        os.rmdir(name, dir_fd=folder)


def _set_mode(path: Path, mode: int) -> None:
    with in_folder(path) as (folder, name):
        if not stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)


def _create(path: Path, mode: int, data: bytes, like: Path | None) -> None:
    with in_folder(path) as (folder, name):
        if stat.S_ISLNK(mode):
            os.symlink(os.fsdecode(data), name, dir_fd=folder)
            return
        with os.fdopen(os.open(name, _CREATING, 0o600, dir_fd=folder), "wb") as file:
            file.write(data)
            file.flush()
            if sys.platform == "linux" and like:
                with suppress(OSError), in_folder(like) as (its_folder, its_name):
                    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                    with os.fdopen(os.open(its_name, flags, dir_fd=its_folder), "rb") as old:
                        disk.make_alike(file.fileno(), old.fileno())
            os.fsync(file.fileno())
    _set_mode(path, mode)


def _written(path: Path) -> tuple[int, int, int]:
    """Return what a write changes, and a rename does not."""
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield from _files_in(path) if stat.S_ISDIR(path.lstat().st_mode) else [path]


def _discard(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        with suppress(FileNotFoundError):
            disk.delete_file(path)


class Restoration:
    """Carries out one Plan. It makes the folder `trash` only if it has a file to put there."""

    def __init__(self, plan: Plan, objects: Objects, trash: Path) -> None:
        self._trash = trash
        self._plan = plan
        self._objects = objects
        self._root = plan.root
        self._steps = sorted(plan.steps.items())
        # How to take back each thing that has been done, with the path that it was for.
        self._ways_back: list[tuple[str, Callable[[], object]]] = []
        self._staged: dict[str, Path] = {}
        self._replaced: list[Path] = []
        self._path = ""

    def run(self) -> None:
        """Raises RestoreError."""
        with self._all_or_nothing():
            self._for_each(self._open_folder)
            self._for_each(self._stage)
            self._for_each(self._check)
            self._for_each(self._take_away, deepest_first=True)
            self._for_each(self._put_back)
        # Before a folder may become read-only again.
        for path in self._replaced:
            with suppress(OSError):
                _discard(path)
        try:
            self._for_each(self._close_folder, deepest_first=True)
        except OSError as error:
            raise RestoreError(self._path, cause(error), self._plan.files) from None

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            stuck = []
            for path, take_back in reversed(self._ways_back):
                try:
                    take_back()
                except OSError:
                    stuck.append(path)
            if not stuck:
                with suppress(OSError):
                    _discard(self._trash)
            raise RestoreError(self._path, cause(error), stuck) from None
        finally:
            self._objects.flush()

    def _for_each(
        self,
        act: Callable[[Path, State | None, State | None], None],
        *,
        deepest_first: bool = False,
    ) -> None:
        for path, (now, wanted) in reversed(self._steps) if deepest_first else self._steps:
            self._path = path
            act(self._root / path, now, wanted)

    def _way_back(self, take_back: Callable[..., object], *arguments: object) -> None:
        self._ways_back.append((self._path, partial(take_back, *arguments)))

    def _temporary(self) -> Path:
        """Return a new name in the nearest folder that is there both before the undo and after."""
        steps = self._plan.steps
        downwards = reversed(_above(self._path))
        lasting = takewhile(lambda up: all(map(is_folder, steps.get(up, ()))), downwards)
        return self._root / ["", *lasting][-1] / f".caret-{secrets.token_hex(8)}.tmp"

    def _move(self, source: Path, target: Path) -> None:
        _rename(source, target)
        self._way_back(_rename, target, source)

    def _is_linked(self, path: Path, now: State | None, wanted: State | None) -> bool:
        """Whether to write the file in place, as the tool did, for the sake of its hard links."""
        entry = self._plan.record.entries.get(self._path)
        if not (entry and entry.inode and now and wanted) or is_uncopied(now):
            return False
        is_alike = stat.S_ISREG(now.mode) and now.mode == wanted.mode
        return is_alike and path.lstat().st_ino == entry.inode

    def _open_folder(self, path: Path, now: State | None, _: State | None) -> None:
        """Make writable a folder that the turn has made, or whose mode it has changed."""
        if now and is_folder(now):
            _set_mode(path, now.mode | stat.S_IRWXU)
            self._way_back(_set_mode, path, now.mode)

    def _stage(self, path: Path, now: State | None, wanted: State | None) -> None:
        if wanted and is_file(wanted) and not self._is_linked(path, now, wanted):
            staged = self._staged[self._path] = self._temporary()
            data, like = self._objects.read(wanted.oid), path if is_file(now) else None
            self._way_back(_discard, staged)
            _create(staged, wanted.mode, data, like)

    def _check(self, path: Path, now: State | None, _: State | None) -> None:
        if is_file(now) and state_at(path) != now:
            raise OSError(_OVERTAKEN)

    def _take_away(self, path: Path, now: State | None, wanted: State | None) -> None:
        if is_folder(now) and not is_folder(wanted):
            for file in _files_in(path) if self._path in self._plan.crowded else ():
                self._to_trash(file)
            # All that the plan knows of has left it by now.
            if any(_files_in(self._set_aside(path))):
                raise OSError(_OVERTAKEN)
        elif is_file(now) and (not is_file(wanted) or self._path in self._staged):
            self._to_trash(path)

    def _set_aside(self, path: Path) -> Path:
        """Give a temporary name to what is deleted once all else has been done."""
        self._move(path, aside := self._temporary())
        self._replaced.append(aside)
        return aside

    def _place_in_trash(self, path: Path) -> Path:
        place = self._trash / path.relative_to(self._root)
        for folder in (self._trash, place.parent):
            if not folder.exists():
                folder.mkdir(mode=0o700, parents=True)
        return place

    def _to_trash(self, path: Path) -> None:
        place = self._place_in_trash(path)
        try:
            self._move(path, place)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The copy comes first, so that no kill leaves the only one under a temporary name.
            before = _written(path)
            copy_file(path, place)
            if _written(self._set_aside(path)) != before:
                raise OSError(_OVERTAKEN) from None

    def _put_back(self, path: Path, now: State | None, wanted: State | None) -> None:
        if self._path in self._staged:
            self._move(self._staged[self._path], path)
        elif is_folder(wanted) and not is_folder(now):
            _make_folder(path)
            self._way_back(_remove_folder, path)
        elif wanted and is_file(wanted):
            data, present = self._objects.read(wanted.oid), disk.read_file(path, MAX_FILE_BYTES)[0]
            copy_file(path, self._place_in_trash(path))
            disk.write_file(path, data)
            self._way_back(disk.write_file, path, present)

    def _close_folder(self, path: Path, _: State | None, wanted: State | None) -> None:
        if wanted and is_folder(wanted):
            _set_mode(path, wanted.mode)
