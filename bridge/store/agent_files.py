"""The folders in which Cursor's SDK Bridge keeps the agents of stored conversations.

A conversation has one folder, with a folder for its agent inside. They are a cache that holds the
conversation's text, so they are private, and go when the conversation does. These calls block.
"""

from contextlib import suppress
from pathlib import Path

from bridge.store.records import digest
from bridge.system.files import remove_folder


def folder_of(state: Path, conversation: str) -> Path:
    return state / "sdk-agents" / digest(conversation)[:32]


def remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        remove_folder(folder)


def make_room(folder: Path) -> None:
    """Remove all that a conversation has. The child makes the folders of its new agent."""
    # A child that is still stopping the last agent may write there, and that is removed later.
    remove_folder(folder, ignore_errors=True)
    folder.parent.mkdir(mode=0o700, exist_ok=True)


def remove_agent(agent: Path) -> None:
    remove(agent)
    with suppress(OSError):
        agent.parent.rmdir()
