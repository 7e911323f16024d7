"""One prompt: its run's events as updates, and the user's answers back."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from bridge.core.bridge import Bridge
from bridge.core.job import follow
from bridge.core.run_job import RunJob
from bridge.fronts.acp.editor import ClientEditor
from bridge.fronts.acp.rpc import RpcError, completed
from bridge.fronts.acp.session import AcpSession, OpenPrompt
from bridge.fronts.acp.tool_calls import ToolCalls
from bridge.model import events
from bridge.model.content import JsonObject
from bridge.model.failure import FailureError
from bridge.model.requests import Answer, Cancel, Run
from bridge.model.workspace import mode_named

_NOT_SAVED = events.Notice("not_saved", "This turn could not be saved.")


def _options(covered: str | None) -> dict[str, str]:
    """Return the label of each choice by its kind, which is also its id."""
    if covered is None:
        return {"allow_once": "Allow", "reject_once": "Reject"}
    return {
        "allow_once": "Allow",
        "allow_always": f"Allow {covered} for this conversation",
        "reject_once": "Reject",
        "reject_always": f"Reject {covered} for this conversation",
    }


async def _ask_permission(
    session: AcpSession, permission: events.Permission, tool_call: JsonObject
) -> Answer | Cancel:
    """Ask the user. Anything but a clear yes is a no."""
    options = _options(permission.covers)
    params = {
        "sessionId": session.id,
        "toolCall": tool_call,
        "options": [{"optionId": kind, "name": n, "kind": kind} for kind, n in options.items()],
    }
    try:
        outcome = (await session.peer.ask("session/request_permission", params))["outcome"]
        # It means that the turn is cancelled, and can overtake the notification that says so.
        if outcome["outcome"].one_of(("selected", "cancelled")) == "cancelled":
            return Cancel()
        chosen = outcome["optionId"].one_of(options)
    except (RpcError, FailureError) as error:
        return Answer(permission.call, False, f"The editor gave no permission: {error}")
    allow = chosen.startswith("allow")
    return Answer(permission.call, allow, remember="conversation" if "always" in chosen else None)


def _form_field(asked: events.Asked) -> JsonObject:
    options = [{"const": option.id, "title": option.label} for option in asked.options]
    if asked.multiple:
        return {"type": "array", "title": asked.prompt, "items": {"anyOf": options}}
    return {"type": "string", "title": asked.prompt, "oneOf": options}


async def _ask_question(session: AcpSession, question: events.Question) -> Answer:
    questions = [asked for asked in question.questions if asked.options]
    if not questions:
        return Answer(question.call, False, "There is nothing to choose from. Ask in words.")
    fields = {asked.id: _form_field(asked) for asked in questions}
    params = {
        "sessionId": session.id,
        "mode": "form",
        "message": questions[0].prompt if len(questions) == 1 else "The agent has questions.",
        "requestedSchema": {"type": "object", "properties": fields},
    }
    answers = {}
    try:
        form = await session.peer.ask("elicitation/create", params)
        if form["action"].value != "accept":
            return Answer(question.call, False, "The user did not answer.")
        for asked in questions:
            if (given := form["content"][asked.id]).given:
                known = [option.id for option in asked.options]
                chosen = given.items() if asked.multiple else [given]
                answers[asked.id] = tuple(each.one_of(known) for each in chosen)
    except (RpcError, FailureError) as error:
        return Answer(question.call, False, f"The editor gave no answer: {error}")
    return Answer(question.call, True, answers=answers)


class PromptTurn:
    """Shows one run to the client, and puts its questions to the user. It lives for one prompt.

    Each question waits in a task of its own, so that the run's other events go on meanwhile.
    """

    _job: RunJob

    def __init__(
        self, session: AcpSession, prompt: OpenPrompt, keep_choices: Callable[[], object]
    ) -> None:
        self._session = session
        self._prompt = prompt
        self._tools = ToolCalls(session)
        self._asking: dict[str, trio.CancelScope] = {}
        self._allowed: set[str] = set()
        self._one_at_a_time = trio.StrictFIFOLock()
        self._keep_choices = keep_choices

    async def play(self, bridge: Bridge, run: Run) -> events.End:
        """Return the End of a run that completes. Raises FailureError or RpcError for any other."""

        def embed_terminal(call: str, terminal: str) -> None:
            # The spec wants it in its call before its release, however far updates lag.
            self._show(askers, self._job.backlog.take())
            self._tools.attach_terminal(call, terminal)

        self._job = bridge.start_run(run, ClientEditor(self._session, embed_terminal).offered())
        try:
            async with trio.open_nursery() as askers:
                show = partial(self._show, askers)
                end = await follow(self._job, show, self._session.peer.keep_pace)
                askers.cancel_scope.cancel()
        finally:
            self._tools.end_the_rest()
            # The job refers back to this turn, through its editor.
            del self._job
        return completed(end)

    def _show(self, askers: trio.Nursery, batch: list[events.Event]) -> None:
        session = self._session
        for event in batch:
            match event:
                case events.Text(text):
                    session.say("agent_message_chunk", text)
                case events.Thinking(text):
                    session.say("agent_thought_chunk", text)
                case events.Activity() if event.name != "update_todos":
                    self._tools.show(event)
                case events.Todos(items):
                    session.show_todos(items)
                case events.Started():
                    # A permission to send an attached file has no activity that would end it.
                    self._tools.end_the_rest(self._allowed)
                case events.Permission():
                    self._permit(askers, event)
                case events.Question(call):
                    self._ask(askers, call, partial(_ask_question, session, event))
                case events.CallCancelled(call):
                    # An "always" may have answered it, so its activity says how it ends.
                    self._asking.pop(call, trio.CancelScope()).cancel()
                case events.Notice():
                    session.show_notice(event)
                    # Clients fold thoughts away, or leave them out.
                    if event.answer:
                        session.say("agent_message_chunk", event.answer)
                case events.End():
                    self._show_end(event)
        self._tools.flush()

    def _show_end(self, end: events.End) -> None:
        if end.turn:
            self._session.last_turn = end.turn
        if end.saved is False and not end.error:
            self._session.show_notice(_NOT_SAVED)
        if end.usage:
            self._session.show_usage(end.usage.context_tokens, end.usage.context_limit)

    def _permit(self, askers: trio.Nursery, permission: events.Permission) -> None:
        session = self._session
        tool_call = self._tools.propose(permission)
        if permission.name == "plan" and (steps := permission.arguments.get("todos")):
            session.show_todos(events.Todo(step, step, "pending") for step in steps)

        async def decide() -> Answer | Cancel:
            answer = await _ask_permission(session, permission, tool_call)
            if isinstance(answer, Answer) and answer.allow:
                self._allowed.add(permission.call)
            if permission.name == "switch_mode" and isinstance(answer, Answer) and answer.allow:
                self._prompt.mode = mode_named(permission.arguments["mode"])
                session.enter_mode(self._prompt.mode)
                self._keep_choices()
            return answer

        self._ask(askers, permission.call, decide)

    def _ask(
        self, askers: trio.Nursery, call: str, ask: Callable[[], Awaitable[Answer | Cancel]]
    ) -> None:
        """Ask in the background, and give the run the answer. Its tool timeout bounds the wait."""
        scope = self._asking[call] = trio.CancelScope()

        async def relay() -> None:
            with scope:
                # One at a time, so that an "always" also answers the calls that came with this one.
                async with self._one_at_a_time:
                    if call in self._job.tools.calls:
                        self._reply(await ask())
                self._asking.pop(call, None)

        askers.start_soon(relay)

    def _reply(self, answer: Answer | Cancel) -> None:
        if isinstance(answer, Cancel):
            self._prompt.scope.cancel()
            return
        # The call may have been withdrawn, or the run ended, in the same moment.
        with suppress(FailureError):
            self._job.follow_up(answer)
