"""The conversations of this process: stored ones, transient ones, and the blobs of both."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import trio

from bridge.core.conversations.choices import choices_of
from bridge.core.conversations.lease import ConversationLease, Queues, StoredLease
from bridge.core.job import Job
from bridge.model.content import JsonObject
from bridge.model.failure import FailureError
from bridge.model.requests import Choices
from bridge.model.settings import Settings
from bridge.store.blobs import BlobPool
from bridge.store.records import check_name
from bridge.system.threads import import_in_thread

if TYPE_CHECKING:
    from bridge.core.conversations.saved_turns import SavedTurns
    from bridge.store.store import Store

# Closing only tidies the write-ahead log, so it need not finish.
_CLOSE_SECONDS = 0.1
# To stop and save a run takes about 2 ms of CPU, and the machine may be busy.
_SECONDS_FOR_EACH = 0.02
# The saved turns of transient conversations may take so many times `blob_memory`.
_SAVED_TURNS_SHARE = 4


class Conversations:
    """Gives out leases, and opens the store on first use. The Bridge has one."""

    def __init__(self, settings: Settings, tasks: trio.Nursery) -> None:
        self.pool = BlobPool(settings)
        self._settings = settings
        self._tasks = tasks
        self._store: Store | None = None
        self._queues: Queues = {}
        self._transients: SavedTurns | None = None
        self._transient_queues: Queues = {}
        self._is_expiring = False

    @property
    def seconds_to_save(self) -> float:
        """What a shutdown must allow for the open conversations, beyond its time for one."""
        return _SECONDS_FOR_EACH * max(len(self._queues) - 1, 0)

    async def store(self) -> "Store":
        if self._store is None:
            module = await import_in_thread("bridge.store.store")
            self._store = self._store or module.Store(self._settings)
        return self._store

    async def choices(self, name: str) -> Choices:
        """Return what a stored conversation keeps, if anything. Raises FailureError."""
        check_name(name)
        return choices_of(await (await self.store()).record(name), self._settings)

    def lease(
        self, name: str, job: Job, *, preempt: bool = False, is_vetted: bool = True
    ) -> StoredLease:
        """Join the conversation's queue. The job must release the lease, taken or not."""
        self._keep_expiring()
        return StoredLease(
            name,
            job,
            self.pool,
            self._queues,
            self.store,
            self._tasks,
            preempt=preempt,
            is_vetted=is_vetted,
        )

    def no_lease(self, job: Job) -> ConversationLease:
        return ConversationLease("", job, self.pool, {})

    def cached_lease(self, key: str, job: Job) -> ConversationLease:
        from bridge.core.conversations.cached_lease import CachedLease
        from bridge.core.conversations.saved_turns import SavedTurns

        if self._transients is None:
            self._transients = SavedTurns(_SAVED_TURNS_SHARE * self._settings.blob_memory)
        return CachedLease(key, job, self.pool, self._transient_queues, self._transients)

    async def blob_stats(self) -> JsonObject:
        return self.pool.stats() | {"transient_conversations": len(self._transients or ())}

    def _keep_expiring(self) -> None:
        if not self._is_expiring:
            self._is_expiring = True
            self._tasks.start_soon(self._expire)

    async def _expire(self) -> None:
        """Free idle blobs, for as long as there are any or a job may leave some."""
        while self._is_expiring:
            await trio.sleep_until(self.pool.next_expiry)
            self._is_expiring = self.pool.expire() or bool(self._queues)

    async def close(self) -> None:
        if self._transients:
            self._transients.clear()
        if self._store:
            with trio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(FailureError):
                await self._store.close()


@asynccontextmanager
async def open_conversations(settings: Settings) -> AsyncIterator[Conversations]:
    """Give the process its conversations. Leave this only after every job has ended."""
    # Its own nursery, so that upkeep does not show as tasks that runs have left behind.
    async with trio.open_nursery() as tasks:
        conversations = Conversations(settings, tasks)
        try:
            yield conversations
        finally:
            tasks.cancel_scope.cancel()
            await conversations.close()
