"""One job's lease on one conversation, from before it is read until after it is saved.

A job asks for its lease in `_admit`, which fixes its place in the conversation's queue. It takes
the lease in `_work`, and releases it in `_wrap_up`.
"""

from collections.abc import Awaitable, Callable, Reversible, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import trio

from bridge.core.job import Job
from bridge.model.content import JsonObject, Message
from bridge.model.events import Notice
from bridge.model.failure import Code, FailureError, failed, failure_from
from bridge.model.requests import Cancel, Run
from bridge.store.blobs import BlobPool, BlobSet
from bridge.store.records import Change, Record, check_name

if TYPE_CHECKING:
    from bridge.store.locks import ConversationLock
    from bridge.store.store import Store

_SAVE_SECONDS = 20
_COLLECT_SECONDS = 2
# For another process to stop its run and save it.
_PREEMPT_SECONDS = 35
# A reader takes the lock for a moment, to see whether a draft's process is alive.
_PROBE_SECONDS = 0.2
_LOCK_POLL_SECONDS = 0.05
_PLEA_POLL_SECONDS = 0.5


Queues = dict[str, list["ConversationLease"]]


def unknown_conversation() -> FailureError:
    return failed(Code.NOT_FOUND, "No stored conversation has that name.")


class ConversationLease:
    """A job's place in one conversation's queue, and then its right to change the conversation.

    The job owns it until `release`. This base is for a run with no conversation, and keeps nothing.
    """

    keeps_messages = False

    def __init__(self, name: str, job: Job, pool: BlobPool, queues: Queues) -> None:
        self.job = job
        self.record = Record(name=name)
        self.is_taken = False
        # Whether a run that comes meanwhile should wait for it, and not fail.
        self.is_brief = False
        # Whether no later run will go on from this one, as from a request for a title.
        self.is_dead_end = False
        self._pool = pool
        self._queues = queues
        self._ahead = list(queues.get(name, ()))
        self._released = trio.Event()
        self._blobs: BlobSet | None = None
        self._resumes = False
        queues.setdefault(name, []).append(self)

    async def take(self) -> None:
        """Wait for the conversation, and load its `record`. Raises FailureError."""

    async def branch_from(self, marks: Reversible[str], run: Run) -> None:
        """Load a transient conversation's `record`, given the fingerprints of the run's history."""

    async def take_after(self, turn: int) -> Record | None:
        """Take it, and return the record as of that turn if later ones follow, or raise."""
        return None

    async def messages(self) -> tuple[Message, ...]:
        return ()

    async def turn_times(self) -> Sequence[str]:
        return ()

    async def private_state(self) -> JsonObject:
        return {}

    async def save_private_state(self, state: JsonObject) -> None:
        """Store what stays on this machine. Raises FailureError."""

    def _known_blobs(self) -> BlobSet:
        return BlobSet(self._pool)

    async def draft(self, change: Change | None, first: int, new: Sequence[Message]) -> None:
        """Add to the open turn's draft, which the next `save` ends. Raises FailureError."""

    async def save(self, change: Change | None) -> bool | None:
        """Save within the job's time limit. Return the End's `saved`; a notice explains a false.

        If the change has a checkpoint, the latest set of `blobs` is kept with it.
        """
        return None

    def stands_for(self, fingerprint: str) -> None:
        """Note the fingerprint of the host's own wording of a transient conversation."""

    def blobs(self, *, resume: bool) -> BlobSet:
        """Return the blobs for an attempt that starts from the checkpoint, or from nothing."""
        self._drop_blobs()
        self._resumes = resume
        self._blobs = self._known_blobs() if resume else BlobSet(self._pool)
        return self._blobs

    def _drop_blobs(self) -> None:
        if self._blobs:
            self._blobs.close()

    def preempt(self) -> None:
        """Cancel the job as its host would, so it can take its time to stop work elsewhere."""
        self.is_brief = True
        if not self._released.is_set():
            self.job.follow_up(Cancel())

    def _rivals(self) -> list["ConversationLease"]:
        return [lease for lease in self._ahead if not (lease.is_ending or lease.is_brief)]

    @property
    def is_ending(self) -> bool:
        return self._released.is_set() or self.job.finished

    async def _wait_for_those_ahead(self) -> None:
        while self._ahead:
            await self._ahead[-1]._released.wait()
            self._ahead.pop()

    def release(self, discard: Callable[[], None] | None = None) -> None:
        """Leave the conversation. `discard` is that of the saved turn's TurnSummary."""
        self._drop_blobs()
        self._ahead = []
        self._queues[self.record.name].remove(self)
        if not self._queues[self.record.name]:
            del self._queues[self.record.name]
        self._released.set()
        # The job keeps its lease, and the two would be a reference cycle.
        del self.job


class StoredLease(ConversationLease):
    """The lease on a stored conversation. Its file lock keeps other processes out too."""

    keeps_messages = True
    _store: "Store"

    def __init__(
        self,
        name: str,
        job: Job,
        pool: BlobPool,
        queues: Queues,
        open_store: Callable[[], Awaitable["Store"]],
        tasks: trio.Nursery,
        *,
        preempt: bool,
        is_vetted: bool,
    ) -> None:
        """Join the queue. A job that is not vetted may prove invalid, so it preempts in `take`."""
        super().__init__(name, job, pool, queues)
        self._open_store = open_store
        self._tasks = tasks
        self._preempt = preempt
        self._lock: ConversationLock | None = None
        self._watching = trio.CancelScope()
        self._has_draft = self._should_collect = False
        if is_vetted:
            self._preempt_rivals()
        self._is_busy = not preempt and bool(self._rivals())
        # It is about to fail, so it is in nobody's way.
        self.is_brief = self._is_busy

    def _preempt_rivals(self) -> None:
        for rival in self._rivals() if self._preempt else ():
            rival.preempt()

    def queue_up(self) -> None:
        """Wait for this process's open run, where another job would fail as `busy`."""
        self._is_busy, self.is_brief = False, True

    async def wait_in_line(self) -> None:
        """Wait as `take` would, and take nothing."""
        await self._wait_for_those_ahead()

    async def lock(self) -> "Store":
        """Wait for the conversation as `take` does, and load nothing. Raises FailureError."""
        check_name(self.record.name)
        advice = "Wait for its end, or send a run with preempt."
        if self._is_busy:
            raise failed(Code.BUSY, f"That conversation has an open run. {advice}")
        self._preempt_rivals()
        await self._wait_for_those_ahead()
        self._store = await self._open_store()
        self._lock = self._store.lock(self.record.name)
        deadline = trio.current_time() + (_PREEMPT_SECONDS if self._preempt else _PROBE_SECONDS)
        while not await self._lock.try_acquire(plead=self._preempt):
            if trio.current_time() > deadline:
                advice = "It did not stop when asked." if self._preempt else advice
                raise failed(Code.BUSY, f"Another process is running that conversation. {advice}")
            await trio.sleep(_LOCK_POLL_SECONDS)
        return self._store

    async def take(self) -> None:
        store = await self.lock()
        self.record = await store.load(self.record.name, self.job.backlog.put)
        self.is_taken = True
        self._tasks.start_soon(self._stop_when_preempted)

    async def take_existing(self) -> None:
        await self.take()
        if not self.record.revision:
            raise unknown_conversation()

    async def take_after(self, turn: int) -> Record | None:
        def check(record: Record) -> None:
            if turn > record.turn_count:
                problem = f"after_turn: must be 0 to {record.turn_count}, the last stored turn."
                raise failed(Code.INVALID_REQUEST, problem)

        if self._preempt:
            # A bad number must not cancel the open run.
            check(await (await self._open_store()).record(self.record.name))
        await self.take()
        check(record := self.record)
        is_last = turn == record.turn_count
        return None if is_last else await self._store.record_after(record.name, turn)

    async def _stop_when_preempted(self) -> None:
        with self._watching, suppress(FailureError):
            await trio.sleep(_PLEA_POLL_SECONDS)
            while self._lock and not await self._lock.is_wanted():  # noqa: ASYNC110 - it is a file
                await trio.sleep(_PLEA_POLL_SECONDS)
            self.preempt()

    async def messages(self) -> tuple[Message, ...]:
        return await self._store.messages(self.record.name) if self.record.message_count else ()

    async def turn_times(self) -> Sequence[str]:
        return await self._store.turn_times(self.record.name)

    async def private_state(self) -> JsonObject:
        return await self._store.private_state(self.record.name) if self.is_taken else {}

    async def save_private_state(self, state: JsonObject) -> None:
        if self.is_taken:
            # As with a draft, it goes again if the first turn is not stored.
            self._has_draft = True
            await self._store.save_private_state(self.record.name, state)

    def _known_blobs(self) -> BlobSet:
        read = partial(self._store.blob, self.record.name)
        return BlobSet(self._pool, partial(self._pool.read_through, self.record.revision, read))

    async def draft(self, change: Change | None, first: int, new: Sequence[Message]) -> None:
        self._has_draft = True
        await self._store.draft(self.record, change, first, new)

    async def save(self, change: Change | None) -> bool:
        if not self.is_taken:
            return False
        outcome, problem = "The turn may not have been saved.", "Saving took too long."
        with self.job.time_limit(_SAVE_SECONDS):
            try:
                if change:
                    await self._commit(change)
                elif self._has_draft:
                    await self._store.drop_draft(self.record.name)
                self._has_draft = False
                outcome = "The conversation is saved on this machine, but not in the mirror."
                await self._store.update_mirror(self.record)
                problem = ""
            except Exception as error:
                outcome = outcome.replace("may not have been", "was not")
                problem = failure_from(error).message
        if problem:
            self.job.backlog.put(Notice("not_saved", f"{outcome} {problem}"))
            return False
        if self._should_collect:
            self._should_collect = False
            with self.job.time_limit(2 * _COLLECT_SECONDS), suppress(FailureError):
                await self._store.collect(self.record, _COLLECT_SECONDS)
        return True

    async def save_edit(self, change: Change) -> Record:
        """Save a change that holds no turn. Raises FailureError if it is not made."""
        with self.job.time_limit(_SAVE_SECONDS) as limit:
            await self._commit(change)
        if limit.cancelled_caught:
            raise failed(Code.STORAGE_ERROR, "Saving took too long, and may not have been done.")
        await self.save(None)
        return self.record

    async def _commit(self, change: Change) -> None:
        old = self.record
        if change.upstream:
            blobs = self._blobs if change.upstream.checkpoint else None
            keep = bool(blobs and self._resumes)
        else:
            blobs, keep = None, not change.compaction
        items = blobs.items() if blobs else tuple
        self.record, self._should_collect = await self._store.commit(
            old, change, items, keep_blobs=keep
        )
        if keep and change.after_turn is None:
            self._pool.carry_over(old.revision, self.record.revision)
        self._pool.forget(old.revision)
        if blobs:
            blobs.close(stored_as=self.record.revision)

    def release(self, discard: Callable[[], None] | None = None) -> None:
        self._watching.cancel()
        if self._lock:
            self._lock.release(for_good=not self.record.revision)
        super().release()
