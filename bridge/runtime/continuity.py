"""What a run's attempts start from, a checkpoint or a rebuilt history, and what the run leaves."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from attrs import frozen
from google.protobuf.message import DecodeError

from bridge.agent.fingerprint import fingerprint, prefixes
from bridge.agent.history import replay
from bridge.agent.usage import estimate_tokens
from bridge.model.content import (
    Content,
    Message,
    ToolMessage,
    UserMessage,
    is_empty,
    text_of,
)
from bridge.model.events import Notice
from bridge.model.failure import FailureError
from bridge.model.quirks import Quirk
from bridge.model.requests import Run
from bridge.pb.conversation_pb2 import ConversationState
from bridge.runtime.hold import Hold
from bridge.store.blobs import BlobPool, BlobSet
from bridge.store.records import Change, Record, Upstream, digest

REBUILT = "history_rebuilt"


@frozen
class Start:
    state: ConversationState
    blobs: BlobSet
    prompt: Content
    upstream: Upstream
    from_checkpoint: bool
    # Whether the service has seen its conversation id before.
    is_known: bool
    # Of the context with the prompt; None for a conversation that never had a figure.
    tokens: int | None


def _cited(state: ConversationState) -> set[bytes]:
    return {*state.root_prompt_messages_json, *state.turns}


class Continuity:
    def __init__(
        self, run: Run, hold: Hold | None, pool: BlobPool, notify: Callable[[Notice], None]
    ) -> None:
        """`hold` has been taken."""
        self._run = run
        self._hold = hold
        self._pool = pool
        self._notify = notify
        self._record = hold.record if hold else Record(name="")
        # The messages before the prompt; None if they are just the stored ones.
        self._history: Sequence[Message] | None = run.history
        # Those of them that come after the stored ones; None if they do not start with those.
        self._unseen: Sequence[Message] | None = ()
        self._refused = False
        self.start: Start | None = None

    async def compare_histories(self) -> None:
        history = self._history
        if history is None or not self._hold:
            return
        if history and all(isinstance(message, ToolMessage) for message in history):
            # Results alone are no transcript. They answer the calls at the end of the stored one.
            self._history = history = (*await self._hold.messages(), *history)
        known = prefixes(history).get(self._record.fingerprint)
        self._unseen = None if known is None else history[known:]

    def refuse(self) -> None:
        """The service would not take the last start, so the next is rebuilt under a new id."""
        self._refused = True

    async def start_for(self, account: str) -> Start:
        """Raises FailureError."""
        if self.start and self.start.upstream.account == account and not self._refused:
            return self.start
        known = self._record.upstream
        keeps_id = known and known.account == account and self._unseen is not None
        known = known if keeps_id and not self._refused else None
        upstream = Upstream(
            id=known.id if known else str(uuid.uuid4()),
            account=account,
            system=digest(self._run.system),
        )
        self.close()
        wanted = self._refused or Quirk.ALWAYS_REBUILD in self._pool.settings.quirk
        found = "" if wanted else self._checkpoint(upstream)
        if isinstance(found, ConversationState) and self._hold:
            said = [part for message in self._unseen or () for part in message.content]
            prompt = (*said, *self._run.prompt)
            blobs, tokens = self._hold.blobs(resume=True), self._tokens(prompt, None)
            self.start = Start(found, blobs, prompt, upstream, True, True, tokens)
        else:
            if found and self._record.message_count:
                self._notify(Notice(REBUILT, f"The history is sent again, since {found}."))
            self.start = await self._rebuilt(upstream, is_known=bool(known))
        self._refused = False
        return self.start

    def _checkpoint(self, wanted: Upstream) -> ConversationState | str:
        """Or why it cannot be used."""
        known = self._record.upstream
        if self._unseen is None:
            return "it differs from the stored one"
        if not (known and known.checkpoint):
            return "the last turn left no checkpoint"
        if known.account != wanted.account:
            return "the account has changed"
        if known.system != wanted.system:
            return "the system prompt has changed"
        only_asks = all(isinstance(message, UserMessage) for message in self._unseen)
        if not only_asks or is_empty(self._run.prompt):
            return "the checkpoint does not cover its last messages"
        try:
            return ConversationState.FromString(known.checkpoint)
        except (DecodeError, TypeError):
            return "the stored checkpoint is damaged"

    async def _rebuilt(self, upstream: Upstream, *, is_known: bool) -> Start:
        history = self._history
        if history is None:
            history = await self._hold.messages() if self._hold else ()
        flat = Quirk.FLAT_HISTORY in self._pool.settings.quirk
        built = replay(self._run.system, history, self._run.prompt, flat=flat)
        if built.notice:
            self._notify(built.notice)
        blobs = self._hold.blobs(resume=False) if self._hold else BlobSet(self._pool)
        await blobs.admit(built.blobs)
        is_the_same = self._unseen is not None and not built.notice
        added = [part for message in self._unseen or () for part in message.content]
        tokens = (
            self._tokens((*added, *self._run.prompt), None)
            if is_the_same
            else self._tokens(self._run.prompt, built.size)
        )
        return Start(built.state, blobs, built.prompt, upstream, False, is_known, tokens)

    def _tokens(self, added: Content, replayed: int | None) -> int | None:
        """The last figure is carried over, unless a replay of that size takes its place."""
        if not (carried := self._record.context_tokens):
            return None
        before = carried if replayed is None else estimate_tokens(replayed)
        return before + estimate_tokens(len(text_of(added)))

    async def usable(self, checkpoint: ConversationState | None) -> bytes | None:
        """The checkpoint's bytes, if a new turn can start from it."""
        start = self.start
        if not (start and checkpoint) or checkpoint.pending_tool_calls or start.blobs.has_refused:
            return None
        if checkpoint.root_prompt_messages_json == start.state.root_prompt_messages_json:
            return None
        with suppress(FailureError):
            for blob_id in _cited(checkpoint) - _cited(start.state):
                if not await start.blobs.has(blob_id):
                    return None
            return checkpoint.SerializeToString()
        return None

    def change(self, turn: Sequence[Message] | None) -> Change | None:
        """To the transcript. `turn` is what followed the prompt; None if the prompt is void."""
        prompt = self._run.prompt
        asked = [] if is_empty(prompt) else [UserMessage(prompt)]
        new = [] if turn is None else [*asked, *turn]
        if self._history is None:
            return Change(messages=new) if new else None
        whole = [*self._history, *new]
        if self._unseen is None:
            return Change(messages=whole, replaces=True, fingerprint=fingerprint(whole))
        new = [*self._unseen, *new]
        return Change(messages=new, fingerprint=fingerprint(whole)) if new else None

    def close(self) -> None:
        """A hold closes its own blobs."""
        if self.start and not self._hold:
            self.start.blobs.close()
        self.start = None
