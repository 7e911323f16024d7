"""The SQLite file: its format, and transactions on it. Every call blocks."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bridge.model.failure import Code, FailureError, failed

_APPLICATION_ID = int.from_bytes(b"CRET")
_BUSY_SECONDS = 10

# Entry N takes a store from format N to N + 1. A released entry never changes.
_MIGRATIONS = (
    (
        f"PRAGMA application_id = {_APPLICATION_ID}",
        """CREATE TABLE conversations (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            title TEXT NOT NULL,
            workspace TEXT,
            model TEXT,
            created TEXT NOT NULL,
            updated TEXT NOT NULL,
            message_count INTEGER NOT NULL,
            fingerprint TEXT NOT NULL,
            context_tokens INTEGER,
            extras TEXT NOT NULL,
            saves INTEGER NOT NULL DEFAULT 0,
            bytes_collected INTEGER NOT NULL DEFAULT 0,
            bytes_added INTEGER NOT NULL DEFAULT 0,
            lineage TEXT NOT NULL,
            upstream_id TEXT,
            account TEXT,
            system TEXT,
            covers TEXT,
            checkpoint BLOB
        )""",
        """CREATE TABLE messages (
            conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
            position INTEGER NOT NULL,
            json TEXT NOT NULL,
            PRIMARY KEY (conversation, position)
        )""",
        """CREATE TABLE blobs (
            conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
            key BLOB NOT NULL,
            save INTEGER NOT NULL,
            data BLOB NOT NULL,
            PRIMARY KEY (conversation, key)
        )""",
    ),
)
FORMAT = len(_MIGRATIONS)


def _is(error: sqlite3.Error, *codes: int) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in codes


class Database:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None

    def _refusal(self, why: str) -> FailureError:
        return failed(Code.STORAGE_ERROR, f"The conversation store {self.path} {why}")

    def damaged(self, how: str) -> FailureError:
        advice = "It is left as it is. Restore it, or move it away to start a new one."
        return self._refusal(f"is damaged ({how}). {advice}")

    def exists(self) -> bool:
        try:
            self.path.stat()
        except FileNotFoundError:
            return False
        return True

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All or nothing. Raises FailureError or OSError."""
        try:
            connection = self._connect()
            with connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                # Another process may have migrated it meanwhile.
                self._format(connection)
                yield connection
        except sqlite3.Error as error:
            self.close()
            if _is(error, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self.damaged(str(error)) from None
            # Only SQLite's own words are sure to quote no content.
            said = error if hasattr(error, "sqlite_errorcode") else "a value cannot be read"
            raise self._refusal(f"cannot be used: {said}.") from None

    def scrub(self) -> None:
        """Empty the write-ahead log, which still holds what was just deleted."""
        with suppress(sqlite3.Error):
            self._connect().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(sqlite3.Error):
                connection.close()

    def _connect(self) -> sqlite3.Connection:
        # If the file was removed or replaced, a save to the open one would be lost.
        if self._connection and self._opened:
            if self.exists() and os.path.samestat(self._opened, self.path.stat()):
                return self._connection
            self.close()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            # SQLite gives its other files the same mode.
            self.path.touch(0o600, exist_ok=False)
        self._opened = self.path.stat()
        connection = sqlite3.connect(
            self.path.absolute(),
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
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
        if (version or owner or tables) and (owner != _APPLICATION_ID or version < 1):
            raise self.damaged("it is not a store of caret-bridge")
        if version > FORMAT:
            raise self._refusal(
                f"has format {version}, from a newer caret-bridge; this one reads up to {FORMAT}. "
                "Upgrade, or use another --state-dir."
            )
        return int(version)

    def _prepare(self, connection: sqlite3.Connection) -> None:
        version = self._format(connection)
        for pragma in ("foreign_keys = ON", "synchronous = FULL", "secure_delete = ON"):
            connection.execute(f"PRAGMA {pragma}")
        if version == 0:
            connection.execute("PRAGMA auto_vacuum = FULL")
        _enter_wal(connection)
        if version < FORMAT:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for migration in _MIGRATIONS[self._format(connection) :]:
                    for statement in migration:
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {FORMAT}")


def _enter_wal(connection: sqlite3.Connection) -> None:
    # SQLite's own waiting does not cover two processes that make this switch at once.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not _is(error, sqlite3.SQLITE_BUSY) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
