"""Reads the rows of conversations, within a transaction."""

import json
import uuid
from collections.abc import Callable, Sequence
from sqlite3 import Connection, Cursor
from typing import Any, TypeVar

from attrs import evolve, fields_dict

from bridge.model.content import Message
from bridge.model.failure import FailureError
from bridge.model.fingerprint import fingerprint
from bridge.model.results import StoredTurn
from bridge.model.structuring import structure
from bridge.store import search
from bridge.store.archive import load_messages
from bridge.store.database import Database
from bridge.store.records import (
    Archive,
    Compaction,
    KeptChoices,
    Record,
    Upstream,
    title_of,
)

T = TypeVar("T")

_APART = ("choices", "extras", "upstream", "compaction")
COLUMNS = [name for name in fields_dict(Record) if name not in _APART]
UPSTREAM = ("id", "account", "system", "covers", "checkpoint")
_TURN = list(fields_dict(StoredTurn))
OURS = "conversation = :id"


def summaries(
    database: Database,
    connection: Connection,
    terms: Sequence[bytes],
    workspace: str | None,
    limit: int | None,
) -> list[Record]:
    has_extras = "EXISTS (SELECT 1 FROM states WHERE conversation = id)"
    found: list[Any] = search.latest(connection, [*COLUMNS, has_extras], terms, workspace, limit)
    return [
        RowReader(database, connection, row[0]).summary()
        if row[-1]
        else Record(**dict(zip(COLUMNS, row, strict=False)))
        for row in found
    ]


class RowReader:
    """The rows of one conversation, which need not exist. It lives for one transaction."""

    def __init__(self, database: Database, connection: Connection, name: str) -> None:
        self._database = database
        self._connection = connection
        self._name = name
        self._find()

    def _find(self) -> None:
        query = "SELECT id, saves, revision FROM conversations WHERE name = ?"
        row = self._connection.execute(query, [self._name]).fetchone()
        found: tuple[int | None, int, str] = row or (None, 0, "")
        self._id, self._saves, self.revision = found

    def _run(self, statement: str, **values: object) -> Cursor:
        return self._connection.execute(statement, {"id": self._id, "name": self._name, **values})

    def _column(self, query: str, **values: object) -> list[Any]:
        return [value for (value,) in self._run(query, **values)]

    def _decoded(self, decode: Callable[[], T]) -> T:
        try:
            return decode()
        except (ValueError, TypeError, AttributeError, LookupError, FailureError):
            raise self._database.damaged("a row cannot be read") from None

    def summary(self) -> Record:
        """Return the record without its choices and its checkpoint, which can be large."""
        query = f"SELECT {', '.join(COLUMNS)} FROM conversations WHERE id = :id"
        row = self._run(query).fetchone() or [self._name]
        query = f"SELECT runtime, json, max(turn) FROM states WHERE {OURS} GROUP BY runtime"
        states = self._run(query).fetchall()
        extras = self._decoded(lambda: {runtime: json.loads(text) for runtime, text, _ in states})
        return Record(**dict(zip(COLUMNS, row, strict=False)), extras=extras)

    def record(self) -> Record:
        return self._completed(self.summary())

    def _completed(self, record: Record) -> Record:
        """Add the choices, and the latest checkpoint and compaction within the record's turns."""
        if texts := self._column(f"SELECT json FROM choices WHERE {OURS}"):
            choices = self._decoded(lambda: structure(json.loads(texts[0]), KeptChoices))
            record = evolve(record, choices=choices)
        query = f"SELECT {', '.join(UPSTREAM)} FROM checkpoints WHERE {OURS} AND turn <= :n"
        if row := self._run(f"{query} ORDER BY turn DESC LIMIT 1", n=record.turn_count).fetchone():
            record = evolve(record, upstream=Upstream(**dict(zip(UPSTREAM, row, strict=True))))
        query = f"""SELECT text, message_count FROM compactions
            WHERE {OURS} AND message_count <= :n ORDER BY message_count DESC LIMIT 1"""
        row = self._run(query, n=record.message_count).fetchone()
        return evolve(record, compaction=Compaction(*row)) if row else record

    def record_after(self, turn: int) -> Record:
        """Return the record as if the turns after this one had never been. There must be some."""
        now, messages = self.summary(), self.messages()
        kept = messages[: self._turns(turn + 1)[0].first_message]
        # What a runtime has used since, such as a cloud agent, has seen the later turns.
        used = self._column(f"SELECT runtime FROM states WHERE {OURS} AND turn > :n", n=turn)
        past = evolve(
            now,
            title=title_of(kept) if now.title == title_of(messages) else now.title,
            message_count=len(kept),
            turn_count=turn,
            fingerprint=fingerprint(kept),
            context_tokens=None,
            extras={name: state for name, state in now.extras.items() if name not in used},
        )
        past = self._completed(past)
        # So has the service, under the old id.
        return evolve(past, upstream=past.upstream and evolve(past.upstream, id=str(uuid.uuid4())))

    def save_of(self, revision: str) -> int | None:
        """Return the number of the save that made a revision, or None if it is no ancestor."""
        query = f"SELECT save FROM revisions WHERE {OURS} AND revision = :revision"
        return next(iter(self._column(query, revision=revision)), None)

    def _texts(self, first: int = 0) -> list[str]:
        query = f"SELECT json FROM messages WHERE {OURS} AND position >= :first ORDER BY position"
        texts = self._column(query, first=first)
        if first + len(texts) != self.summary().message_count:
            raise self._database.damaged("messages are missing")
        return texts

    def _loaded(self, texts: Sequence[str]) -> tuple[Message, ...]:
        return self._decoded(lambda: load_messages(texts))

    def messages(self) -> tuple[Message, ...]:
        return self._loaded(self._texts())

    def _turns(self, first: int = 0) -> list[StoredTurn]:
        query = f"SELECT {', '.join(_TURN)} FROM turns WHERE {OURS} AND turn >= :first"
        rows = self._run(f"{query} ORDER BY turn", first=first)
        return [StoredTurn(**dict(zip(_TURN, row, strict=True))) for row in rows]

    def turn_times(self) -> list[str]:
        return self._column(f"SELECT created FROM turns WHERE {OURS} ORDER BY turn")

    def checked_archive(self, *, whole: bool) -> Archive:
        """Check each message, and return the conversation: unless `whole`, without its blobs."""
        archive = self.archive() if whole else Archive(self.record(), self._texts(), self._turns())
        self._loaded(archive.messages)
        return archive

    def archive(self, since: Record | None = None) -> Archive:
        """Return the whole conversation, or only what is new if it has merely grown `since`."""
        record, save = self.record(), since and self.save_of(since.revision)
        query = "SELECT rewritten_in, chosen_in FROM conversations WHERE id = :id"
        rewritten_in, chosen_in = self._run(query).fetchone() or (0, 0)
        if since is None or not isinstance(save, int) or save < rewritten_in:
            since, save = Record(name=self._name), None
        elif chosen_in <= save:
            record = evolve(record, choices=None)
        newer = f"{OURS} AND (:save IS NULL OR save > :save)"
        return Archive(
            record,
            self._texts(since.message_count),
            # The last turn of `since` may have gone on.
            self._turns(since.turn_count),
            self._column(f"SELECT revision FROM revisions WHERE {newer} ORDER BY -save", save=save),
            self._run(f"SELECT key, data FROM blobs WHERE {newer}", save=save).fetchall(),
            since.revision or None,
        )

    def blob(self, key: bytes) -> bytes | None:
        query = f"SELECT CAST(data AS BLOB) FROM blobs WHERE {OURS} AND key = :key"
        return next(iter(self._column(query, key=key)), None)
