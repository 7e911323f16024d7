"""A run's branch of a transient conversation: where it starts, and the turn that it leaves.

A checkpoint is a value, so every branch gets it. What a runtime keeps in `extras` names something
that its next run will change, such as an agent of the SDK. So it is moved: one branch gets it, and
the others are rebuilt.
"""

import uuid
from collections.abc import Callable, Reversible
from contextlib import suppress
from functools import partial

from attrs import evolve

from bridge.core.conversations.lease import ConversationLease, Queues
from bridge.core.conversations.saved_turns import Layer, SavedTurn, SavedTurns
from bridge.core.job import Job
from bridge.model.failure import FailureError
from bridge.model.requests import Run
from bridge.store.blobs import BlobPool, BlobSet
from bridge.store.disk import use_storage
from bridge.store.records import Change, digest
from bridge.system.threads import aside

_READ_SECONDS = 10


async def _read(blobs: dict[bytes, bytes], key: bytes) -> bytes | None:
    return blobs.get(key)


class CachedLease(ConversationLease):
    """The lease on one branch of a transient conversation. Its job owns it until `release`.

    Its name is that of a whole session, so an open run is neither waited for nor cancelled.
    """

    def __init__(
        self, name: str, job: Job, pool: BlobPool, queues: Queues, turns: SavedTurns
    ) -> None:
        super().__init__(name, job, pool, queues)
        self._turns = turns
        self._ahead = []
        self._system, self._has_tools = "", False
        # The turn that it goes on from, if it may speak for that turn.
        self._origin: SavedTurn | None = None
        self._below: Layer | None = None
        self._inherited: dict[bytes, bytes] = {}
        self._saved: SavedTurn | None = None

    async def branch_from(self, marks: Reversible[str], run: Run) -> None:
        self._system = await aside(partial(digest, run.system), len(run.system))
        self._has_tools = bool(run.tools)
        if not (turn := self._turns.find(self.record.name, marks, self._system)):
            return
        record, self._below = turn.record, turn.blobs
        # A request without tools asks about a conversation that has them.
        is_on_the_side = self.is_dead_end or (turn.had_tools and not run.tools)
        if is_on_the_side or turn.system != self._system:
            record = evolve(record, extras={})
        else:
            self._origin = turn
            if record.extras:
                self._turns.take_state(turn)
        if upstream := record.upstream:
            # The service must never have two open runs under one id.
            self._ahead = [one for one in self._queues[record.name] if _id(one) == upstream.id]
            if is_on_the_side or not all(one.is_ending for one in self._ahead):
                record = evolve(record, upstream=evolve(upstream, id=str(uuid.uuid4())))
                self._ahead = []
        self.record = record
        await self._wait_for_those_ahead()

    def _known_blobs(self) -> BlobSet:
        self._inherited = self._below.flattened() if self._below else {}
        return BlobSet(self._pool, partial(_read, self._inherited))

    async def save(self, change: Change | None) -> None:
        if not change:
            return
        # What the run was given stands for an earlier turn.
        self.record = change.applied_to(evolve(self.record, extras={}))
        has_checkpoint = change.upstream and change.upstream.checkpoint
        if change.upstream and not has_checkpoint and self._resumes and self._origin:
            self._turns.distrust(self._origin)
        if change.status != "completed" or not (change.upstream or change.extras):
            return
        record = self.record if change.upstream else evolve(self.record, upstream=None)
        turn = self._saved = SavedTurn(record, self._system, self._has_tools, None)
        if has_checkpoint and not self.is_dead_end:
            turn.blobs = await self._new_layer()
        if not turn.blobs:
            turn.drop_checkpoint()

    async def _new_layer(self) -> Layer | None:
        """Return the blobs of the latest attempt, or None if they cannot be kept."""
        if not (blobs := self._blobs) or blobs.size > self._turns.budget:
            return None
        items, known = blobs.items(), self._inherited if self._resumes else {}

        def new() -> dict[bytes, bytes]:
            return {key: data for key, data in items() if known.get(key) != data}

        with self.job.time_limit(_READ_SECONDS), suppress(FailureError):
            own = await use_storage("A checkpoint", new) if self._pool.spilled_bytes else new()
            return Layer(own, self._below if self._resumes else None)
        return None

    def stands_for(self, fingerprint: str) -> None:
        if self._saved:
            self._turns.restate(self._saved, fingerprint)

    def release(self, discard: Callable[[], None] | None = None) -> None:
        if self._saved and not self.is_dead_end:
            self._saved.discard = discard
            self._turns.add(self._saved)
        elif discard:
            discard()
        super().release()
        self._origin = self._below = self._blobs = None
        self._inherited = {}


def _id(lease: ConversationLease) -> str | None:
    return lease.record.upstream.id if lease.record.upstream else None
