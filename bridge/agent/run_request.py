"""The messages that open a turn and add to it."""

import uuid
from collections.abc import Collection

from bridge.agent.effects import Send
from bridge.agent.selection import WIRE_AUTO, Selection
from bridge.agent.tools import ToolSet
from bridge.model.content import Content, TextPart, images_of, is_empty, text_of
from bridge.model.quirks import Quirk
from bridge.model.requests import Environment, Run
from bridge.pb import context_pb2, conversation_pb2, run_pb2

_AGENT_MODE = 1
_USER_RULE = 2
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
    if run.system and Quirk.SYSTEM_AS_PREFIX not in quirks:
        context.rules.add(
            full_path="/caret-bridge/system.mdc",
            content=run.system,
            type={"always": {}},
            source=_USER_RULE,
        )
    if Quirk.TOOLS_IN_REQUEST not in quirks:
        context.tools.extend(tools.definitions)
    return context


def _user_message(content: Content, message_id: str) -> conversation_pb2.UserMessage:
    message = conversation_pb2.UserMessage(
        text=text_of(content), message_id=message_id, mode=_AGENT_MODE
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
) -> Send:
    request = run_pb2.RunRequest(conversation_state=state, conversation_id=conversation_id)
    selection.apply_to(request)
    if Quirk.TOOLS_IN_CONTEXT not in quirks:
        request.mcp_tools.SetInParent()
        request.mcp_tools.mcp_tools.extend(tools.definitions)
    prefix = (TextPart(f"{system}\n"),) if system and Quirk.SYSTEM_AS_PREFIX in quirks else ()
    if is_empty(prompt) and not prefix and _can_resume(selection.model_id):
        request.action.resume_action.SetInParent()
    else:
        content = (*prefix, *(_CONTINUE if is_empty(prompt) else prompt))
        request.action.user_message_action.user_message.CopyFrom(_user_message(content, message_id))
    return Send.of(run_request=request)


def steer_message(text: str, message_id: str) -> Send:
    message = _user_message((TextPart(text),), message_id)
    return Send.of(conversation_action={"user_message_action": {"user_message": message}})
