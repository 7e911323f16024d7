"""Chooses what a run's attempts start from, and which checkpoint the run leaves.

The service keeps no conversation for us. After each turn it gives a checkpoint, which cites blobs
that we store. A run resumes from that checkpoint if it belongs to the same account and system
prompt, and holds all the messages before the prompt. Otherwise the history is rebuilt: it is sent
as one message over an empty state. A rebuild loses nothing of the transcript, but costs the
service's prompt cache and summaries, so a long history resumes even from an older checkpoint,
with the missing messages beside it. So does a transient conversation, whose host may ask a side
question in the middle of a turn.
"""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from attrs import evolve, frozen
from google.protobuf.message import DecodeError

from bridge.agent.history import Replay, began_with_roots, rebuilt, resumed
from bridge.core.conversations.view import ConversationView
from bridge.core.runtime import Notify
from bridge.model.content import (
    Content,
    Message,
    UserMessage,
    estimate_tokens,
    is_empty,
    size_of,
    text_of,
    weight_of,
)
from bridge.model.events import Notice
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.limits import KIB
from bridge.model.quirks import Quirk, Quirks
from bridge.model.requests import Run
from bridge.pb.conversation_pb2 import ConversationState
from bridge.store.blobs import BlobSet
from bridge.store.records import SDK_ACCOUNT, Upstream, digest
from bridge.system.threads import aside

# A longer history may not fit the model's window, though its checkpoint, which the service has
# summarised, does. So that is the better start even if it lacks the latest messages.
_LONG_HISTORY = 512 * KIB
_SUSPECT = (Code.UPSTREAM_ERROR, Code.RESOURCE_EXHAUSTED, Code.STORAGE_ERROR)


@frozen
class StartingPoint:
    replay: Replay
    blobs: BlobSet
    upstream: Upstream
    # Whether the service has seen its conversation id before.
    is_known: bool
    # Of the context with the prompt; None for a conversation that never had a figure.
    tokens: int | None


def _only(state: ConversationState, name: str, count: int) -> bytes:
    """Return the first ids of one list as bytes, without a Python object for each of thousands."""
    part = ConversationState()
    part.CopyFrom(state)
    part.DiscardUnknownFields()
    for field, _ in part.ListFields():
        if field.name != name:
            part.ClearField(field.name)
    del getattr(part, name)[count:]
    return part.SerializeToString()


def _new_ids(state: ConversationState, before: ConversationState, name: str) -> set[bytes] | None:
    """Return the ids that one list has gained, or None if it has not changed at all."""
    ids, old = getattr(state, name), getattr(before, name)
    if _only(state, name, len(old)) == _only(before, name, len(old)):
        return set(ids[len(old) :]) or None
    return set(ids) - set(old)


class ResumePlanner:
    """Chooses where the attempts of one run start. Its LocalExecution owns it."""

    def __init__(self, run: Run, conversation: ConversationView, notify: Notify) -> None:
        self._run = run
        self._conversation = conversation
        self._notify = notify
        self._record = conversation.record
        self._unseen = conversation.unseen
        self._refused = False
        self.start: StartingPoint | None = None

    def refuse(self) -> None:
        """Note that the service refused the last start, so the next is rebuilt under a new id."""
        self._refused = True

    async def start_for(self, account: str, instructions: str, quirks: Quirks) -> StartingPoint:
        """Return where an attempt starts, given the run's rules as text. Raises FailureError."""
        if self.start and self.start.upstream.account == account and not self._refused:
            return self.start
        known = self._record.upstream
        is_related = self._unseen is not None or (
            known and self._conversation.history_holds(known.covers)
        )
        if not (known and known.account == account and is_related) or self._refused:
            known = None
        # Roots hold all the rules, and cannot be changed once they are sent.
        as_roots = Quirk.HISTORY_AS_ROOTS in quirks
        upstream = Upstream(
            id=known.id if known else str(uuid.uuid4()),
            account=account,
            system=digest(instructions if as_roots else self._run.system),
        )
        self.start = None
        must_rebuild = self._refused or Quirk.ALWAYS_REBUILD in quirks
        found = "" if must_rebuild else self._checkpoint(upstream)
        is_seeded = isinstance(found, ConversationState) and began_with_roots(
            found, self._run.system
        )
        if is_seeded and not as_roots and instructions != self._run.system:
            found = "it began in a form that would ignore this run's rules and tools"
        since = (
            await self._missing_from_checkpoint() if isinstance(found, ConversationState) else None
        )
        run, conversation = self._run, self._conversation
        if isinstance(found, ConversationState) and since is not None:
            prompt = run.prompt if since else self._unseen_and_prompt()
            resume = partial(resumed, found, since, prompt, run.system, quirks)
            replay = await aside(resume, weight_of(since))
            blobs, replayed = conversation.blobs(resume=True), None
        else:
            history = await self._conversation.history()
            rebuild = partial(rebuilt, history, run.prompt, run.system, instructions, quirks)
            replay = await aside(rebuild, weight_of(history))
            blobs = conversation.blobs(resume=False)
            replayed = sum(len(text_of(message.content)) for message in history)
            if found != "" and not self._record.is_compact:
                why = found if isinstance(found, str) else "its last turn was cut off or changed"
                self._notify(Notice("history_rebuilt", f"The history is sent again, since {why}."))
        self.start = StartingPoint(replay, blobs, upstream, bool(known), self._tokens(replayed))
        await blobs.admit(replay.blobs)
        self._refused = False
        return self.start

    async def go_on(
        self,
        prompt: Content,
        said: Sequence[Message],
        checkpoint: ConversationState | None,
        instructions: str,
        quirks: Quirks,
    ) -> None:
        """Start the next attempts after a completed one, whose messages are `said`."""
        start, system = self.start, self._run.system
        assert start
        if checkpoint and Quirk.ALWAYS_REBUILD not in quirks and await self.usable(checkpoint):
            replay = resumed(checkpoint, (), prompt, system, quirks)
        else:
            history = [*await self._conversation.history(), *said]
            rebuild = partial(rebuilt, history, prompt, system, instructions, quirks)
            replay = await aside(rebuild, weight_of(history))
            await start.blobs.admit(replay.blobs)
        self.start = evolve(start, replay=replay, is_known=True)

    def _checkpoint(self, wanted: Upstream) -> ConversationState | str:
        """Return the stored checkpoint, or the reason why it cannot be used."""
        known = self._record.upstream
        if known and known.account == SDK_ACCOUNT:
            return "its last turn ran on another runtime"
        if known and known.account != wanted.account:
            return "the account has changed"
        if self._unseen is None and not (known and known.id == wanted.id):
            return "it differs from the stored one"
        if not (known and known.checkpoint):
            return "the last turn cannot be resumed"
        if known.system != wanted.system:
            return "the system prompt has changed"
        try:
            return ConversationState.FromString(known.checkpoint)
        except (DecodeError, TypeError):
            return "what was saved to resume it is damaged"

    def _is_current(self) -> bool:
        """Whether the checkpoint lacks nothing but what the user has just said."""
        known, unseen = self._record.upstream, self._unseen
        if not known or known.covers != self._record.fingerprint or unseen is None:
            return False
        only_asks = all(isinstance(message, UserMessage) for message in unseen)
        return only_asks and not is_empty(self._run.prompt)

    def _unseen_and_prompt(self) -> Content:
        unseen = (part for message in self._unseen or () for part in message.content)
        return (*unseen, *self._run.prompt)

    async def _missing_from_checkpoint(self) -> Sequence[Message] | None:
        """Return the messages to send beside the checkpoint, or None if a rebuild is better."""
        if self._is_current():
            return ()
        if self._conversation.is_transient and self._unseen:
            return self._unseen
        history, known = await self._conversation.history(), self._record.upstream
        if not known or sum(map(size_of, history)) <= _LONG_HISTORY:
            return None
        return await self._conversation.history_since(known.covers)

    def _tokens(self, replayed: int | None) -> int | None:
        """Estimate the context from its last figure, or from a history that replaces the old."""
        if not (carried := self._record.context_tokens):
            return None
        if self._unseen is None and replayed is not None:
            return estimate_tokens(replayed + len(text_of(self._run.prompt)))
        return carried + estimate_tokens(len(text_of(self._unseen_and_prompt())))

    def upstream_after(self, checkpoint: bytes | None, failure: Failure | None) -> Upstream | None:
        """Return the state to store, or None to keep an older checkpoint that is not suspect."""
        known, used = self._record.upstream, self.start and self.start.upstream
        if not used:
            return None
        still_fits = (
            known and known.checkpoint and (known.id, known.system) == (used.id, used.system)
        )
        if still_fits and not checkpoint and not (failure and failure.code in _SUSPECT):
            return None
        return evolve(used, checkpoint=checkpoint)

    async def usable(self, checkpoint: ConversationState | None) -> bytes | None:
        """Return the checkpoint's bytes, if a new turn can start from it."""
        start = self.start
        if not (start and checkpoint) or checkpoint.pending_tool_calls or start.blobs.has_refused:
            return None
        before = start.replay.state
        if (roots := _new_ids(checkpoint, before, "root_prompt_messages_json")) is None:
            return None
        with suppress(FailureError):
            for blob_id in roots.union(_new_ids(checkpoint, before, "turns") or ()):
                if not await start.blobs.has(blob_id):
                    return None
            return checkpoint.SerializeToString()
        return None
