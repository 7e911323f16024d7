"""The copies of files, in a Git object store of our own. These calls block, and raise OSError.

Git gets the bytes through a pipe and never sees the workspace, so no attribute, filter or hook of
the user's applies. It reads none of their config either.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from bridge.system.process import child_environment

_GIT_SECONDS = 120
_PIPE = subprocess.PIPE


def object_id(data: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def _start(git: str, arguments: str, folder: Path, **more: str) -> subprocess.Popen[bytes]:
    inherited = child_environment().items()
    variables = {name: value for name, value in inherited if name in {"PATH", "SYSTEMROOT"}}
    variables |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C", **more}
    return subprocess.Popen(
        [git, "-c", "core.fsmonitor=", "-c", "core.compression=1", *arguments.split()],
        stdin=_PIPE,
        stdout=_PIPE,
        stderr=_PIPE,
        cwd=folder,
        env=variables,
        umask=-1 if sys.platform == "win32" else 0o077,
        # A Ctrl-C at the terminal cancels the turn, whose changes must still be recorded.
        start_new_session=True,
    )


def _finish(process: subprocess.Popen[bytes], given: bytes = b"") -> bytes:
    try:
        output, errors = process.communicate(given, _GIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
        raise TimeoutError("Git did not answer in time") from None
    if process.returncode:
        said = errors.decode(errors="replace").strip().partition("\n")[0]
        raise OSError(f"Git failed ({said[:200] or process.returncode})")
    return output


def committed_folders(git: str, checkout: Path) -> set[str]:
    """Return the folders that hold a file of the checkout's index. It only reads."""
    try:
        names = os.fsdecode(_finish(_start(git, "ls-files -z", checkout))).split("\0")
    except OSError:
        return set()
    folders: set[str] = set()
    for folder in {name.rpartition("/")[0] for name in names}:
        parts = folder.split("/")
        folders.update("/".join(parts[: count + 1]) for count in range(len(parts)))
    return folders


class Objects:
    """One conversation's object store. Its user must `flush` after `add` or `read`."""

    def __init__(self, git: str, folder: Path) -> None:
        self.git = git
        self._folder = folder
        self._writer: subprocess.Popen[bytes] | None = None
        self._reader: subprocess.Popen[bytes] | None = None

    def _start(self, arguments: str, **more: str) -> subprocess.Popen[bytes]:
        ours = {"GIT_DIR": self._folder.name, "GIT_DEFAULT_HASH": "sha1", **more}
        return _start(self.git, arguments, self._folder.parent, **ours)

    def _create(self) -> None:
        if not (self._folder / "objects" / "pack").exists():
            shutil.rmtree(self._folder, ignore_errors=True)
            _finish(self._start("init --quiet --bare --template="))

    def _pack(self, oids: Collection[str], **more: str) -> str:
        """Write these objects as one pack, and return its id."""
        name = f"{self._folder.name}/objects/pack/pack"
        packer = self._start(f"pack-objects -q --window=0 {name}", **more)
        return _finish(packer, "".join(f"{oid}\n" for oid in oids).encode()).decode().strip()

    def take(self, shelf: str, oids: Collection[str]) -> None:
        """Copy objects from the shelf of this name. The two stores share nothing afterwards."""
        self._create()
        self._pack(oids, GIT_ALTERNATE_OBJECT_DIRECTORIES=f"../{shelf}/{self._folder.name}/objects")

    def add(self, data: bytes) -> None:
        """Store a copy. It is on disk only once `flush` has returned."""
        if self._writer is None:
            self._create()
            self._writer = self._start("fast-import --quiet --depth=0")
        assert self._writer.stdin
        # If Git has failed, `flush` gives its reason.
        with suppress(BrokenPipeError):
            self._writer.stdin.writelines([b"blob\ndata %d\n" % len(data), data])

    def read(self, oid: str) -> bytes:
        reader = self._reader = self._reader or self._start("cat-file --batch")
        assert reader.stdin
        assert reader.stdout
        reader.stdin.write(f"{oid}\n".encode())
        reader.stdin.flush()
        size = reader.stdout.readline().rpartition(b" ")[2].strip()
        data = reader.stdout.read(int(size) + 1)[:-1] if size.isdigit() else None
        if data is None or object_id(data) != oid:
            raise OSError("its copy is missing or damaged")
        return data

    def flush(self) -> None:
        reader, writer, self._reader, self._writer = self._reader, self._writer, None, None
        if reader:
            with suppress(OSError):
                _finish(reader)
        if writer:
            _finish(writer)

    def keep_only(self, oids: Collection[str]) -> None:
        """Pack these objects, and delete all others."""
        top = self._folder / "objects"
        kept = self._pack(oids)
        for path in top.glob("*/*"):
            if path.stem != f"pack-{kept}":
                # Git makes them read-only, and Windows deletes no such file.
                path.chmod(0o600)
                path.unlink()
