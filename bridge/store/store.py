"""The stored conversations: the database, and the mirror if there is one.

Importing this loads SQLite, so it is done only for a request that names a conversation.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import TypeVar

from attrs import evolve

from bridge.model.content import JsonObject, Message
from bridge.model.events import Notice
from bridge.model.failure import FailureError
from bridge.model.json_text import encode_json
from bridge.model.requests import ConversationList
from bridge.model.settings import Settings
from bridge.store import agent_files, reading, search, tables
from bridge.store.database import Database
from bridge.store.disk import use_storage
from bridge.store.locks import ConversationLock
from bridge.store.mirror import Mirror
from bridge.store.records import MAX_NAME_CHARACTERS, SDK_ACCOUNT, Archive, Change, Record, digest
from bridge.store.tables import BlobItems, Rows
from bridge.store.transactions import Transactions
from bridge.system.files import state_folder
from bridge.system.threads import aside

T = TypeVar("T")
Notify = Callable[[Notice], None]


def _descends(archive: Archive, other: Archive) -> bool:
    """Whether it holds all of `other`. Format 1 kept a short lineage, so messages count too."""
    is_longer = len(archive.messages) > len(other.messages)
    return other.record.revision in archive.lineage or (is_longer and archive.starts_with(other))


def _supersedes(theirs: Archive, ours: Archive) -> bool:
    """Whether the mirror's copy goes on. The clocks decide only between two that have diverged."""
    is_later = theirs.record.updated >= ours.record.updated
    return _descends(theirs, ours) or (is_later and not _descends(ours, theirs))


class Store:
    """The conversations in one state folder. The process opens one on first use, and keeps it.

    Every method raises FailureError. Those that change a conversation need its lock.
    """

    def __init__(self, settings: Settings) -> None:
        self._folder = state_folder(settings)
        self._database = Database(self._folder / "conversations.db")
        self._transactions = Transactions(self._database)
        self._mirror = Mirror(settings.mirror, self._folder) if settings.mirror else None

    def _on(self, name: str, work: Callable[[Rows], T], connection: Connection) -> T:
        return work(Rows(self._database, connection, name))

    async def _read(self, name: str, work: Callable[[Rows], T], otherwise: T | None = None) -> T:
        return await self._transactions.read(partial(self._on, name, work), otherwise)

    async def _write(self, name: str, work: Callable[[Rows], T]) -> T:
        return await self._transactions.write(partial(self._on, name, work))

    def lock(self, name: str) -> ConversationLock:
        return ConversationLock(self._folder / "locks", name)

    async def close(self) -> None:
        await self._transactions.close()

    async def _recover(self, notify: Notify, name: str | None = None) -> None:
        """Store the turns that dead processes left as drafts, in one conversation or in all."""

        def abandoned(connection: Connection) -> list[tuple[str, str]]:
            return [
                (one, heading)
                for one in ([name] if name else tables.drafted_names(connection))
                if (heading := self._on(one, Rows.draft_heading, connection))
                and self.lock(one).is_free()
            ]

        none: list[tuple[str, str]] = []
        for one, heading in await self._transactions.read(abandoned, none):
            try:
                await self._write(one, partial(Rows.commit_draft, heading=heading))
            except FailureError as error:
                notify(Notice("not_saved", f"An interrupted turn cannot be shown yet. {error}"))

    async def summaries(self, notify: Notify, wanted: ConversationList) -> list[Record]:
        """Return the summaries of the conversations that are wanted, the latest first."""
        terms = search.terms_of(wanted.query or "")
        workspace, limit = wanted.workspace, wanted.limit
        await self._recover(notify)
        copies, problems = await self._mirror.heads() if self._mirror else ([], [])

        def read(connection: Connection) -> tuple[list[Record], list[Record]]:
            rows = partial(Rows, self._database, connection)
            ahead = {it.name: it for it in copies if rows(it.name).save_of(it.revision) is None}
            most = limit and limit + len(ahead)
            ours = reading.summaries(self._database, connection, terms, workspace, most)
            return [it for it in ours if it.name not in ahead], [*ahead.values()]

        records, theirs = await self._transactions.read(read, (list[Record](), copies))
        for copy in theirs:
            try:
                if workspace is None or copy.workspace in search.spellings(workspace):
                    records += [copy] if await self._mirror_has(copy.name, terms) else []
            except FailureError as error:
                problems.append(error.failure.message)
        if problems:
            said = f"The list lacks {len(problems)} of the mirror's files. {problems[0]}"
            notify(Notice("list_incomplete", said))
        return sorted(records, key=lambda record: record.updated, reverse=True)[:limit]

    async def _mirror_has(self, name: str, terms: Sequence[bytes]) -> bool:
        if not (terms and self._mirror):
            return True
        copy = await self._mirror.fetch(name)
        return await aside(partial(search.matches, terms, copy.record.title, copy.messages))

    async def _knows(self, name: str, revision: str) -> bool:
        return await self._read(name, lambda rows: rows.save_of(revision) is not None, False)

    async def _news(self, name: str) -> Archive | None:
        """Fetch the mirror's copy, if that is a revision which this machine has never had."""
        copy = self._mirror and await self._mirror.head(name)
        if self._mirror and copy and not await self._knows(name, copy.revision):
            return await self._mirror.fetch(name)
        return None

    async def newest(self, name: str, notify: Notify, *, whole: bool = False) -> Archive | None:
        """Return the local copy or the mirror's. Only a `whole` one is sure to have its blobs."""
        await self._recover(notify, name)
        nothing = Archive(Record(name=name), (), ())
        ours = await self._read(name, partial(Rows.checked_archive, whole=whole), nothing)
        if (theirs := await self._news(name)) and _supersedes(theirs, ours):
            return theirs
        return ours if ours.record.revision else None

    async def record(self, name: str) -> Record:
        """Return the record that a run would get now, mostly without reading any message."""
        await self._recover(lambda _: None, name)
        theirs = await self._news(name)
        if theirs and (newest := await self.newest(name, lambda _: None)):
            return newest.record
        return await self._read(name, Rows.record, Record(name=name))

    async def load(self, name: str, notify: Notify) -> Record:
        """Return the record for the holder of the lock, brought up to date from the mirror.

        It makes the store if need be, so that a place that cannot hold one fails early.
        """
        local, heading = await self._read(name, lambda rows: (rows.record(), rows.draft_heading()))
        if heading:
            await self._write(name, partial(Rows.commit_draft, heading=heading))
            local = await self._read(name, Rows.record)
        if not (self._mirror and (theirs := await self._news(name))):
            return local
        if local.revision and local.revision not in theirs.lineage:
            ours = await self._read(name, Rows.archive)
            kept, lost = (theirs, ours) if _supersedes(theirs, ours) else (ours, theirs)
            if not _descends(kept, lost):
                notify(await self._set_aside(lost))
            if kept is ours:
                await self._mirror.put(ours, over=theirs.record)
                return local
        await self.put(theirs, follows=local.revision)
        return theirs.record

    async def _set_aside(self, archive: Archive) -> Notice:
        suffix = f" (conflict {archive.record.revision[:8]})"
        name = archive.record.name[: MAX_NAME_CHARACTERS - len(suffix)] + suffix
        if not (await self._read(name, Rows.summary)).revision:
            record = evolve(archive.record, name=name, upstream=None)
            await self.put(evolve(archive, record=record, blobs=()), follows="")
        said = "This machine and the mirror each had turns that the other lacked. The later copy"
        return Notice("mirror_conflict", f"{said} goes on, and the other is kept as {name!r}.")

    async def put(self, archive: Archive, *, follows: str) -> None:
        await self._write(archive.record.name, lambda rows: rows.put(archive, follows=follows))

    async def record_after(self, name: str, turn: int) -> Record:
        return await self._read(name, lambda rows: rows.record_after(turn))

    async def messages(self, name: str) -> tuple[Message, ...]:
        return await self._read(name, Rows.messages)

    async def blob(self, name: str, key: bytes) -> bytes | None:
        return await self._read(name, lambda rows: rows.blob(key))

    async def draft(
        self, old: Record, change: Change | None, first: int, new: Sequence[Message]
    ) -> None:
        await self._write(old.name, lambda rows: rows.draft(old.revision, change, first, new))

    async def drop_draft(self, name: str) -> None:
        await self._write(name, Rows.abandon_draft)

    async def turn_times(self, name: str) -> list[str]:
        return await self._read(name, Rows.turn_times)

    async def private_state(self, name: str) -> JsonObject:
        return await self._read(name, Rows.private_state)

    async def save_private_state(self, name: str, state: JsonObject) -> None:
        await self._write(name, partial(Rows.save_private_state, text=encode_json(state)))

    async def commit(
        self, old: Record, change: Change, blobs: BlobItems, *, keep_blobs: bool
    ) -> tuple[Record, bool]:
        """Apply a change. Return the new record, and whether its blobs are due to be collected."""

        def commit(rows: Rows) -> tuple[Record, bool]:
            return rows.commit(old, change, blobs, keep_blobs=keep_blobs), rows.begin_collection()

        committed = await self._write(old.name, commit)
        before, after = (it and it.account for it in (old.upstream, committed[0].upstream))
        if before == SDK_ACCOUNT != after:
            # Its agent is not resumed again, and may hold messages that have been replaced.
            with suppress(FailureError):
                await self._remove_agents(old.name)
        return committed

    async def _remove_agents(self, name: str) -> None:
        folder = agent_files.folder_of(self._folder, name)
        await use_storage(f"The folder {folder}", partial(agent_files.remove, folder))

    async def update_mirror(self, record: Record) -> None:
        if not (self._mirror and record.revision):
            return
        copy, link = await self._mirror.plan(record.name)
        if copy and copy.revision == record.revision:
            return
        if copy and not await self._knows(record.name, copy.revision):
            raise self._mirror.conflict()
        archive = await self._read(record.name, lambda rows: rows.archive(copy if link else None))
        await self._mirror.put(archive, over=copy, link=link)

    async def collect(self, record: Record, seconds: float) -> None:
        """Drop the blobs that no checkpoint leads to, if they can be found in that time."""
        if keys := await self._read(record.name, lambda rows: rows.garbage(seconds)):
            await self._write(record.name, lambda it: it.drop_blobs(keys, follows=record.revision))

    async def delete(self, name: str) -> str | None:
        """Return the revision that the database had, or None if there was no such conversation."""
        # A store that cannot be opened must not cost the mirror its copy.
        revision = await self._read(name, lambda rows: rows.revision, "")
        has_draft = await self._read(name, lambda rows: bool(rows.draft_heading()), False)
        await self._remove_agents(name)
        changes = self._folder / "changes" / digest(name)[:32]
        await use_storage(f"The folder {changes}", partial(agent_files.remove, changes))
        # The mirror first, or an outage would bring the conversation back later.
        mirrored = await self._mirror.delete(name) if self._mirror else False
        if revision or has_draft:
            erase = partial(self._database.erase, partial(self._on, name, Rows.delete))
            await self._transactions.call(erase)
        return revision if revision or has_draft or mirrored else None
