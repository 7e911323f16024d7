"""Where a conversation's file changes are kept, and what its model is told about an undo.

Every run of a stored conversation comes here, so this module loads nothing that tracks.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from attrs import evolve

from bridge.core.services import Services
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


async def with_reminders(services: Services, run: Run, began: str) -> Run:
    """Return the run, with a word in its prompt on each undo that its model has not heard of."""
    assert run.conversation
    folder = folder_of(services.settings, run.conversation)
    reminders = await use_storage(_WHAT, lambda: _reminders(folder))
    if not reminders or is_empty(run.prompt):
        return run
    store = await services.conversations.store()
    stored = await store.newest(run.conversation, lambda _: None)
    kept = stored.turns[: run.after_turn] if stored else ()
    numbers = {turn.created: turn.turn for turn in kept}
    heard = {turn.created for turn in kept if turn.status == "completed"}
    news = [it for it in reminders if it["undone"] in numbers and it["told_in"] not in heard]
    if not news:
        return run
    said = ""
    for reminder in news:
        reminder["told_in"] = began
        said += (
            f"The user undid the file changes of turn {numbers[reminder['undone']]}. These files "
            f"were put back as they were before that turn: {reminder['paths']}.\n"
        )
    await use_storage(_WHAT, lambda: _save(folder, reminders))
    note = f"<system_reminder>\n{said}Read them again before you rely on them.\n</system_reminder>"
    return evolve(run, prompt=(*run.prompt, TextPart(f"\n\n{note}")))
