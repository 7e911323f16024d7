"""Stored conversations in ACP's terms: a page of `session/list`, and `session/load`'s replay."""

import base64
from collections.abc import Iterable
from pathlib import Path

from bridge.fronts.acp.content import blocks_of
from bridge.fronts.acp.session import AcpSession
from bridge.fronts.acp.setup import read_folder
from bridge.fronts.acp.tool_calls import describe, diff_content, text_content
from bridge.fronts.shared.fields import Field
from bridge.model.content import (
    AssistantMessage,
    JsonObject,
    Message,
    PastCall,
    ToolMessage,
    present,
    text_of,
)
from bridge.model.failure import FailureError
from bridge.model.results import ConversationSummary

_PAGE = 100
_CURSOR_MARK = "after "


def _rank(info: JsonObject) -> str:
    """Return a session's sort key. One with no turn yet counts as the newest.

    A page ends at a rank and not at a count, so a session that changes does not shift the others.
    """
    return f"{info.get('updatedAt', 'new')} {info['sessionId']}"


def _read_cursor(cursor: Field) -> str:
    try:
        text = cursor.read(bytes).decode()
    except (FailureError, UnicodeDecodeError):
        text = ""
    if not text.startswith(_CURSOR_MARK):
        raise cursor.error("not a nextCursor of session/list.")
    return text.removeprefix(_CURSOR_MARK)


def page_of(
    params: Field, stored: Iterable[ConversationSummary], opened: Iterable[AcpSession]
) -> JsonObject:
    """Return one page of the sessions and conversations that have a workspace, newest first."""
    known = {session.id: {"sessionId": session.id, "cwd": session.setup.cwd} for session in opened}
    for row in stored:
        if row.workspace:
            known[row.conversation] = present(
                sessionId=row.conversation,
                cwd=row.workspace,
                title=row.title or None,
                updatedAt=row.updated,
            )
    infos = sorted(known.values(), key=_rank, reverse=True)
    if params["cwd"].given:
        folder = Path(read_folder(params["cwd"]))
        infos = [info for info in infos if Path(info["cwd"]) == folder]
    if params["cursor"].given:
        last = _read_cursor(params["cursor"])
        infos = [info for info in infos if _rank(info) < last]
    if len(infos) <= _PAGE:
        return {"sessions": infos}
    cursor = base64.b64encode(f"{_CURSOR_MARK}{_rank(infos[_PAGE - 1])}".encode()).decode()
    return {"sessions": infos[:_PAGE], "nextCursor": cursor}


def _edits(call: PastCall, described: JsonObject) -> list[JsonObject]:
    """Return a past call's diffs. Only an edit's arguments hold both sides of one."""
    edits = call.arguments.get("edits") if call.name == "edit" else None
    diffs = []
    for edit in edits if isinstance(edits, list) else ():
        match edit:
            case {"old_text": str(old), "new_text": str(new)}:
                diffs += diff_content(described, old, new)
    return diffs


async def replay(session: AcpSession, messages: Iterable[Message]) -> None:
    """Send the messages as the updates that their turns would have sent."""
    unanswered: dict[str, list[JsonObject]] = {}
    for number, message in enumerate(messages):
        await session.peer.keep_pace()
        if isinstance(message, ToolMessage):
            if (diffs := unanswered.pop(message.call, None)) is not None:
                text = text_content(text_of(message.content))
                session.update(
                    "tool_call_update",
                    toolCallId=message.call,
                    status="failed" if message.is_error else "completed",
                    content=text if message.is_error else diffs or text,
                )
            continue
        speaker = "agent" if isinstance(message, AssistantMessage) else "user"
        for block in blocks_of(message.content, session.setup.cwd):
            session.update(f"{speaker}_message_chunk", content=block, messageId=f"stored-{number}")
        for call in message.tool_calls if isinstance(message, AssistantMessage) else ():
            described = describe(call.call, call.name, call.arguments, session.setup.cwd)
            unanswered[call.call] = _edits(call, described)
            session.update("tool_call", **described, status="in_progress")
    for call_id in unanswered:
        session.update("tool_call_update", toolCallId=call_id, status="failed")
