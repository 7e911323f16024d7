"""What one run sees of its conversation, and what it does to it.

A run may bring a `history` of its own. If that starts with the stored messages, the rest of it is
appended. If it does not, it replaces them, but only once the new turn has completed. The same
holds for the turns that follow a run's `after_turn`, and the run sees a record that lacks them.

While a turn is open, a task writes its prompt and each finished step to a draft in the store. The
runtime calls `catch_up` before it acts on more of the model's output, so nothing is done that the
draft does not lead up to. The save at the end takes the draft's place.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio
from attrs import evolve, field, frozen

from bridge.core.conversations.choices import to_keep, with_kept_model
from bridge.core.conversations.lease import ConversationLease
from bridge.core.conversations.transcript import TURN_CUT, Transcript
from bridge.model.content import (
    AssistantMessage,
    JsonObject,
    Message,
    TextPart,
    ToolMessage,
    UserMessage,
    estimate_tokens,
    is_empty,
    weight_of,
)
from bridge.model.events import End, Notice, Status
from bridge.model.failure import Code, FailureError, failed
from bridge.model.fingerprint import OWN_CALL_PREFIX, fingerprint, prefixes, starts_a_turn
from bridge.model.requests import Choices, PlacedRun, Run, RunRequest
from bridge.model.results import TurnStatus
from bridge.model.retelling import tagged
from bridge.model.settings import Settings
from bridge.model.workspace import Mode
from bridge.store.blobs import BlobSet
from bridge.store.records import Change, Compaction, KeptChoices, Record, Upstream, now
from bridge.system.threads import aside

# A run waits this long for its draft, once. After that the draft follows as best it can.
_CATCH_UP_SECONDS = 1
_NOT_REPLACED = Notice(
    "not_saved",
    "The turn did not complete, so it has not replaced the stored messages, and nothing of it is "
    "stored.",
)
_SUMMARY = "A summary that the assistant wrote, in place of the earlier messages"


@frozen(kw_only=True)
class TurnSummary:
    """What a runtime needs stored with a turn, to go on from it later."""

    # None keeps the older checkpoint.
    upstream: Upstream | None = None
    # The mode in force when the turn ended, since the model can switch it.
    mode: Mode | None = None
    # The runtime's own small state, under the runtime's name. It comes back in `record.extras`.
    # Of the branches of a transient conversation, only the first gets it.
    extras: JsonObject = field(factory=dict)
    # Called once if a transient conversation drops those extras, and no run has had them.
    discard: Callable[[], None] | None = None
    # Whether this is the rest of the last stored turn, whose prompt an earlier run saved.
    continues: bool = False


def _with_results(stored: Sequence[Message], results: Sequence[ToolMessage]) -> list[Message]:
    """Return the stored messages with these answers to their calls. Raises FailureError."""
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


class ConversationView:
    """One run's conversation, from `take` to `close`. Its RunJob owns it.

    A run that names no conversation has one too, and then nothing is kept.
    """

    def __init__(
        self, lease: ConversationLease, settings: Settings, notify: Callable[[Notice], None]
    ) -> None:
        self._lease = lease
        self._settings = settings
        self._notify = notify
        self._run: Run | None = None
        # The messages before the prompt; None if they are just the stored ones.
        self._history: Sequence[Message] | None = None
        self._stored: tuple[Message, ...] = ()
        # What the run goes on from, if that is an earlier turn or a new summary.
        self._start: Record | None = None
        self._after_turn: int | None = None
        self._compaction: Compaction | None = None
        self._marks: dict[str, int] = {}
        self._prompt_is_stored = False
        self._all_saved = True
        # The `created` of the turn that this run stores.
        self.began = ""
        self._turn: int | None = None
        # Set while the draft is up to date, or is not worth waiting for. None if there is none.
        self._drafted: trio.Event | None = None
        # Those of the history that come after the stored ones; None if it starts otherwise.
        self.unseen: Sequence[Message] | None = ()
        # What was added to a stored prompt for the model alone, by that message's index.
        self.notes: Mapping[int, TextPart] = {}
        self.transcript = Transcript(
            enabled=bool(lease.record.name), transient=not lease.keeps_messages
        )

    @property
    def record(self) -> Record:
        return self._start or self._lease.record

    @property
    def _replaces(self) -> bool:
        return self.unseen is None or self._after_turn is not None

    @property
    def is_transient(self) -> bool:
        """Whether the host keeps the transcript, and the record is only a cache."""
        return not self._lease.keeps_messages

    def mark_dead_end(self) -> None:
        """Before a transient run begins, note that it is about its history and will not join it."""
        self._lease.is_dead_end = True

    async def take(self, request: RunRequest) -> None:
        """Wait for the conversation, and compare the run's history with it. Raises FailureError."""
        if isinstance(request, Run) and request.after_turn is not None:
            self._start = await self._lease.take_after(request.after_turn)
            self._after_turn = request.after_turn if self._start else None
        else:
            await self._lease.take()
        self.began = now()
        if not isinstance(request, Run):
            return
        history: Sequence[Message] | None = request.history
        if history is not None and self.record.name:
            results = [message for message in history if isinstance(message, ToolMessage)]
            if results and len(results) == len(history) and self._lease.keeps_messages:
                history = _with_results(await self._stored_messages(), results)
            self._marks = await aside(partial(prefixes, history), weight_of(history))
            await self._lease.branch_from(self._marks, request)
            known = self._marks.get(self.record.fingerprint)
            count = self.record.message_count
            if known is None and 0 < count < len(history) and not starts_a_turn(history[count]):
                # The last stored turn has grown, as by the result that it was waiting for.
                known = count if tuple(history[:count]) == await self._stored_messages() else None
            self.unseen = None if known is None else history[known:]
        self._run, self._history = request, history

    def choose_model(self, run: Run) -> Run:
        """Give a run that names no model its conversation's, or else the default."""
        if self._lease.keeps_messages:
            run = with_kept_model(run, self.record, self._settings)
        if run.model is None and self._settings.model:
            run = evolve(run, model=self._settings.model)
        if self._lease.keeps_messages and self._run:
            # The runtime's prompt may have instructions added, which are not stored.
            self._run = evolve(run, prompt=self._run.prompt)
        return run

    async def _stored_messages(self) -> tuple[Message, ...]:
        self._stored = self._stored or await self._lease.messages()
        return self._stored[: self.record.message_count]

    async def history(self) -> Sequence[Message]:
        """Return what the model must read before the prompt. Raises FailureError."""
        if not (compaction := self.record.compaction) or self.unseen is None:
            return self._noted(await self._whole_history())
        summary = UserMessage((TextPart(tagged("summary", compaction.text, about=_SUMMARY)),))
        later = self._noted(await self._stored_messages())[compaction.message_count :]
        return [summary, *later, *self.unseen]

    async def history_since(self, mark: str) -> Sequence[Message] | None:
        """Return what follows the messages with this fingerprint, or None if none have it."""
        history = await self._whole_history()
        held = (await aside(partial(prefixes, history))).get(mark)
        return None if held is None else self._noted(history)[held:]

    def _noted(self, messages: Sequence[Message]) -> Sequence[Message]:
        if not self.notes or self.unseen is None:
            return messages
        return [
            UserMessage((*it.content, self.notes[at]))
            if at in self.notes and isinstance(it, UserMessage)
            else it
            for at, it in enumerate(messages)
        ]

    def go_on_from(self, summary: str) -> None:
        """Put a summary in place of all the stored messages. It is stored with this run's turn."""
        self._compaction = Compaction(summary, self.record.message_count)
        tokens = estimate_tokens(len(summary))
        self._start = evolve(
            self.record, compaction=self._compaction, upstream=None, context_tokens=tokens
        )

    async def _whole_history(self) -> Sequence[Message]:
        if self._history is None:
            return await self._stored_messages()
        if self.unseen is not None:
            # The host's history matches, but need not tell what the built-in tools have done.
            stored = await self._stored_messages()
            calls = (one.call for one in stored if isinstance(one, ToolMessage))
            if any(call.startswith(OWN_CALL_PREFIX) for call in calls):
                return [*stored, *self.unseen]
        return self._history

    def history_holds(self, mark: str) -> bool:
        """Whether the run's own history starts with the messages that have this fingerprint."""
        return mark in self._marks

    def blobs(self, *, resume: bool) -> BlobSet:
        """Return the blobs for an attempt that starts from the checkpoint, or from nothing."""
        return self._lease.blobs(resume=resume)

    @asynccontextmanager
    async def drafting(self, mode: Callable[[], Mode]) -> AsyncIterator[None]:
        """Save the turn as it goes, with its current `mode`, unless it replaces stored turns."""
        if not self._lease.keeps_messages or self._replaces:
            yield
            return
        async with trio.open_nursery() as tasks:
            self._drafted = trio.Event()
            tasks.start_soon(self._keep_draft, mode)
            yield
            tasks.cancel_scope.cancel()

    async def _keep_draft(self, mode: Callable[[], Mode]) -> None:
        transcript, heading, count = self.transcript, None, 0
        while True:
            transcript.grown = trio.Event()
            change = self._turn_change((), "interrupted", mode())
            new = [*change.added, *transcript.settled][count:]
            # A failure is tried again with the next step, and the save at the end reports its own.
            with suppress(FailureError):
                await self._lease.draft(None if change == heading else change, count, new)
                heading, count = change, count + len(new)
            if self._drafted is not None and not transcript.grown.is_set():
                self._drafted.set()
            await transcript.grown.wait()

    @property
    def is_behind(self) -> bool:
        """Whether the draft lacks something, so that `catch_up` would wait."""
        drafted = self._drafted
        return drafted is not None and (not drafted.is_set() or self.transcript.grown.is_set())

    async def catch_up(self) -> None:
        """Wait until the draft holds all that the turn has done. It never fails."""
        if self.is_behind:
            self._drafted = trio.Event()
            with trio.move_on_after(_CATCH_UP_SECONDS):
                await self._drafted.wait()
                return
            self._drafted = None

    async def turn_times(self) -> Sequence[str]:
        """Return the `created` of each stored turn that the run goes on from."""
        count = 0 if self.unseen is None else self.record.turn_count
        return (await self._lease.turn_times())[:count]

    async def private_state(self) -> JsonObject:
        """Return what a stored conversation keeps on this machine alone. Raises FailureError."""
        return await self._lease.private_state()

    async def save_private_state(self, state: JsonObject) -> None:
        """Replace that state at once. Raises FailureError.

        Its member `turns` is a map by a turn's `created`. A save drops what no stored turn has.
        """
        await self._lease.save_private_state(state)

    async def save_state(self, extras: JsonObject) -> None:
        """Store a runtime's own state now, before it does what it must be able to find again."""
        await self._save(Change(extras=extras))

    async def save_prompt(self, model: str, extras: JsonObject) -> None:
        """Store the prompt now, for a turn that goes on if this process ends."""
        change = evolve(self._turn_change((), "running"), model=model, extras=extras)
        await self._save(change)
        self._prompt_is_stored = self._turn is not None
        if self._prompt_is_stored:
            with trio.move_on_after(_CATCH_UP_SECONDS), suppress(FailureError):
                await self._lease.draft(Change(status="interrupted", continues=True), 0, ())

    async def close(self, end: End, turn: TurnSummary | None) -> End:
        """Save what the run leaves, and release the conversation. Return the End that says so."""
        try:
            return evolve(end, saved=await self._save_turn(end, turn), turn=self._turn)
        finally:
            self._lease.release(turn.discard if turn else None)

    def stands_for(self, mark: str) -> None:
        """After a transient run, note the fingerprint of its host's transcript, with the answer."""
        self._lease.stands_for(mark)

    async def _save_turn(self, end: End, turn: TurnSummary | None) -> bool | None:
        is_stored = self._lease.keeps_messages
        if end.status is not Status.COMPLETED and self._replaces and is_stored:
            self._notify(_NOT_REPLACED)
            return False
        if turn is None and not self._prompt_is_stored:
            # The prompt is void, but not what the run's `history` adds.
            change = self._history_change()
            return await self._save(self._marked(change) if change.history else None)
        # A turn that goes on elsewhere gets its answer when that is whole.
        answer, turn = self.transcript.messages() if turn else (), turn or TurnSummary()
        change = evolve(
            self._turn_change(answer, end.status.value, turn.mode),
            error_code=end.error.code.value if end.error else None,
            continues=self._prompt_is_stored or turn.continues,
            model=end.model,
            context_tokens=end.usage.context_tokens if end.usage else None,
            upstream=turn.upstream,
            extras=turn.extras,
        )
        saved = await self._save(self._marked(change))
        if self.transcript.is_cut and is_stored:
            self._notify(TURN_CUT)
            return False
        return saved

    async def _save(self, change: Change | None) -> bool | None:
        before = self._lease.record
        # The lease sets the deadline. Cut short, it would not know what is stored.
        with trio.CancelScope(shield=True):
            saved = await self._lease.save(change)
        if change and (change.messages or change.continues) and self._lease.record is not before:
            self._turn = self._lease.record.turn_count or None
        self._all_saved &= saved is not False
        return saved and self._all_saved

    def _choices(self, mode: Mode | None) -> KeptChoices | None:
        if not ((run := self._run) and self._lease.keeps_messages):
            return None
        # The model is the first choice, since a fallback stands in for one turn only.
        model, mode = run.choices[0].model, mode or run.mode
        chosen = Choices(model=model, model_params=run.model_params, mode=mode, system=run.system)
        return to_keep(chosen, self.record, self._settings)

    def _history_change(self) -> Change:
        """Return what the run's `history` alone does to the stored messages."""
        history = self._history if self.unseen is None else self.unseen
        return Change(history=tuple(history or ()), replaces=self.unseen is None, began=self.began)

    def _turn_change(
        self, answer: Sequence[Message], status: TurnStatus, mode: Mode | None = None
    ) -> Change:
        run, choices = self._run, self._choices(mode)
        folder = run.folder if isinstance(run, PlacedRun) and not self.record.workspace else None
        has_prompt = not self._prompt_is_stored and run and not is_empty(run.prompt)
        return evolve(
            self._history_change(),
            messages=(UserMessage(run.prompt), *answer) if run and has_prompt else tuple(answer),
            status=status,
            after_turn=self._after_turn,
            compaction=self._compaction,
            workspace=(run.workspace or folder) if run else None,
            model=choices.model if choices else None,
            choices=choices,
        )

    def _marked(self, change: Change) -> Change:
        """Add the fingerprint, if the run's own history has done most of the work for it."""
        if not self._marks:
            return change
        whole = [*(self._history or ()), *change.messages]
        return evolve(change, fingerprint=self._fingerprint(whole))

    def _fingerprint(self, whole: Sequence[Message]) -> str:
        """Extend the history's fingerprint to `whole`. Only a turn that has grown is read again."""
        marks = reversed(self._marks.items())
        earlier, start = next(marks, ("", 0))
        if start < len(whole) and not starts_a_turn(whole[start]):
            earlier, start = next(marks, ("", 0))
        return fingerprint(whole[start:], earlier)
