"""What a run's tools remember from call to call, and from turn to turn: answers and to-dos.

Both are kept in the conversation's private state, which no export or mirror has. So a conversation
that comes from elsewhere brings no permission with it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, get_args

import trio

from bridge.model.content import JsonObject
from bridge.model.events import Event, Notice, Permission, Todo, Todos, TodoStatus
from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import encode_json
from bridge.model.limits import KIB
from bridge.model.requests import Answer

if TYPE_CHECKING:
    from bridge.core.conversations.view import ConversationView

_MAX_ANSWERS = 256
_MAX_REASON_CHARACTERS = 1000
_MAX_TODOS = 256
# Earlier turns' lists are kept for a retry, as far as they fit in this.
_EARLIER_TODOS_BYTES = 32 * KIB
_SAVE_SECONDS = 5


class Memory:
    """One run's remembered answers and to-do list. Its ToolSession owns it."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        # By scope: whether to allow, and the reason. Those of the conversation are in `_lasting`.
        self._answers: dict[str, tuple[bool, str]] = {}
        self._lasting: dict[str, tuple[bool, str]] = {}
        self._todos: dict[str, Todo] = {}
        # The list at the end of each earlier turn, by that turn's `created`, oldest first.
        self._lists: dict[str, list[list[Any]]] = {}
        # Set while something is unsaved. None if there is no conversation to save to.
        self._changed: trio.Event | None = None

    def answer_to(self, asked: Permission) -> Answer | None:
        known = self._answers.get(asked.scope) or self._lasting.get(asked.scope)
        return Answer(asked.call, *known) if known else None

    def remember(self, asked: Permission, answer: Answer) -> None:
        """Keep an answer that says so, if it can be. Raises FailureError, and then keeps none."""
        if answer.remember == "conversation" and self._changed is None and asked.scope:
            raise failed(Code.INVALID_REQUEST, 'remember: the run has no conversation. Use "run".')
        if not (answer.remember and asked.scope):
            return
        kept = self._answers if answer.remember == "run" else self._lasting
        kept[asked.scope] = answer.allow, answer.reason[:_MAX_REASON_CHARACTERS]
        if len(kept) > _MAX_ANSWERS:
            # It is then asked about again.
            del kept[next(iter(kept))]
        if self._changed is not None and kept is self._lasting:
            self._changed.set()

    def update_todos(self, items: Iterable[JsonObject], *, merge: bool) -> tuple[Todo, ...]:
        """Apply the model's update, and show the list. A merged item may be an id and a status."""
        todos = dict(self._todos) if merge else {}
        for item in items:
            name = item.get("id") or item.get("content") or ""
            old = todos.get(name) or self._todos.get(name) or Todo(name, "", "pending")
            status = item["status"] if item.get("status") in get_args(TodoStatus) else old.status
            if text := item.get("content") or old.text:
                todos[name] = Todo(name, text, status)
        self._todos = dict(list(todos.items())[-_MAX_TODOS:])
        shown = Todos(tuple(self._todos.values()))
        # An update of items that are not known says nothing of what the host shows.
        if todos or not merge:
            self._emit(shown)
        if self._changed is not None:
            self._changed.set()
        return shown.items

    @asynccontextmanager
    async def kept_in(self, conversation: ConversationView) -> AsyncIterator[None]:
        """Start from what the conversation has, and save each change. Raises FailureError."""
        state = await conversation.private_state()
        self._lasting = {key: (it[0], it[1]) for key, it in state.get("answers", {}).items()}
        self._lists, self._changed = dict(state.get("turns", {})), trio.Event()
        if self._lists:
            kept = [self._lists[it] for it in await conversation.turn_times() if it in self._lists]
            self._todos = {row[0]: Todo(*row) for rows in kept[-1:] for row in rows}
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._keep_saving, conversation, state)
                yield
                tasks.cancel_scope.cancel()
        finally:
            if self._changed.is_set():
                await self._save(conversation, state)

    async def _keep_saving(self, conversation: ConversationView, state: JsonObject) -> None:
        while self._changed is not None:
            await self._changed.wait()
            await self._save(conversation, state)

    async def _save(self, conversation: ConversationView, state: JsonObject) -> None:
        self._changed = trio.Event()
        while len(encode_json(self._lists)) > _EARLIER_TODOS_BYTES:
            del self._lists[next(iter(self._lists))]
        rows = [[todo.id, todo.text, todo.status] for todo in self._todos.values()]
        lists = self._lists | {conversation.began: rows} if rows or self._lists else {}
        why = "The store did not answer in time."
        with trio.move_on_after(_SAVE_SECONDS, shield=True):
            try:
                state = state | {"answers": dict(self._lasting), "turns": lists}
                await conversation.save_private_state(state)
                return
            except FailureError as error:
                why = error.failure.message
        said = "Remembered answers and the to-do list hold for this run only."
        self._emit(Notice("not_saved", f"{said} {why}"))
