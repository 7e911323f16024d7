"""The SQLite file: opening, migrating and scrubbing it, and transactions on it. Every call blocks.

No call waits for another process. It raises LockedError, and the Store tries again later, so that
its one thread stays free for reads.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import KIB
from bridge.store.schema import APPLICATION_ID, FORMAT, MIGRATIONS

_PRAGMAS = ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON", "foreign_keys = OFF")
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
# With less room than this, an I/O error is put down to the full disk.
_LEAST_ROOM = 64 * KIB
_PAGE_BYTES = 4 * KIB
# The pages to give back at a time, while the log cannot be emptied and no room is known.
_BLIND_STEP = 128
_MOUNTS = Path("/proc/self/mounts")
_NETWORK_SYSTEMS = ("nfs", "cifs", "smb", "afs", "9p", "ceph", "lustre", "fuse.sshfs")


class LockedError(Exception):
    """Another process has the store locked. Nothing was changed."""


def _is(error: Exception, *codes: int) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in codes


def _empty_log(connection: sqlite3.Connection) -> bool:
    """Return false if the file must first shrink to take it. Raises LockedError for a reader."""
    try:
        (is_busy, *_) = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.OperationalError as error:
        if _is(error, sqlite3.SQLITE_FULL):
            return False
        raise
    if is_busy:
        raise LockedError
    return True


def _is_on_a_share(path: Path) -> bool:
    """Whether Linux or Windows says that the path is on a network file system."""
    path, found = path.resolve(), ("", "")
    with suppress(OSError):
        for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines():
            _, point, system, *_ = line.split(" ")
            if path.is_relative_to(point.replace(r"\040", " ")) and len(point) >= len(found[0]):
                found = point, system
    return path.drive.startswith("\\\\") or found[1].startswith(_NETWORK_SYSTEMS)


class Database:
    """The connection to the store's file, for one thread at a time. The Store owns it.

    It connects on first use, and again after an error or if the file was replaced.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # While this file exists, deleted text may be left in the log or in free pages.
        self._scrub_note = path.with_name(f"{path.name}-scrub")
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None

    def refusal(self, why: str) -> FailureError:
        return failed(Code.STORAGE_ERROR, f"The conversation store {self.path} {why}")

    def damaged(self, how: str) -> FailureError:
        advice = "It is left as it is. Restore it, or move it away to start a new one."
        return self.refusal(f"is damaged ({how}). {advice}")

    def exists(self) -> bool:
        try:
            self.path.stat()
        except FileNotFoundError:
            return False
        return True

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Do all of the block, or nothing. Raises FailureError, LockedError or OSError."""
        try:
            with self._connect() as connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                # Another process may have migrated it meanwhile.
                self._format(connection)
                yield connection
        except sqlite3.Error as error:
            if _is(error, sqlite3.SQLITE_BUSY):
                raise LockedError from None
            self._disconnect()
            if _is(error, *_DAMAGE):
                raise self.damaged(str(error)) from None
            raise self.refusal(f"cannot be used: {self._cause(error)}.") from None

    def _room(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def _cause(self, error: Exception) -> str:
        is_io = _is(error, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        if _is(error, sqlite3.SQLITE_FULL) or (is_io and self._room() < _LEAST_ROOM):
            return "the disk is full"
        # Only SQLite's own words are sure to quote no content.
        return str(error) if hasattr(error, "sqlite_errorcode") else "a value cannot be read"

    def erase(self, delete: Callable[[sqlite3.Connection], None]) -> None:
        """Run `delete`, and leave none of what it removes in the store's files."""
        try:
            with self.transaction(write=True) as connection:
                delete(connection)
        except FailureError:
            # To overwrite the rows takes as much room in the log as they fill. The disk may lack
            # that, so only free their pages, which the scrub then cuts off the file.
            self._scrub()
            with self.transaction(write=True) as connection:
                connection.execute("PRAGMA secure_delete = FAST")
                try:
                    delete(connection)
                finally:
                    connection.execute("PRAGMA secure_delete = ON")
        self._scrub()

    def scrub_later(self) -> None:
        """Note that text is being deleted, which `finish_scrub` must remove from the files."""
        with suppress(OSError):
            self._scrub_note.touch(0o600)

    def finish_scrub(self) -> None:
        """Repeat a scrub that a reader held up, in this process or in another."""
        if os.path.lexists(self._scrub_note):
            self._scrub()

    def _scrub(self) -> None:
        """Give back the free pages and empty the log, or leave a note that this is still to do."""
        self.scrub_later()
        with suppress(sqlite3.Error, OSError, LockedError, FailureError):
            connection = self._connect()
            before = None
            while True:
                is_emptied = _empty_log(connection)
                (free,) = connection.execute("PRAGMA freelist_count").fetchone()
                if free in (0, before):
                    break
                # Each page that is moved goes through the log, with the pages that point to it.
                step = max(self._room() // _PAGE_BYTES // 4, 1) if is_emptied else _BLIND_STEP
                connection.executescript(f"PRAGMA incremental_vacuum({min(step, free)})")
                before = free
            if is_emptied:
                self._scrub_note.unlink()

    def close(self) -> None:
        if self._connection:
            self.finish_scrub()
        self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(sqlite3.Error):
                connection.close()

    def _connect(self) -> sqlite3.Connection:
        # If the file was removed or replaced, a save to the open one would be lost.
        if self._connection and self._opened:
            if self.exists() and os.path.samestat(self._opened, self.path.stat()):
                return self._connection
            self._disconnect()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            # SQLite gives its other files the same mode.
            self.path.touch(0o600, exist_ok=False)
        self._opened = self.path.stat()
        connection = sqlite3.connect(
            self.path.absolute(), timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _format(self, connection: sqlite3.Connection) -> int:
        version, owner, tables = connection.execute(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if (version or owner or tables) and (owner != APPLICATION_ID or version < 1):
            raise self.damaged("it is not a store of caret-bridge")
        if version > FORMAT:
            raise self.refusal(
                f"has format {version}, from a newer caret-bridge; this one reads up to {FORMAT}. "
                "Upgrade, or use another --state-dir."
            )
        return int(version)

    def _prepare(self, connection: sqlite3.Connection) -> None:
        version = self._format(connection)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        if version == 0:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        # The write-ahead log needs shared memory, which the machines on a share do not have.
        journal = "DELETE" if _is_on_a_share(self.path) else "WAL"
        connection.execute(f"PRAGMA journal_mode = {journal}")
        if version < FORMAT:
            self._migrate(connection, version)
        connection.execute("PRAGMA foreign_keys = ON")

    def _migrate(self, connection: sqlite3.Connection, version: int) -> None:
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for migration in MIGRATIONS[self._format(connection) :]:
                    migration(connection)
                connection.execute(f"PRAGMA user_version = {FORMAT}")
        except (sqlite3.Error, ValueError, TypeError, AttributeError) as error:
            if not version or _is(error, sqlite3.SQLITE_BUSY):
                raise
            problem = f"cannot be migrated from format {version}: {self._cause(error)}"
            raise self.refusal(f"{problem}. It is left as it is.") from None
