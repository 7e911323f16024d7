"""Conversations in the database. Each call is one transaction, and blocks."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeVar

from attrs import evolve

from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import encode_json
from bridge.model.limits import MIB
from bridge.store.database import Database
from bridge.store.records import Archive, Record, Upstream
from bridge.store.references import unreachable

T = TypeVar("T")

_PLAIN = (
    "name",
    "title",
    "workspace",
    "model",
    "created",
    "updated",
    "message_count",
    "fingerprint",
    "context_tokens",
)
_SUMMARY = (*_PLAIN, "extras", "lineage")
_UPSTREAM = ("id", "account", "system", "covers", "checkpoint")
_COLUMNS = (*_SUMMARY, "upstream_id", *_UPSTREAM[1:])
_UPSERT = (
    f"INSERT INTO conversations ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))}) "
    f"ON CONFLICT (name) DO UPDATE SET saves = saves + 1, "
    + ", ".join(f"{column} = excluded.{column}" for column in _COLUMNS[1:])
)
_OF_NAME = "conversation = (SELECT id FROM conversations WHERE name = ?)"
# Blobs are collected once they have doubled, so the cost for each turn stays level.
_LEAST_WORTH_COLLECTING = MIB
# The service may yet cite a blob that it set a few turns ago.
_GRACE_SAVES = 4


def _row(record: Record) -> list[object]:
    row = [getattr(record, column) for column in _PLAIN]
    row += [encode_json(record.extras), " ".join(record.lineage)]
    return row + [record.upstream and getattr(record.upstream, name) for name in _UPSTREAM]


class Tables:
    def __init__(self, path: Path) -> None:
        self.database = Database(path)

    def decoded(self, decode: Callable[[], T]) -> T:
        try:
            return decode()
        except (ValueError, TypeError, AttributeError, FailureError):
            raise self.database.damaged("a row cannot be read") from None

    def _record(self, row: Sequence[Any]) -> Record:
        extras, lineage, *rest = row[len(_PLAIN) :]
        upstream = None
        if rest and rest[0]:
            upstream = Upstream(**dict(zip(_UPSTREAM, rest, strict=True)))
        return self.decoded(
            lambda: Record(
                **dict(zip(_PLAIN, row, strict=False)),
                extras=dict(json.loads(extras)),
                lineage=tuple(lineage.split()),
                upstream=upstream,
            )
        )

    def _find(self, connection: Connection, name: str) -> Record:
        query = f"SELECT {', '.join(_COLUMNS)} FROM conversations WHERE name = ?"
        row = connection.execute(query, [name]).fetchone()
        return self._record(row) if row else Record(name=name)

    def record(self, name: str, *, create: bool = False) -> Record:
        """`create` makes the store if need be, so that a place that cannot hold one fails early."""
        if not (create or self.database.exists()):
            return Record(name=name)
        with self.database.transaction() as connection:
            return self._find(connection, name)

    def summaries(self) -> list[Record]:
        if not self.database.exists():
            return []
        with self.database.transaction() as connection:
            rows = connection.execute(f"SELECT {', '.join(_SUMMARY)} FROM conversations")
            return [
                evolve(record, lineage=record.lineage[:1]) for record in map(self._record, rows)
            ]

    def archive(self, name: str, *, with_blobs: bool = True) -> Archive:
        with self.database.transaction() as connection:
            record = self._find(connection, name)
            query = f"SELECT json FROM messages WHERE {_OF_NAME} ORDER BY position"
            messages = [text for (text,) in connection.execute(query, [name])]
            if len(messages) != record.message_count:
                raise self.database.damaged("messages are missing")
            query = f"SELECT key, data FROM blobs WHERE {_OF_NAME}"
            blobs = connection.execute(query, [name]).fetchall() if with_blobs else []
            return Archive(record, messages, blobs)

    def blob(self, name: str, key: bytes) -> bytes | None:
        with self.database.transaction() as connection:
            return _blob(connection, name, key)

    def write(
        self,
        record: Record,
        messages: Sequence[str],
        blobs: Iterable[tuple[bytes, bytes]],
        *,
        follows: str,
        keep_blobs: bool = False,
    ) -> None:
        """`messages` are the record's last ones. `follows` is the revision that must be there."""
        with self.database.transaction(write=True) as connection:
            if self._find(connection, record.name).revision != follows:
                problem = f"The conversation in {self.database.path} was changed meanwhile."
                raise failed(Code.STORAGE_ERROR, problem)
            run = connection.execute
            run(_UPSERT, _row(record))
            query = "SELECT id, saves FROM conversations WHERE name = ?"
            row, save = run(query, [record.name]).fetchone()
            first = record.message_count - len(messages)
            run("DELETE FROM messages WHERE conversation = ? AND position >= ?", [row, first])
            for position, text in enumerate(messages, first):
                run("INSERT INTO messages VALUES (?, ?, ?)", [row, position, text])
            if not keep_blobs:
                run("DELETE FROM blobs WHERE conversation = ?", [row])
                _note_collected(connection, record.name, 0)
            added = 0
            for key, data in blobs:
                run("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?, ?)", [row, key, save, data])
                added += len(key) + len(data)
            column = "bytes_added" if keep_blobs else "bytes_collected"
            run(f"UPDATE conversations SET {column} = {column} + ? WHERE id = ?", [added, row])

    def collect(self, name: str) -> None:
        """Drop the blobs that the checkpoint no longer leads to, if that is due."""
        with self.database.transaction() as connection:
            query = (
                "SELECT saves, checkpoint FROM conversations "
                "WHERE name = ? AND bytes_added > max(bytes_collected, ?)"
            )
            due = connection.execute(query, [name, _LEAST_WORTH_COLLECTING]).fetchone()
            if not due:
                return
            query = f"SELECT key, save, length(data) FROM blobs WHERE {_OF_NAME}"
            rows = connection.execute(query, [name]).fetchall()
            sizes = {key: size for key, _, size in rows}
            recent = [key for key, save, _ in rows if save > due[0] - _GRACE_SAVES]
            garbage = unreachable(
                due[1] or b"", sizes, recent, lambda key: _blob(connection, name, key) or b""
            )
        with self.database.transaction(write=True) as connection:
            query = "SELECT saves, checkpoint FROM conversations WHERE name = ?"
            if connection.execute(query, [name]).fetchone() == due:
                for key in garbage:
                    connection.execute(
                        f"DELETE FROM blobs WHERE {_OF_NAME} AND key = ?", [name, key]
                    )
                    del sizes[key]
                _note_collected(connection, name, sum(sizes.values()))

    def delete(self, name: str) -> None:
        with self.database.transaction(write=True) as connection:
            connection.execute("DELETE FROM conversations WHERE name = ?", [name])
        self.database.scrub()


def _blob(connection: Connection, name: str, key: bytes) -> bytes | None:
    query = f"SELECT CAST(data AS BLOB) FROM blobs WHERE {_OF_NAME} AND key = ?"
    row = connection.execute(query, [name, key]).fetchone()
    return row[0] if row else None


def _note_collected(connection: Connection, name: str, size: int) -> None:
    query = "UPDATE conversations SET bytes_collected = ?, bytes_added = 0 WHERE name = ?"
    connection.execute(query, [size, name])
