"""Writes one conversation's rows: a change, a draft or a whole archive.

An open turn is written to `drafts` as it goes, apart from the conversation, so nothing that is
stored depends on how it will end. The commit of the turn deletes its draft. A draft whose process
has died is committed by whoever finds it, as an `interrupted` turn.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from sqlite3 import Connection

from attrs import astuple, evolve

from bridge.model.content import JsonObject, Message, UserMessage
from bridge.model.fingerprint import fingerprint, starts_a_turn
from bridge.model.json_text import to_json
from bridge.model.limits import MIB
from bridge.model.results import StoredTurn
from bridge.model.structuring import structure
from bridge.store import search
from bridge.store.archive import dump_message, readable_json, split_turns
from bridge.store.reading import COLUMNS, OURS, UPSTREAM, RowReader
from bridge.store.records import (
    Archive,
    Change,
    Record,
)
from bridge.store.references import unreachable

# Gives blobs by key, and may be called again if a transaction is repeated.
BlobItems = Callable[[], Iterable[tuple[bytes, bytes]]]

_UPSERT = (
    f"INSERT INTO conversations ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))}) "
    "ON CONFLICT (name) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in COLUMNS[1:])
)
_HEADING = -1
# Each table's rows that come after so many messages and turns.
_LATER = {
    **dict.fromkeys(("messages", "words"), "position >= :messages"),
    **dict.fromkeys(("turns", "checkpoints", "states"), "turn > :turns"),
    "compactions": "message_count > :messages",
}
# How many of the latest turns keep their resume state.
KEPT_TURNS = 10
# Blobs are collected once they have doubled, so the cost for each turn stays level.
_LEAST_WORTH_COLLECTING = MIB
# The service may yet cite a blob that it set a few turns ago.
_GRACE_SAVES = 4
# To find the blobs of turns that have been replaced. Any that remain go in a later collection.
_PURGE_SECONDS = 5


def drafted_names(connection: Connection) -> list[str]:
    return [name for (name,) in connection.execute("SELECT DISTINCT name FROM drafts")]


class Rows(RowReader):
    """The rows of one conversation, with the means to change them."""

    def _insert(self, table: str, *values: object) -> None:
        statement = f"INSERT OR REPLACE INTO {table} VALUES (?{', ?' * len(values)})"
        self._connection.execute(statement, [self._id, *values])

    def _set(self, assignments: str, **values: object) -> None:
        self._run(f"UPDATE conversations SET {assignments} WHERE id = :id", **values)

    def _require(self, revision: str) -> None:
        if self.revision != revision:
            raise self._database.refusal("has had this conversation changed meanwhile.")

    def delete(self) -> None:
        self._run("DELETE FROM conversations WHERE id = :id")
        self.abandon_draft()

    def put(self, archive: Archive, *, follows: str) -> None:
        """Store a whole conversation in place of the revision `follows`."""
        self._require(follows)
        if follows:
            self._database.scrub_later()
        self.delete()
        self._write(Record(name=self._name), archive, lambda: archive.blobs, keep_blobs=False)

    def commit(
        self, old: Record, change: Change, blobs: BlobItems = tuple, *, keep_blobs: bool = True
    ) -> Record:
        """Apply a change to the revision `old`, in place of its draft, and return the new one."""
        self._require(old.revision)
        self.drop_draft()
        keep_blobs = keep_blobs and not change.compaction
        if change.title:
            self._database.scrub_later()
        if change.after_turn is not None:
            old = self.record_after(change.after_turn)
            self._cut_to(old)
            self._run(f"DELETE FROM states WHERE {OURS}")
            self._set("message_count = :n", n=old.message_count)
        added = change.added
        if added and old.message_count and not (change.fingerprint or starts_a_turn(added[0])):
            # A fingerprint can be extended only by whole turns.
            change = evolve(change, fingerprint=fingerprint([*self.messages(), *added]))
        texts, start = list(map(dump_message, added)), old
        if change.replaces:
            start = self._cut_back(texts[: len(change.history)])
            texts = texts[start.message_count :]
        elif change.after_turn is not None:
            start = evolve(old, revision="", extras={}, upstream=None)
        turns = self._new_turns(start, change, texts)
        count = turns[-1].turn if turns else start.turn_count
        record = evolve(change.applied_to(old), turn_count=count)
        self._write(start, Archive(record, texts, turns, [record.revision]), blobs, keep_blobs)
        if keep_blobs and (change.replaces or change.after_turn is not None):
            self.drop_blobs(self.garbage(_PURGE_SECONDS, grace=1), follows=record.revision)
        self._trim_private_state()
        return record

    def _trim_private_state(self) -> None:
        """Drop what it holds of turns that have been replaced, or were never stored."""
        if by_turn := (state := self.private_state()).get("turns"):
            stored = set(self.turn_times())
            kept = {created: it for created, it in by_turn.items() if created in stored}
            if kept != by_turn:
                self.save_private_state(readable_json(state | {"turns": kept}))

    def _cut_back(self, history: Sequence[str]) -> Record:
        """Delete all but the turns with which `history` starts, and return what is left."""
        stored = self._column(f"SELECT json FROM messages WHERE {OURS} ORDER BY position")
        left = Record(name=self._name)
        for turn in self._turns():
            span = slice(turn.first_message, end := turn.first_message + turn.message_count)
            if len(history) < end or history[span] != stored[span]:
                break
            left = evolve(left, message_count=end, turn_count=turn.turn)
        self._cut_to(left)
        # The turn was run from the host's own history.
        self._run(f"DELETE FROM compactions WHERE {OURS}")
        return left

    def _cut_to(self, left: Record) -> None:
        for table, later in _LATER.items():
            statement = f"DELETE FROM {table} WHERE {OURS} AND {later}"
            self._run(statement, messages=left.message_count, turns=left.turn_count)
        self._database.scrub_later()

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
        record, known = new.record, old.message_count
        self._connection.execute(_UPSERT, [getattr(record, column) for column in COLUMNS])
        self._find()
        save = self._saves = self._saves + len(new.lineage)
        self._set("saves = :save" + ("" if old.revision else ", rewritten_in = :save"), save=save)
        for age, revision in reversed(list(enumerate(new.lineage))):
            self._insert("revisions", revision, save - age)
        for position, text in enumerate(new.messages, known):
            self._insert("messages", position, text)
        for turn in new.turns:
            self._insert("turns", *astuple(turn))
            first, end = max(turn.first_message, known), turn.first_message + turn.message_count
            if texts := new.messages[first - known : end - known]:
                search.index_messages(self._connection, self._id, first, texts)
        if record.title != old.title or not old.revision:
            search.index_title(self._connection, self._id, record.title)
        if (compaction := record.compaction) and compaction != old.compaction:
            self._insert("compactions", compaction.message_count, compaction.text)
            self._set("rewritten_in = saves")
        if record.choices and record.choices != old.choices:
            self._insert("choices", readable_json(to_json(record.choices)))
            self._set("chosen_in = saves")
        if not keep_blobs:
            # Older checkpoints are of no use without their blobs.
            self._run(f"DELETE FROM blobs WHERE {OURS}")
            self._run(f"DELETE FROM checkpoints WHERE {OURS}")
            self._set("bytes_collected = 0, bytes_added = 0")
        self._write_states(old if keep_blobs else evolve(old, upstream=None), record)
        size = 0
        for key, data in blobs():
            if keep_blobs and self.blob(key) not in (None, data):
                # An earlier checkpoint that cites it would now lead to what was said later.
                self._run(
                    f"DELETE FROM checkpoints WHERE {OURS} AND turn < :n", n=record.turn_count
                )
            self._insert("blobs", key, save, data)
            size += len(key) + len(data)
        if size:
            column = "bytes_added" if keep_blobs else "bytes_collected"
            self._set(f"{column} = {column} + :size", size=size)

    def _write_states(self, old: Record, record: Record) -> None:
        """Store each resume state that has changed, and drop that runtime's oldest."""
        turn, too_old = record.turn_count, f"{OURS} AND turn <= {record.turn_count - KEPT_TURNS}"
        if (upstream := record.upstream) and upstream != old.upstream:
            # First, so that the new one can take its pages.
            self._run(f"DELETE FROM checkpoints WHERE {too_old}")
            self._insert("checkpoints", turn, *(getattr(upstream, name) for name in UPSTREAM))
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

    def garbage(self, seconds: float, grace: int = _GRACE_SAVES) -> set[bytes]:
        """Return the keys of the blobs that no checkpoint leads to, or none if time runs out."""
        rows = self._run(f"SELECT key, save FROM blobs WHERE {OURS}").fetchall()
        recent = [key for key, save in rows if save > self._saves - grace]
        query = f"SELECT CAST(checkpoint AS BLOB) FROM checkpoints WHERE {OURS}"
        roots = filter(None, self._column(query))
        return unreachable(roots, dict(rows), recent, lambda key: self.blob(key) or b"", seconds)

    def drop_blobs(self, keys: Iterable[bytes], *, follows: str) -> None:
        self._require(follows)
        for key in keys:
            self._run(f"DELETE FROM blobs WHERE {OURS} AND key = :key", key=key)
        self._set(f"bytes_collected = (SELECT total(length(data)) FROM blobs WHERE {OURS})")
