"""The slash commands. ACP sends one as the text of a prompt."""

import uuid

from attrs import evolve

from bridge.core.bridge import Bridge
from bridge.core.job import follow
from bridge.fronts.acp.rpc import completed
from bridge.fronts.acp.session import AcpSession
from bridge.model.content import Content, FileExcerpt, TextPart, is_empty, own_words, present
from bridge.model.events import End, Event, Notice
from bridge.model.failure import Code, failed
from bridge.model.requests import ConversationCompact, ConversationGet, Run
from bridge.model.results import ConversationGetResult, ConversationSummary

_COMMANDS = {
    "compact": "Shrink the model's context to a summary. The transcript stays",
    "retry": "Send the last prompt again, in place of its answer. Changed files stay changed",
}
AVAILABLE = [{"name": name, "description": text} for name, text in _COMMANDS.items()]


def command_in(prompt: Content) -> str | None:
    """Return the command that a prompt is. Raises FailureError if it could be meant as either."""
    parts = [part for part in prompt if not is_empty((part,))]
    texts = [
        it.text for it in parts if isinstance(it, TextPart) and not isinstance(it, FileExcerpt)
    ]
    for name in _COMMANDS:
        word = f"/{name}"
        is_alone = any(text.strip() == word for text in texts)
        if is_alone and len(parts) == 1:
            return name
        if is_alone or own_words(prompt).split(maxsplit=1)[:1] == [word]:
            problem = f"prompt: {word} is a command, and takes no other text or attachment."
            advice = "Send it alone, or put it in backticks to ask the model about it."
            raise failed(Code.INVALID_REQUEST, f"{problem} {advice}")
    return None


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
    end = completed(await follow(bridge.start(ConversationGet(session.id))))
    if len(end.result_as(ConversationGetResult).turns) != turn:
        problem = "/retry: the conversation has gone on elsewhere. Load the session again."
        raise failed(Code.CONFLICT, problem)
    return evolve(session.run_for(session.last_prompt), after_turn=turn - 1)
