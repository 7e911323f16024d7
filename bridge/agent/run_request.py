"""The messages that open a turn and add to it."""

import uuid
from collections.abc import Collection

from bridge.agent.effects import Send
from bridge.agent.selection import WIRE_AUTO, Selection
from bridge.agent.tools import ToolSet
from bridge.model.content import Content, TextPart, images_of, is_empty, text_of
from bridge.model.json_text import to_json
from bridge.model.quirks import Quirk
from bridge.model.requests import Environment, Run
from bridge.model.workspace import Mode
from bridge.pb import context_pb2, conversation_pb2, run_pb2

_MODES: dict[Mode, int] = {"agent": 1, "ask": 2, "plan": 3}
_MODE_RULES: dict[Mode, str] = {
    "ask": "You are in ask mode. Read and explain, but change nothing and run no command.",
    "plan": "You are in plan mode. Read and propose a plan, but change nothing and run no command.",
}
USER_RULE = 2
_CONTINUE: Content = (TextPart("Continue from the tool results above."),)


def request_context(
    run: Run, tools: ToolSet, own: Environment, quirks: Collection[Quirk]
) -> context_pb2.RequestContext:
    """`own` describes the bridge's machine, and fills in what the run does not say."""
    context = context_pb2.RequestContext(
        env={
            "os_version": run.environment.os or own.os,
            "shell": run.environment.shell or own.shell,
            "workspace_paths": [run.workspace] if run.workspace else [],
        }
    )
    # Reported by three clients: the system root alone is fetched but not obeyed.
    system = "" if Quirk.SYSTEM_AS_PREFIX in quirks else run.system
    for name, text in (("system", system), ("mode", _MODE_RULES.get(run.mode))):
        if text:
            path = f"/caret-bridge/{name}.mdc"
            context.rules.add(full_path=path, content=text, type={"always": {}}, source=USER_RULE)
    for agent in run.subagents:
        context.custom_subagents.add(
            full_path=f"/caret-bridge/agents/{agent.name}.md", **to_json(agent)
        )
    if run.builtin_tools.get("web", "deny") != "deny":
        context.web_search_enabled = True
    if Quirk.TOOLS_IN_REQUEST not in quirks:
        context.tools.extend(tools.definitions)
    return context


def _user_message(content: Content, message_id: str, mode: Mode) -> conversation_pb2.UserMessage:
    message = conversation_pb2.UserMessage(
        text=text_of(content), message_id=message_id, mode=_MODES[mode]
    )
    for index, image in enumerate(images_of(content)):
        message.selected_context.selected_images.add(
            uuid=str(uuid.uuid5(uuid.NAMESPACE_OID, f"{message_id}:{index}")),
            mime_type=image.mime_type,
            data=image.data,
        )
    return message


def _can_resume(model_id: str) -> bool:
    """Reported: other models need a user message to go on from tool results."""
    return model_id == WIRE_AUTO or (
        model_id.startswith("composer-") and model_id != "composer-2.5"
    )


def run_request(
    *,
    prompt: Content,
    system: str,
    state: conversation_pb2.ConversationState,
    conversation_id: str,
    message_id: str,
    selection: Selection,
    tools: ToolSet,
    quirks: Collection[Quirk],
    mode: Mode = "agent",
    with_builtins: bool = False,
) -> Send:
    request = run_pb2.RunRequest(conversation_state=state, conversation_id=conversation_id)
    selection.apply_to(request)
    # Reported: a wrapper that is present but empty turns the built-in tools off.
    if Quirk.TOOLS_IN_CONTEXT not in quirks and (tools.names or not with_builtins):
        request.mcp_tools.SetInParent()
        request.mcp_tools.mcp_tools.extend(tools.definitions)
    prefix = (TextPart(f"{system}\n"),) if system and Quirk.SYSTEM_AS_PREFIX in quirks else ()
    if is_empty(prompt) and not prefix and _can_resume(selection.model_id):
        request.action.resume_action.SetInParent()
    else:
        content = (*prefix, *(_CONTINUE if is_empty(prompt) else prompt))
        message = _user_message(content, message_id, mode)
        request.action.user_message_action.user_message.CopyFrom(message)
    return Send.of(run_request=request)


def steer_message(text: str, message_id: str, mode: Mode = "agent") -> Send:
    message = _user_message((TextPart(text),), message_id, mode)
    return Send.of(conversation_action={"user_message_action": {"user_message": message}})
