"""Puts the run's permissions and questions to the user."""

from bridge.fronts.acp.errors import RpcError
from bridge.fronts.acp.session import Session
from bridge.model.content import JsonObject
from bridge.model.events import Asked, Permission, Question
from bridge.model.failure import FailureError
from bridge.model.requests import Answer, Cancel

# What "always" covers. For an MCP server it is the one tool.
_GROUPS = {
    "read": "reading",
    "write": "file changes",
    "shell": "commands",
    "fetch": "fetching",
    "web": "web access",
}


def _covered(permission: Permission) -> str | None:
    if permission.must_ask:
        return None
    return permission.name if permission.kind == "mcp" else _GROUPS.get(permission.kind)


def _options(covered: str | None) -> dict[str, str]:
    """By kind, which is also the id."""
    if covered is None:
        return {"allow_once": "Allow", "reject_once": "Reject"}
    return {
        "allow_once": "Allow",
        "allow_always": f"Allow {covered} for this session",
        "reject_once": "Reject",
        "reject_always": f"Reject {covered} for this session",
    }


def standing_answer(session: Session, permission: Permission) -> Answer | None:
    allow = session.always.get(_covered(permission) or "")
    return None if allow is None else Answer(permission.call, allow)


async def ask_permission(
    session: Session, permission: Permission, tool_call: JsonObject
) -> Answer | Cancel:
    """Anything but a clear yes is a no."""
    covered = _covered(permission)
    options = _options(covered)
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
    if covered and chosen.endswith("always"):
        session.always[covered] = allow
    return Answer(permission.call, allow)


def _form_field(asked: Asked) -> JsonObject:
    options = [{"const": option.id, "title": option.label} for option in asked.options]
    if asked.multiple:
        return {"type": "array", "title": asked.prompt, "items": {"anyOf": options}}
    return {"type": "string", "title": asked.prompt, "oneOf": options}


async def ask_question(session: Session, question: Question) -> Answer:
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
