"""The copies of files, in a Git object store of our own. These calls block, and raise OSError.

Git gets the bytes through a pipe and never sees the workspace, so no attribute, filter or hook of
the user's applies.
"""

import hashlib
import os
import shutil
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from bridge.builtin_tools.changes.git_process import GitProcess


def object_id(data: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


class Objects:
    """One conversation's object store. Its user must `flush` after `add` or `read`."""

    def __init__(self, git: str, folder: Path) -> None:
        self._git = git
        self._folder = folder
        self._hung = threading.Event()
        self._writer: GitProcess | None = None
        self._reader: GitProcess | None = None

    def committed_folders(self, checkout: Path) -> set[str]:
        """Return the folders that hold a file of a checkout's index. It only reads."""
        try:
            listed = GitProcess(self._git, "ls-files -z", checkout, self._hung).finish()
        except OSError:
            if self._hung.is_set():
                raise
            return set()
        folders: set[str] = set()
        for folder in {name.rpartition("/")[0] for name in os.fsdecode(listed).split("\0")}:
            parts = folder.split("/")
            folders.update("/".join(parts[: count + 1]) for count in range(len(parts)))
        return folders

    def _start(self, arguments: str, **more: str) -> GitProcess:
        ours = {"GIT_DIR": self._folder.name, "GIT_DEFAULT_HASH": "sha1", **more}
        return GitProcess(self._git, arguments, self._folder.parent, self._hung, **ours)

    def _create(self) -> None:
        if not (self._folder / "objects" / "pack").exists():
            shutil.rmtree(self._folder, ignore_errors=True)
            self._start("init --quiet --bare --template=").finish()

    def _pack(self, oids: Collection[str], **more: str) -> str:
        """Write these objects as one pack, and return its id."""
        name = f"{self._folder.name}/objects/pack/pack"
        packer = self._start(f"pack-objects -q --window=0 {name}", **more)
        return self._written(packer, "".join(f"{oid}\n" for oid in oids)).strip()

    def _written(self, writer: GitProcess, last_input: str = "") -> str:
        """Finish a Git that writes. One that fails leaves its half, which may fill the disk."""
        try:
            return writer.finish(last_input.encode()).decode()
        except OSError:
            self._remove(self._folder.glob("objects/*/tmp_*"))
            raise

    def _remove(self, paths: Iterable[Path]) -> None:
        for path in paths:
            # Git makes them read-only, and Windows deletes no such file.
            path.chmod(0o600)
            path.unlink()

    def take(self, shelf: str, oids: Collection[str]) -> None:
        """Copy objects from the shelf of this name. The two stores share nothing afterwards."""
        self._create()
        self._pack(oids, GIT_ALTERNATE_OBJECT_DIRECTORIES=f"../{shelf}/{self._folder.name}/objects")

    def add(self, data: bytes) -> None:
        """Store a copy. It is on disk only once `flush` has returned."""
        if self._writer is None:
            self._create()
            self._writer = self._start("fast-import --quiet --depth=0")
        self._writer.send(b"blob\ndata %d\n" % len(data), data)

    def read(self, oid: str) -> bytes:
        reader = self._reader = self._reader or self._start("cat-file --batch")
        data = reader.ask(oid)
        if data is None or object_id(data) != oid:
            raise OSError("its copy is missing or damaged")
        return data

    def flush(self) -> None:
        reader, writer, self._reader, self._writer = self._reader, self._writer, None, None
        if reader:
            with suppress(OSError):
                reader.finish()
        if writer:
            self._written(writer)

    def keep_only(self, oids: Collection[str]) -> None:
        """Pack these objects, and delete all others."""
        kept = f"pack-{self._pack(oids)}"
        self._remove(path for path in self._folder.glob("objects/*/*") if path.stem != kept)
