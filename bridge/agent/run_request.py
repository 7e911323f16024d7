"""The messages that open a turn and add to it."""

import uuid

from bridge.agent.effects import Send
from bridge.agent.history import Replay
from bridge.agent.selection import apply_selection
from bridge.agent.tools import ToolSet
from bridge.model.choosing import Selection
from bridge.model.content import (
    Content,
    TextPart,
    attachments_of,
    documents_of,
    images_of,
    is_empty,
    text_of,
)
from bridge.model.quirks import Quirk, Quirks
from bridge.model.requests import WIRE_AUTO
from bridge.model.workspace import Mode
from bridge.pb import conversation_pb2, run_pb2

_MODES: dict[Mode, int] = {"agent": 1, "ask": 2, "plan": 3}
_CONTINUE = TextPart("Continue from the tool results above.")


def _derived_id(message_id: str, part: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{message_id}:{part}"))


def _fill(
    message: conversation_pb2.UserMessage, content: Content, message_id: str, mode: Mode
) -> None:
    """Write a message in its place, since to copy a large one there would hold up other runs."""
    message.text, message.message_id, message.mode = text_of(content), message_id, _MODES[mode]
    for index, image in enumerate(images_of(content)):
        message.selected_context.selected_images.add(
            uuid=_derived_id(message_id, index), mime_type=image.mime_type, data=image.data
        )
    for index, document in enumerate(documents_of(content)):
        message.selected_context.selected_documents.add(
            uuid=_derived_id(message_id, f"document {index}"),
            filename=document.filename,
            mime_type=document.mime_type,
            data=document.data,
        )


def _can_resume(model_id: str) -> bool:
    """Whether the model is reported to go on from tool results without a user's message."""
    return model_id == WIRE_AUTO or (
        model_id.startswith("composer-") and model_id != "composer-2.5"
    )


def run_request(
    *,
    replay: Replay,
    is_continuation: bool,
    prefix: str,
    conversation_id: str,
    run_id: str,
    selection: Selection,
    tools: ToolSet,
    quirks: Quirks,
    mode: Mode,
    with_builtins: bool,
) -> Send:
    """Return a turn's first message. A continuation goes on from tool results, with no prompt."""
    heading = run_pb2.RunRequest(
        conversation_state=replay.state,
        conversation_id=conversation_id,
        conversation_group_id=conversation_id,
        client_supports_inline_images=True,
        run_id=run_id,
    )
    whole = run_pb2.AgentClientMessage(run_request=heading)
    request = whole.run_request
    apply_selection(selection, request)
    # One client reports that a wrapper that is present but empty hides the built-in tools.
    if Quirk.TOOLS_IN_CONTEXT not in quirks and (tools.names or not with_builtins):
        request.mcp_tools.SetInParent()
        request.mcp_tools.mcp_tools.extend(tools.definitions)
    content = replay.prompt
    if is_empty(content) and not (prefix or replay.prepended) and _can_resume(selection.model_id):
        request.action.resume_action.SetInParent()
        return Send(whole.SerializeToString())
    if is_continuation and not text_of(content):
        content = (*attachments_of(content), _CONTINUE)
    if prefix:
        content = (TextPart(f"{prefix}\n"), *content)
    action = request.action.user_message_action
    _fill(action.user_message, content, _derived_id(run_id, "prompt"), mode)
    if replay.prepended:
        earlier = action.prepend_user_messages.add()
        _fill(earlier, (TextPart(replay.prepended),), _derived_id(run_id, "history"), mode)
    return Send(whole.SerializeToString())


def steer_message(text: str, steer_id: str, mode: Mode, run_id: str, quirks: Quirks) -> Send:
    message = conversation_pb2.UserMessage()
    _fill(message, (TextPart(text),), steer_id, mode)
    if Quirk.STEER_AS_MESSAGE in quirks:
        return Send.of(conversation_action={"user_message_action": {"user_message": message}})
    injection = {
        "injection_id": steer_id,
        "expected_run_id": run_id,
        "user_context": {"user_message": message},
    }
    return Send.of(conversation_action={"inject_context_action": injection})
