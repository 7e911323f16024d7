"""One conversation's rows: reading them, and writing a change, a draft or a whole archive.

An open turn is written to `drafts` as it goes, apart from the conversation, so nothing that is
stored depends on how it will end. The commit of the turn deletes its draft. A draft whose process
has died is committed by whoever finds it, as an `interrupted` turn.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from sqlite3 import Connection, Cursor
from typing import Any, TypeVar

from attrs import astuple, evolve, fields_dict

from bridge.model.content import JsonObject, Message, UserMessage
from bridge.model.failure import FailureError
from bridge.model.fingerprint import fingerprint, starts_a_turn
from bridge.model.json_text import to_json
from bridge.model.limits import MIB
from bridge.model.results import StoredTurn
from bridge.model.structuring import structure
from bridge.store.archive import dump_message, load_messages, readable_json, split_turns
from bridge.store.database import Database
from bridge.store.records import Archive, Change, KeptChoices, Record, Upstream
from bridge.store.references import unreachable

T = TypeVar("T")
# Gives blobs by key, and may be called again if a transaction is repeated.
BlobItems = Callable[[], Iterable[tuple[bytes, bytes]]]

_COLUMNS = [name for name in fields_dict(Record) if name not in ("choices", "extras", "upstream")]
_UPSERT = (
    f"INSERT INTO conversations ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))}) "
    "ON CONFLICT (name) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in _COLUMNS[1:])
)
_UPSTREAM = ("id", "account", "system", "covers", "checkpoint")
_TURN = list(fields_dict(StoredTurn))
_OURS = "conversation = :id"
_HEADING = -1
# How many of the latest turns keep their resume state.
KEPT_TURNS = 10
# Blobs are collected once they have doubled, so the cost for each turn stays level.
_LEAST_WORTH_COLLECTING = MIB
# The service may yet cite a blob that it set a few turns ago.
_GRACE_SAVES = 4


def names(connection: Connection) -> list[str]:
    query = "SELECT name FROM conversations ORDER BY updated DESC, name DESC"
    return [name for (name,) in connection.execute(query)]


def drafted_names(connection: Connection) -> list[str]:
    return [name for (name,) in connection.execute("SELECT DISTINCT name FROM drafts")]


class Rows:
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

    def _insert(self, table: str, *values: object) -> None:
        statement = f"INSERT OR REPLACE INTO {table} VALUES (?{', ?' * len(values)})"
        self._connection.execute(statement, [self._id, *values])

    def _set(self, assignments: str, **values: object) -> None:
        self._run(f"UPDATE conversations SET {assignments} WHERE id = :id", **values)

    def _decoded(self, decode: Callable[[], T]) -> T:
        try:
            return decode()
        except (ValueError, TypeError, AttributeError, LookupError, FailureError):
            raise self._database.damaged("a row cannot be read") from None

    def summary(self) -> Record:
        """Return the record without its choices and its checkpoint, which can be large."""
        query = f"SELECT {', '.join(_COLUMNS)} FROM conversations WHERE id = :id"
        row = self._run(query).fetchone() or [self._name]
        query = f"SELECT runtime, json, max(turn) FROM states WHERE {_OURS} GROUP BY runtime"
        states = self._run(query).fetchall()
        extras = self._decoded(lambda: {runtime: json.loads(text) for runtime, text, _ in states})
        return Record(**dict(zip(_COLUMNS, row, strict=False)), extras=extras)

    def record(self) -> Record:
        choices = upstream = None
        if texts := self._column(f"SELECT json FROM choices WHERE {_OURS}"):
            choices = self._decoded(lambda: structure(json.loads(texts[0]), KeptChoices))
        query = f"SELECT {', '.join(_UPSTREAM)} FROM checkpoints WHERE {_OURS} ORDER BY turn DESC"
        if row := self._run(f"{query} LIMIT 1").fetchone():
            upstream = Upstream(**dict(zip(_UPSTREAM, row, strict=True)))
        return evolve(self.summary(), choices=choices, upstream=upstream)

    def save_of(self, revision: str) -> int | None:
        """Return the number of the save that made a revision, or None if it is no ancestor."""
        query = f"SELECT save FROM revisions WHERE {_OURS} AND revision = :revision"
        return next(iter(self._column(query, revision=revision)), None)

    def _texts(self, first: int = 0) -> list[str]:
        query = f"SELECT json FROM messages WHERE {_OURS} AND position >= :first ORDER BY position"
        texts = self._column(query, first=first)
        if first + len(texts) != self.summary().message_count:
            raise self._database.damaged("messages are missing")
        return texts

    def _loaded(self, texts: Sequence[str]) -> tuple[Message, ...]:
        return self._decoded(lambda: load_messages(texts))

    def messages(self) -> tuple[Message, ...]:
        return self._loaded(self._texts())

    def _turns(self, first: int = 0) -> list[StoredTurn]:
        query = f"SELECT {', '.join(_TURN)} FROM turns WHERE {_OURS} AND turn >= :first"
        rows = self._run(f"{query} ORDER BY turn", first=first)
        return [StoredTurn(**dict(zip(_TURN, row, strict=True))) for row in rows]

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
        newer = f"{_OURS} AND (:save IS NULL OR save > :save)"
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
        query = f"SELECT CAST(data AS BLOB) FROM blobs WHERE {_OURS} AND key = :key"
        return next(iter(self._column(query, key=key)), None)

    def _require(self, revision: str) -> None:
        if self.revision != revision:
            raise self._database.refusal("has had this conversation changed meanwhile.")

    def delete(self) -> None:
        self._run("DELETE FROM conversations WHERE id = :id")
        self.abandon_draft()

    def put(self, archive: Archive, *, follows: str) -> None:
        """Store a whole conversation in place of the revision `follows`."""
        self._require(follows)
        self.delete()
        self._write(Record(name=self._name), archive, lambda: archive.blobs, keep_blobs=False)

    def commit(
        self, old: Record, change: Change, blobs: BlobItems = tuple, *, keep_blobs: bool = True
    ) -> Record:
        """Apply a change to the revision `old`, in place of its draft, and return the new one."""
        self._require(old.revision)
        self.drop_draft()
        added = change.added
        if added and old.message_count and not (change.fingerprint or starts_a_turn(added[0])):
            # A fingerprint can be extended only by whole turns.
            change = evolve(change, fingerprint=fingerprint([*self.messages(), *added]))
        texts, start = list(map(dump_message, added)), old
        if change.replaces:
            start = self._cut_back(texts[: len(change.history)])
            texts = texts[start.message_count :]
        turns = self._new_turns(start, change, texts)
        count = turns[-1].turn if turns else start.turn_count
        record = evolve(change.applied_to(old), turn_count=count)
        self._write(start, Archive(record, texts, turns, [record.revision]), blobs, keep_blobs)
        return record

    def _cut_back(self, history: Sequence[str]) -> Record:
        """Delete all but the turns with which `history` starts, and return what is left."""
        stored = self._column(f"SELECT json FROM messages WHERE {_OURS} ORDER BY position")
        left = Record(name=self._name)
        for turn in self._turns():
            span = slice(turn.first_message, end := turn.first_message + turn.message_count)
            if len(history) < end or history[span] != stored[span]:
                break
            left = evolve(left, message_count=end, turn_count=turn.turn)
        self._run(f"DELETE FROM messages WHERE {_OURS} AND position >= :n", n=left.message_count)
        for table in ("turns", "checkpoints", "states"):
            self._run(f"DELETE FROM {table} WHERE {_OURS} AND turn > :n", n=left.turn_count)
        return left

    def _new_turns(self, start: Record, change: Change, texts: Sequence[str]) -> list[StoredTurn]:
        """Return the turns that hold `texts`, which follow the messages of `start`."""
        first, own = start.message_count, len(change.messages)
        turns = split_turns(texts[: len(texts) - own], change.began, first, start.turn_count)
        if not change.status:
            return turns
        end, has_prompt = first + len(texts), own and isinstance(change.messages[0], UserMessage)
        if change.continues and start.turn_count:
            turn = self._turns(start.turn_count)[0]
        elif turns and not has_prompt:
            # The run went on from the end of its history.
            turn = turns.pop()
        elif own:
            turn = StoredTurn(
                turn=start.turn_count + len(turns) + 1,
                status=change.status,
                created=change.began,
                first_message=end - own,
                message_count=own,
            )
        else:
            return turns
        turn = evolve(turn, status=change.status, error_code=change.error_code)
        count = end - turn.first_message
        return [*turns, evolve(turn, message_count=count, model=change.model or turn.model)]

    def _write(self, old: Record, new: Archive, blobs: BlobItems, keep_blobs: bool) -> None:
        """Store `new`, whose messages, turns and lineage are those that follow `old`."""
        record = new.record
        self._connection.execute(_UPSERT, [getattr(record, column) for column in _COLUMNS])
        self._find()
        save = self._saves + len(new.lineage)
        self._set("saves = :save" + ("" if old.revision else ", rewritten_in = :save"), save=save)
        for age, revision in reversed(list(enumerate(new.lineage))):
            self._insert("revisions", revision, save - age)
        for position, text in enumerate(new.messages, old.message_count):
            self._insert("messages", position, text)
        for turn in new.turns:
            self._insert("turns", *astuple(turn))
        if record.choices and record.choices != old.choices:
            self._insert("choices", readable_json(to_json(record.choices)))
            self._set("chosen_in = saves")
        if not keep_blobs:
            # Older checkpoints are of no use without their blobs.
            self._run(f"DELETE FROM blobs WHERE {_OURS}")
            self._run(f"DELETE FROM checkpoints WHERE {_OURS}")
            self._set("bytes_collected = 0, bytes_added = 0")
        self._write_states(old if keep_blobs else evolve(old, upstream=None), record)
        size = 0
        for key, data in blobs():
            self._insert("blobs", key, save, data)
            size += len(key) + len(data)
        if size:
            column = "bytes_added" if keep_blobs else "bytes_collected"
            self._set(f"{column} = {column} + :size", size=size)

    def _write_states(self, old: Record, record: Record) -> None:
        """Store each resume state that has changed, and drop that runtime's oldest."""
        turn, too_old = record.turn_count, f"{_OURS} AND turn <= {record.turn_count - KEPT_TURNS}"
        if (upstream := record.upstream) and upstream != old.upstream:
            # First, so that the new one can take its pages.
            self._run(f"DELETE FROM checkpoints WHERE {too_old}")
            self._insert("checkpoints", turn, *(getattr(upstream, name) for name in _UPSTREAM))
        for runtime, state in record.extras.items():
            if runtime not in old.extras or state != old.extras[runtime]:
                self._run(f"DELETE FROM states WHERE {too_old} AND runtime = :it", it=runtime)
                self._insert("states", runtime, turn, readable_json(state))

    def draft(
        self, follows: str, change: Change | None, first: int, new: Sequence[Message]
    ) -> None:
        """Add messages to the open turn's draft, from the index `first` on.

        They are the change's history and then its messages. `change` gives the draft its heading,
        and is None if that is as before.
        """
        self._require(follows)
        rows = list(enumerate(map(dump_message, new), first))
        if change:
            heading = to_json(evolve(change, history=(), messages=()))
            rows.append((_HEADING, readable_json([len(change.history), heading])))
        for position, text in rows:
            statement = "INSERT OR REPLACE INTO drafts VALUES (:name, :position, :text)"
            self._run(statement, position=position, text=text)

    def draft_heading(self) -> str | None:
        query = f"SELECT json FROM drafts WHERE name = :name AND position = {_HEADING}"
        return next(iter(self._column(query)), None)

    def drop_draft(self) -> None:
        self._run("DELETE FROM drafts WHERE name = :name")

    def abandon_draft(self) -> None:
        """Drop the draft, and the private state too if no conversation is stored."""
        self.drop_draft()
        stored = "SELECT 1 FROM conversations WHERE name = :name"
        self._run(f"DELETE FROM private WHERE name = :name AND NOT EXISTS ({stored})")

    def private_state(self) -> JsonObject:
        texts = self._column("SELECT json FROM private WHERE name = :name")
        return self._decoded(lambda: dict(json.loads(texts[0]))) if texts else {}

    def save_private_state(self, text: str) -> None:
        self._run("INSERT OR REPLACE INTO private VALUES (:name, :text)", text=text)

    def commit_draft(self, heading: str) -> None:
        """Make an `interrupted` turn of the draft with this heading, if that is still there."""
        texts = self._column("SELECT json FROM drafts WHERE name = :name ORDER BY position")
        if texts[:1] == [heading]:
            known, fields = self._decoded(lambda: tuple(json.loads(heading)))
            change, said = self._decoded(lambda: structure(fields, Change)), self._loaded(texts[1:])
            self.commit(self.record(), evolve(change, history=said[:known], messages=said[known:]))

    def begin_collection(self) -> bool:
        """Return whether the blobs are due to be collected, and start the count to the next time.

        So a collection that is given up is not tried again before they have doubled once more.
        """
        statement = """UPDATE conversations
            SET bytes_collected = bytes_collected + bytes_added, bytes_added = 0
            WHERE id = :id AND bytes_added > max(bytes_collected, :least)"""
        return bool(self._run(statement, least=_LEAST_WORTH_COLLECTING).rowcount)

    def garbage(self, seconds: float) -> set[bytes]:
        """Return the keys of the blobs that no checkpoint leads to, or none if time runs out."""
        rows = self._run(f"SELECT key, save FROM blobs WHERE {_OURS}").fetchall()
        recent = [key for key, save in rows if save > self._saves - _GRACE_SAVES]
        query = f"SELECT CAST(checkpoint AS BLOB) FROM checkpoints WHERE {_OURS}"
        roots = filter(None, self._column(query))
        return unreachable(roots, dict(rows), recent, lambda key: self.blob(key) or b"", seconds)

    def drop_blobs(self, keys: Iterable[bytes], *, follows: str) -> None:
        self._require(follows)
        for key in keys:
            self._run(f"DELETE FROM blobs WHERE {_OURS} AND key = :key", key=key)
        self._set(f"bytes_collected = (SELECT total(length(data)) FROM blobs WHERE {_OURS})")
