"""A stored conversation as the updates that `session/load` sends."""

from collections.abc import Iterable

from bridge.fronts.acp.content import blocks_of
from bridge.fronts.acp.session import Session
from bridge.fronts.acp.tool_calls import describe, diff_content, text_content
from bridge.model.content import (
    AssistantMessage,
    JsonObject,
    Message,
    PastCall,
    ToolMessage,
    text_of,
)
from bridge.model.events import FileChange


def _edits(call: PastCall, described: JsonObject) -> list[JsonObject]:
    """Only an edit's arguments hold both sides of its diff."""
    edits = call.arguments.get("edits") if call.name == "edit" else None
    diffs = []
    for edit in edits if isinstance(edits, list) else ():
        match edit:
            case {"old_text": str(old), "new_text": str(new)}:
                diffs += diff_content(described, FileChange(old, new))
    return diffs


async def replay(session: Session, messages: Iterable[Message]) -> None:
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
        for block in blocks_of(message.content):
            session.update(f"{speaker}_message_chunk", content=block, messageId=f"stored-{number}")
        for call in message.tool_calls if isinstance(message, AssistantMessage) else ():
            described = describe(call.call, call.name, call.arguments, session.setup.cwd)
            unanswered[call.call] = _edits(call, described)
            session.update("tool_call", **described, status="in_progress")
    for call_id in unanswered:
        session.update("tool_call_update", toolCallId=call_id, status="failed")
