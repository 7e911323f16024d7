"""Where a conversation's file changes are kept, and what its model is told about an undo.

Every run of a stored conversation comes here, so this module loads nothing that tracks.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

from attrs import evolve

from bridge.core.conversations.registry import Conversations
from bridge.model.content import TextPart, is_empty
from bridge.model.json_text import whole_unicode
from bridge.model.requests import Run
from bridge.model.settings import Settings
from bridge.store.disk import use_storage
from bridge.store.records import digest
from bridge.system.files import state_folder, write_private

_MAX_NAMED = 50
_MAX_REMINDERS = 50
_WHAT = "The record of undone turns"


class _Reminder(TypedDict):
    """One undo. Turns go by the time at which they began, since a retry reuses a number."""

    undone: str
    paths: str
    # The turn whose prompt has told the model of it.
    told_in: str


def folder_of(settings: Settings, conversation: str) -> Path:
    """Return the folder that the store removes with the conversation."""
    return state_folder(settings) / "changes" / digest(conversation)[:32]


def named(paths: Iterable[str]) -> str:
    """Return paths for a sentence. Each is quoted, so that no name can pass for other words."""
    listed = sorted(set(paths))
    shown = (json.dumps(whole_unicode(it), ensure_ascii=False) for it in listed[:_MAX_NAMED])
    more = len(listed) - _MAX_NAMED
    return ", ".join(shown) + (f" and {more:,} more" if more > 0 else "")


def _reminders(folder: Path) -> list[_Reminder]:
    try:
        return list(json.loads((folder / "undone.json").read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return []


def _save(folder: Path, reminders: list[_Reminder]) -> None:
    write_private(folder / "undone.json", json.dumps(reminders[-_MAX_REMINDERS:]).encode())


def remember_undo(folder: Path, began: str, paths: Iterable[str]) -> None:
    """Have the next turn tell the model. It blocks, and raises OSError."""
    _save(folder, [*_reminders(folder), _Reminder(undone=began, paths=named(paths), told_in="")])


def _note(reminders: Iterable[_Reminder], numbers: Mapping[str, int]) -> TextPart:
    said = "".join(
        f"The user undid the file changes of turn {numbers[it['undone']]}. These files were put "
        f"back as they were before that turn: {it['paths']}.\n"
        for it in reminders
    )
    advice = "Read them again before you rely on them."
    return TextPart(f"\n\n<system_reminder>\n{said}{advice}\n</system_reminder>")


class Reminders:
    """The undone turns of a conversation that the caller holds. Its methods raise FailureError."""

    def __init__(self, conversations: Conversations, settings: Settings, name: str) -> None:
        self._conversations = conversations
        self._name = name
        self._folder = folder_of(settings, name)
        self._all: list[_Reminder] = []
        self._news: list[_Reminder] = []
        self._numbers: dict[str, int] = {}

    async def load(self, after_turn: int | None = None) -> dict[int, TextPart]:
        """Return what stored prompts were sent with, by their indexes among the messages."""
        self._all = await use_storage(_WHAT, lambda: _reminders(self._folder))
        if not self._all:
            return {}
        stored = await (await self._conversations.store()).newest(self._name, lambda _: None)
        kept = stored.turns[:after_turn] if stored else ()
        self._numbers = {turn.created: turn.turn for turn in kept}
        prompts = {turn.created: turn.first_message for turn in kept if turn.status == "completed"}
        told: dict[int, list[_Reminder]] = {}
        for each in (it for it in self._all if it["undone"] in self._numbers):
            at = prompts.get(each["told_in"])
            (self._news if at is None else told.setdefault(at, [])).append(each)
        return {at: _note(reminders, self._numbers) for at, reminders in told.items()}

    async def told_in(self, run: Run, began: str) -> Run:
        """Return the run, with a word in its prompt on each undo that is news to its model."""
        if not self._news or is_empty(run.prompt):
            return run
        for reminder in self._news:
            reminder["told_in"] = began
        await use_storage(_WHAT, lambda: _save(self._folder, self._all))
        return evolve(run, prompt=(*run.prompt, _note(self._news, self._numbers)))
