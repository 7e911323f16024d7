"""The slash commands. ACP sends one as the text of a prompt."""

import re
import uuid

from attrs import evolve

from bridge.core.bridge import Bridge
from bridge.core.changes import named
from bridge.core.job import follow
from bridge.fronts.acp.rpc import completed
from bridge.fronts.acp.session import AcpSession
from bridge.model.content import Content, FileExcerpt, TextPart, is_empty, own_words, present
from bridge.model.events import End, Event, Notice
from bridge.model.failure import Code, failed
from bridge.model.requests import ConversationCompact, ConversationGet, Run, Undo
from bridge.model.results import ConversationGetResult, ConversationSummary, UndoResult

_COMMANDS = {
    "compact": "Shrink the model's context to a summary. The transcript stays",
    "retry": "Send the last prompt again, in place of its answer. Changed files stay changed",
    "undo": "Put the files back as they were before the last turn",
}
_UNDO = re.compile(r"/undo(\s+[0-9]{1,9})?(\s+force)?")
_UNDO_INPUT = {"input": {"hint": "[turn] [force]"}}
AVAILABLE = [
    {"name": name, "description": text, **(_UNDO_INPUT if name == "undo" else {})}
    for name, text in _COMMANDS.items()
]


def command_in(prompt: Content) -> tuple[str | None, list[str]]:
    """Return the command that a prompt is, and the words after it.

    Raises FailureError if it could be meant as a command or as a prompt.
    """
    parts = [part for part in prompt if not is_empty((part,))]
    texts = [
        it.text for it in parts if isinstance(it, TextPart) and not isinstance(it, FileExcerpt)
    ]
    for name in _COMMANDS:
        word = f"/{name}"
        form = _UNDO if name == "undo" else re.compile(word)
        is_alone = any(form.fullmatch(text.strip()) for text in texts)
        if is_alone and len(parts) == 1:
            return name, texts[0].split()[1:]
        if is_alone or own_words(prompt).split(maxsplit=1)[:1] == [word]:
            but = " but a turn's number and then `force`" if name == "undo" else ""
            problem = f"prompt: {word} is a command, and takes no other text or attachment{but}."
            advice = "Send it alone, or put it in backticks to ask the model about it."
            raise failed(Code.INVALID_REQUEST, f"{problem} {advice}")
    return None, []


async def compact(bridge: Bridge, session: AcpSession) -> None:
    if not (session.has_turns or session.last_turn):
        raise failed(Code.INVALID_REQUEST, "/compact: this session has no turn yet.")
    name = str(uuid.uuid4())

    def report(status: str, error: str | None = None) -> None:
        if session.offers.compaction:
            session.update(
                "compaction_update", compactionId=name, **present(status=status, error=error)
            )

    def show(events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Notice):
                session.show_notice(event)
            elif isinstance(event, End):
                report(event.status.value, event.error.message if event.error else None)

    job = bridge.start(ConversationCompact(session.id))
    report("in_progress")
    summary = completed(await follow(job, show)).result_as(ConversationSummary)
    session.show_usage(summary.context_tokens)
    if not session.offers.compaction:
        session.say("agent_message_chunk", "The conversation is compacted.")


async def _stored_turns(bridge: Bridge, session: AcpSession) -> int:
    end = completed(await follow(bridge.start(ConversationGet(session.id))))
    return len(end.result_as(ConversationGetResult).turns)


async def undo(bridge: Bridge, session: AcpSession, words: list[str]) -> None:
    if not session.defaults.track_changes:
        problem = "/undo: changes are not tracked. Start the agent with --track-changes."
        raise failed(Code.INVALID_REQUEST, problem)
    if not (session.has_turns or session.last_turn):
        raise failed(Code.INVALID_REQUEST, "/undo: this session has no turn yet.")
    numbers = [int(word) for word in words if word != "force"]
    turn = numbers[0] if numbers else await _stored_turns(bridge, session)
    said: list[str] = []

    # Also after a cancel, which does not stop an undo that has begun.
    def show(events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Notice):
                said.append(event.message)
            elif isinstance(event, End) and event.result:
                paths = named(event.result_as(UndoResult).restored)
                head = (
                    f"Undid turn {turn}: {paths}."
                    if paths
                    else f"Turn {turn} has no file to put back."
                )
                session.say("agent_message_chunk", "\n\n".join([head, *said]))

    end = await follow(bridge.start(Undo(session.id, turn, "force" in words)), show)
    if end.error and end.error.code is Code.CONFLICT:
        raise failed(
            Code.CONFLICT, end.error.message.replace("Use force", f"Use `/undo {turn} force`")
        )
    completed(end)


async def retry(bridge: Bridge, session: AcpSession) -> Run:
    """Return the run that repeats the session's last prompt.

    The store cannot say which that is: a prompt that failed early is not stored, and a retry would
    then replace the good turn before it.
    """
    if not session.last_prompt:
        problem = "/retry: no prompt was sent since this session was opened. Send it again."
        raise failed(Code.INVALID_REQUEST, problem)
    if (turn := session.last_turn) is None:
        return session.run_for(session.last_prompt)
    if await _stored_turns(bridge, session) != turn:
        problem = "/retry: the conversation has gone on elsewhere. Load the session again."
        raise failed(Code.CONFLICT, problem)
    return evolve(session.run_for(session.last_prompt), after_turn=turn - 1)
