"""The /tmp and the build caches that the sandbox keeps for each workspace. These calls block.

They are in the state folder, as `sandbox/DIGEST/tmp/NAME` and `sandbox/DIGEST/caches/NAME`. A
command can write inside each NAME and never above it, so the bridge can trust these paths.
"""

import hashlib
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from attrs import frozen

from bridge.builtin_tools.paths import real
from bridge.model.settings import Settings
from bridge.system.files import remove_folder, state_folder

_DAY = 24 * 3600
_UNUSED_SECONDS = 7 * _DAY
# A cache cannot be thinned out file by file, so at this age it starts anew.
_CACHE_SECONDS = 30 * _DAY


def remove_tree(root: Path) -> None:
    # Some tools leave folders that are read-only.
    for folder, names, _ in os.walk(root):
        for path in (Path(folder, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    remove_folder(root, ignore_errors=True)


def _lock(descriptor: int, *, shared: bool) -> None:
    """Wait for a shared lock. Raise BlockingIOError if an exclusive one is not free."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)


def _changed_since(top: Path, time: float) -> bool:
    """Whether anything under `top` has changed. It goes by ctime, since `mv` keeps the mtime."""
    inside = () if top.is_symlink() else os.walk(top)
    paths = (Path(folder, name) for folder, folders, files in inside for name in folders + files)
    return top.lstat().st_ctime >= time or any(path.lstat().st_ctime >= time for path in paths)


@frozen
class PrivateFolders:
    """One workspace's private folders. All runs and bridges with this state folder share them."""

    top: Path

    @classmethod
    def of(cls, settings: Settings, root: Path) -> "PrivateFolders":
        digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:24]
        return cls(real(state_folder(settings)) / "sandbox" / digest)

    def temporary(self, place: Path | str) -> Path:
        """Return the folder that stands in for /tmp, or for another such place."""
        return self.top / "tmp" / quote(os.fsencode(place).strip(b"/"), safe="")

    def cache(self, name: Path | str) -> Path:
        return self.top / "caches" / quote(os.fsencode(name), safe="")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep everything in place while a command runs, and note the time as the last use."""
        lock = self.top / "lock"
        while True:
            for folder in (self.top.parent.parent, self.top.parent, self.top):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with lock.open("a+b") as file:
                _lock(file.fileno(), shared=True)
                # Another process may have retired the folder while we waited.
                if lock.exists() and os.path.samestat(lock.stat(), os.fstat(file.fileno())):
                    lock.touch()
                    yield
                    lock.touch()
                    return

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep commands from starting. Raises OSError if one is running."""
        with (self.top / "lock").open("a+b") as file:
            _lock(file.fileno(), shared=False)
            yield

    def retire_old(self, now: float) -> None:
        """Move what is past its age, of every workspace, to where `remove_retired` finds it."""
        for top in self.top.parent.glob("[0-9a-f]*"):
            with suppress(OSError), PrivateFolders(top).alone():
                if (top / "lock").stat().st_mtime < now - _UNUSED_SECONDS:
                    self._retire(top)
                elif top == self.top:
                    self._retire_own(now)

    def _retire_own(self, now: float) -> None:
        began = self.top / "caches" / "began"
        if not began.exists():
            began.parent.mkdir(exist_ok=True)
            began.touch()
        elif began.stat().st_mtime < now - _CACHE_SECONDS:
            self._retire(began.parent)
        for entry in list(self.top.glob("tmp/*/*")):
            with suppress(OSError):
                if not _changed_since(entry, now - _UNUSED_SECONDS):
                    self._retire(entry)

    def _retire(self, path: Path) -> None:
        (holder := self.top.with_name(f"retired-{secrets.token_hex(8)}")).mkdir()
        path.rename(holder / "old")

    def remove_retired(self) -> None:
        """Delete what is retired. If that is cut short, the next call goes on with it."""
        for holder in self.top.parent.glob("retired-*"):
            remove_tree(holder)
