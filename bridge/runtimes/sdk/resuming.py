"""Chooses the agent that a run's attempts start from, and notes the one that the run leaves.

Our transcript is the truth, and an agent only a cache of it that cannot be forked or rewound. One
is resumed if it holds just the stored messages. Otherwise a new one gets the history as text. If
that is too long, an agent that is behind is resumed even so, and is told what it lacks.

A stored conversation's agent has its files in the state folder, so it outlives the child. A note
beside them has a token that the conversation also stores, and is marked before each turn. So an
agent that has seen more than the transcript holds never passes for a current one. A transient
conversation's agent is in the child's own store, and its note in the cache's record.
"""

import json
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from bridge.core.conversations.view import ConversationView
from bridge.core.runtime import Notify
from bridge.model.content import Content, JsonObject, is_empty, weight_of
from bridge.model.events import Notice
from bridge.model.json_text import object_in
from bridge.model.requests import Run
from bridge.model.settings import Settings
from bridge.runtimes.sdk.message import (
    Instructions,
    composed,
    digests_of,
    only_asks,
    record_of,
    too_long,
)
from bridge.store import agent_files
from bridge.store.disk import use_storage
from bridge.store.records import SDK_ACCOUNT, Upstream, digest
from bridge.system.files import state_folder, write_private
from bridge.system.threads import aside

T = TypeVar("T")

_EXTRAS = "sdk"
_NOTE = "agent.json"


class Kept(NamedTuple):
    """The note about an agent that a completed turn has left."""

    agent: str
    # New with each turn.
    token: str
    # Digests: of the API key, of the system prompt, and of each part of the instructions.
    account: str
    system: str
    told: dict[str, str]
    # It has since been sent a turn that did not complete.
    is_cut: bool = False


class Start(NamedTuple):
    agent: str
    resumes: bool
    content: Content
    # The folder of its files, for a stored conversation.
    store: Path | None


def _read_note(folder: Path) -> Kept | None:
    try:
        kept = Kept(**object_in((folder / _NOTE).read_bytes()) or {})
        is_sound = isinstance(kept.told, dict) and str(uuid.UUID(kept.agent)) == kept.agent
    except (OSError, TypeError, ValueError, AttributeError):
        return None
    return kept if is_sound else None


class Resumer:
    """Chooses where the attempts of one run start. Its SdkExecution owns it."""

    def __init__(self, conversation: ConversationView, settings: Settings, notify: Notify) -> None:
        self._conversation = conversation
        self._notify = notify
        self._record = record = conversation.record
        self._folder: Path | None = None
        self._kept: Kept | None = None
        # A transient conversation's agent, until an attempt takes it. Else it must be deleted.
        self.unused: str | None = None
        if record.name and not conversation.is_transient:
            self._folder = agent_files.folder_of(state_folder(settings), record.name)
        elif note := record.extras.get(_EXTRAS):
            self._kept = Kept(**note)
            self.unused = self._kept.agent
        self._is_first = True

    def refuse(self) -> None:
        """Note that the child cannot resume the kept agent."""
        self._kept = None

    async def start_for(self, run: Run, key: str, instructions: Instructions) -> Start:
        """Return where an attempt starts. Raises FailureError."""
        conversation, upstream, folder = self._conversation, self._record.upstream, self._folder
        is_first, self._is_first = self._is_first, False
        if is_first and folder and upstream and upstream.account == SDK_ACCOUNT:
            kept = await self._on_disk(partial(_read_note, folder))
            self._kept = kept if kept and kept.token == upstream.id else None
        why, kept = self._objection(run, key), self._kept
        if kept and why is None:
            unseen = (part for message in conversation.unseen or () for part in message.content)
            content = composed(instructions, kept.told, (), (*unseen, *run.prompt))
            return self._resume(kept, content)
        history = await conversation.history()
        if (record := await aside(partial(record_of, history), weight_of(history))) is not None:
            if is_first and not self._record.is_compact:
                self._notify(Notice("history_rebuilt", f"The history is sent again, since {why}."))
            return self._create(composed(instructions, {}, record, run.prompt))
        if kept and folder and upstream and kept.account == digest(key):
            since = await conversation.history_since(upstream.covers)
            record = None if since is None else await aside(partial(record_of, since))
        if record is None or kept is None:
            raise too_long()
        # A turn that was cut off may or may not have left its instructions.
        told = dict.fromkeys(kept.told, "") if kept.is_cut else kept.told
        content = composed(instructions, told, record, run.prompt, was_cut_off=kept.is_cut)
        return self._resume(kept, content)

    def _objection(self, run: Run, key: str) -> str | None:
        """Return why there is no agent that lacks only what the user has just said."""
        kept, upstream, unseen = self._kept, self._record.upstream, self._conversation.unseen
        if unseen is None:
            return "it differs from the stored one"
        if upstream and upstream.account != SDK_ACCOUNT:
            return "its last turn ran on another runtime"
        if kept is None:
            return "the last turn cannot be resumed"
        if kept.account != digest(key):
            return "the API key has changed"
        if kept.system != digest(run.system):
            return "the system prompt has changed"
        is_behind = upstream and self._folder and upstream.covers != self._record.fingerprint
        if kept.is_cut or is_behind or not only_asks(unseen) or is_empty(run.prompt):
            return "its last turn was cut off or changed"
        return None

    def _resume(self, kept: Kept, content: Content) -> Start:
        return Start(kept.agent, True, content, self._folder and self._folder / kept.agent)

    def _create(self, content: Content) -> Start:
        # We choose the id, so that its callbacks have a route from the start.
        agent = str(uuid.uuid4())
        return Start(agent, False, content, self._folder and self._folder / agent)

    async def take(self, start: Start) -> None:
        """Prepare for an attempt that is about to be sent. Raises FailureError."""
        if start.resumes and self._kept:
            self._kept, self.unused = self._kept._replace(is_cut=True), None
            await self._write(self._kept)
            return
        self._kept = None
        if start.store:
            await self._on_disk(partial(agent_files.make_room, start.store.parent))

    def holds(self, agent: str) -> bool:
        """Whether this agent's files are still of use after a turn that did not complete."""
        return bool(self._folder and self._kept and self._kept.agent == agent)

    async def keep(
        self, agent: str, run: Run, key: str, instructions: Instructions
    ) -> tuple[Upstream | None, JsonObject]:
        """Note a completed turn's agent. Return its upstream and extras, or raise FailureError."""
        token = str(uuid.uuid4())
        kept = Kept(agent, token, digest(key), digest(run.system), digests_of(instructions))
        if not self._folder:
            return None, {_EXTRAS: kept._asdict()}
        await self._write(kept)
        return Upstream(id=token, account=SDK_ACCOUNT, system=kept.system), {}

    async def _write(self, kept: Kept) -> None:
        if folder := self._folder:
            note = json.dumps(kept._asdict()).encode()
            await self._on_disk(partial(write_private, folder / _NOTE, note))

    async def _on_disk(self, work: Callable[[], T]) -> T:
        return await use_storage(f"The folder {self._folder}", work)
