"""What a run's attempts start from, a checkpoint or a rebuilt history, and what the run leaves."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from attrs import evolve
from google.protobuf.message import DecodeError

from bridge.agent.history import replay
from bridge.model.content import (
    AssistantMessage,
    Content,
    Message,
    ToolMessage,
    UserMessage,
    estimate_tokens,
    is_empty,
    text_of,
)
from bridge.model.events import Notice
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.fingerprint import fingerprint, prefixes
from bridge.model.frozen import frozen
from bridge.model.quirks import Quirk
from bridge.model.requests import Run
from bridge.pb.conversation_pb2 import ConversationState
from bridge.runtime.hold import Hold
from bridge.store.blobs import BlobPool, BlobSet
from bridge.store.records import Change, Record, Upstream, digest

_SINCE = "What has happened since your last whole answer:"
_SUSPECT = (Code.UPSTREAM_ERROR, Code.RESOURCE_EXHAUSTED, Code.STORAGE_ERROR)


def rebuilt_notice(why: str) -> Notice:
    return Notice("history_rebuilt", f"The history is sent again, since {why}.")


@frozen
class Start:
    state: ConversationState
    blobs: BlobSet
    prompt: Content
    upstream: Upstream
    # Whether the service has seen its conversation id before.
    is_known: bool
    # Of the context with the prompt; None for a conversation that never had a figure.
    tokens: int | None


def _cited(state: ConversationState) -> set[bytes]:
    return {*state.root_prompt_messages_json, *state.turns}


def _with_results(stored: Sequence[Message], results: Sequence[ToolMessage]) -> list[Message]:
    """Results alone are no transcript: they answer calls of the stored one. Raises FailureError."""
    messages = list(stored)
    answered = {one.call: at for at, one in enumerate(stored) if isinstance(one, ToolMessage)}
    steps = (one for one in stored if isinstance(one, AssistantMessage))
    made = {call.call for step in steps for call in step.tool_calls}
    for result in results:
        if result.call not in made:
            problem = f"history: the stored conversation has no call {result.call[:80]!r}."
            raise failed(Code.INVALID_REQUEST, f"{problem} Send the whole history.")
        # A host cannot tell whether the run that died had taken its result.
        if result.call in answered:
            messages[answered[result.call]] = result
        else:
            answered[result.call] = len(messages)
            messages.append(result)
    return messages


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
        self._marks: dict[str, int] = {}
        self._refused = False
        self.start: Start | None = None

    async def compare_histories(self) -> None:
        history = self._history
        if history is None or not self._hold:
            return
        results = [message for message in history if isinstance(message, ToolMessage)]
        if results and len(results) == len(history) and self._hold.keeps_messages:
            self._history = history = _with_results(await self._hold.messages(), results)
        self._marks = prefixes(history)
        known = self._marks.get(self._record.fingerprint)
        self._unseen = None if known is None else history[known:]

    def refuse(self) -> None:
        """The service would not take the last start, so the next is rebuilt under a new id."""
        self._refused = True

    async def start_for(self, account: str) -> Start:
        """Raises FailureError."""
        if self.start and self.start.upstream.account == account and not self._refused:
            return self.start
        known = self._record.upstream
        is_related = self._unseen is not None or (known and known.covers in self._marks)
        if not (known and known.account == account and is_related) or self._refused:
            known = None
        upstream = Upstream(
            id=known.id if known else str(uuid.uuid4()),
            account=account,
            system=digest(self._run.system),
        )
        self.close()
        wanted = self._refused or Quirk.ALWAYS_REBUILD in self._pool.settings.quirk
        found = "" if wanted else self._checkpoint(upstream)
        if isinstance(found, ConversationState) and self._is_current():
            self.start = self._resumed(found, upstream, self._unseen_and_prompt())
        else:
            self.start = await self._rebuilt(found, upstream, is_known=bool(known))
        self._refused = False
        return self.start

    def _checkpoint(self, wanted: Upstream) -> ConversationState | str:
        """Or why it cannot be used."""
        known = self._record.upstream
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

    def _resumed(self, state: ConversationState, upstream: Upstream, prompt: Content) -> Start:
        assert self._hold
        blobs, tokens = self._hold.blobs(resume=True), self._tokens(self._unseen_and_prompt(), None)
        return Start(state, blobs, prompt, upstream, True, tokens)

    async def _rebuilt(
        self, found: ConversationState | str, upstream: Upstream, *, is_known: bool
    ) -> Start:
        history, run, known = self._history, self._run, self._record.upstream
        if history is None:
            history = await self._hold.messages() if self._hold else ()
        flat = Quirk.FLAT_HISTORY in self._pool.settings.quirk
        built = replay(run.system, history, run.prompt, flat=flat)
        if isinstance(found, ConversationState):
            # Where a replay would lose something, an older checkpoint is the better start.
            held = prefixes(history).get(known.covers) if built.notice and known else None
            if held is not None:
                rest = replay("", history[held:], run.prompt, flat=True, title=_SINCE)
                self._tell(rest.notice)
                return self._resumed(found, upstream, rest.prompt)
            found = "its last turn was cut off or changed"
        if found and self._record.message_count:
            self._tell(rebuilt_notice(found))
        self._tell(built.notice)
        blobs = self._hold.blobs(resume=False) if self._hold else BlobSet(self._pool)
        await blobs.admit(built.blobs)
        if self._unseen is None or built.notice:
            tokens = self._tokens(run.prompt, built.size)
        else:
            tokens = self._tokens(self._unseen_and_prompt(), None)
        return Start(built.state, blobs, built.prompt, upstream, is_known, tokens)

    def _tell(self, notice: Notice | None) -> None:
        if notice:
            self._notify(notice)

    def _tokens(self, added: Content, replayed: int | None) -> int | None:
        """The last figure is carried over, unless a replay of that size takes its place."""
        if not (carried := self._record.context_tokens):
            return None
        before = carried if replayed is None else estimate_tokens(replayed)
        return before + estimate_tokens(len(text_of(added)))

    def upstream_after(self, checkpoint: bytes | None, failure: Failure | None) -> Upstream | None:
        """None keeps the older checkpoint, unless that may be what made the turn fail."""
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
