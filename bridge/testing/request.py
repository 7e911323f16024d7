"""Reads and judges what a client opens a run with: headers, run request, context and history."""

import json
import re
from collections.abc import Iterable
from typing import Any

import attrs

from bridge.pb.context_pb2 import RequestContext
from bridge.pb.conversation_pb2 import ConversationState, UserMessage
from bridge.pb.run_pb2 import RunRequest
from bridge.pb.tools_pb2 import McpToolDefinition
from bridge.testing import wire
from bridge.testing.report import Referee, RunRecord, clip, digest, keep

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_IMAGE_BLOB_ID, _IMAGE_BLOB_WITH_DATA, _CLOUD_RULE = 1, 9, 16
# For each role, the parts that it may hold, and the type of each field that a part needs.
_PARTS: dict[str, dict[str, dict[str, type]]] = {
    "user": {"text": {"text": str}, "image": {"image": str, "mediaType": str}},
    "assistant": {
        "text": {"text": str},
        "reasoning": {"text": str},
        "tool-call": {"toolCallId": str, "toolName": str, "args": dict},
    },
    "tool": {"tool-result": {"toolCallId": str, "toolName": str, "result": object}},
}
_SAFE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


@attrs.frozen
class Tool:
    name: str
    description: str
    provider: str
    input_schema: Any


@attrs.define
class Request:
    """What one run gives the model, at full size. The run's record holds a clipped copy."""

    state: ConversationState = attrs.Factory(ConversationState)
    message: UserMessage | None = None
    model: str = ""
    run_id: str = ""
    prepended: list[UserMessage] = attrs.Factory(list)
    takes_inline_images: bool = False
    project_folder: str = ""
    rules: list[str] = attrs.Factory(list)
    # As declared in the run request, and in the request context.
    sent_tools: dict[str, Tool] = attrs.Factory(dict)
    context_tools: dict[str, Tool] = attrs.Factory(dict)
    tools_from: str = "anywhere"
    hidden_tools: set[str] = attrs.Factory(set)

    @property
    def tools(self) -> dict[str, Tool]:
        """The tools that reach the model, by the scenario's `tools_from`."""
        sent, context = self.sent_tools, self.context_tools
        both = {name: tool for name, tool in sent.items() if name in context}
        tools = {"request": sent, "context": context, "both": both}.get(self.tools_from)
        tools = sent | context if tools is None else tools
        return {name: tool for name, tool in tools.items() if name not in self.hidden_tools}

    @property
    def prompt(self) -> str:
        return self.message.text if self.message else ""

    @property
    def is_third_party(self) -> bool:
        return self.model != "default" and not self.model.startswith("composer-")


def check_call_headers(headers: dict[str, str], content_type: str, referee: Referee) -> None:
    streaming = content_type == wire.STREAM_TYPE
    if headers.get("content-type") != content_type:
        referee.breach("headers", f"content-type must be {content_type}")
    if "::" in headers.get("authorization", ""):
        referee.breach("headers", "a token stored as USER::TOKEN is sent without its prefix")
    required = ["x-cursor-client-type", "x-cursor-client-version", "x-ghost-mode"]
    for name in [*required, "x-request-id"] if streaming else required:
        if not headers.get(name):
            referee.breach("headers", f"the header {name} is missing")
    if streaming and headers.get("connect-protocol-version") != "1":
        referee.breach("headers", "connect-protocol-version must be 1")
    if streaming and not _UUID.fullmatch(headers.get("x-request-id", "")):
        referee.breach("ids", "x-request-id is not a UUID")
    if headers.get("x-cursor-client-type") != "cli":
        referee.breach("header_values", "x-cursor-client-type is not cli")
    if headers.get("x-ghost-mode") not in ("true", "false"):
        referee.breach("header_values", "x-ghost-mode is neither true nor false")


def is_resume(run: RunRequest) -> bool:
    """Whether the run has no new prompt. After a prepended history, a fixed text means none."""
    asked = run.action.user_message_action
    goes_on = asked.user_message.text.startswith("Continue from the tool results")
    return not asked.HasField("user_message") or (goes_on and bool(asked.prepend_user_messages))


def read_request(run: RunRequest, record: RunRecord, referee: Referee) -> Request:
    request = Request(
        state=run.conversation_state,
        run_id=run.run_id,
        takes_inline_images=run.client_supports_inline_images,
        tools_from=referee.service.tools_from,
    )
    record.conversation_id = clip(run.conversation_id)
    record.root_count = len(run.conversation_state.root_prompt_messages_json)
    _read_action(run, request, record, referee)
    _read_model(run, request, record, referee)
    if not run.HasField("conversation_state"):
        referee.breach("run_request", "conversation_state must be present, even when empty")
    if not run.conversation_id:
        referee.breach("run_request", "conversation_id is missing")
    if not _UUID.fullmatch(run.conversation_id):
        referee.breach("ids", "conversation_id is not a UUID")
    if run.HasField("mcp_tools"):
        record.tools = _read_tools(run.mcp_tools.mcp_tools, request.sent_tools, referee)
    return request


def _read_action(run: RunRequest, request: Request, record: RunRecord, referee: Referee) -> None:
    match run.action.WhichOneof("action"):
        case "user_message_action":
            request.message = message = run.action.user_message_action.user_message
            record.action = "resume" if is_resume(run) else "message"
            record.prompt, record.mode = clip(message.text), message.mode
            request.prepended = list(run.action.user_message_action.prepend_user_messages)
            record.prepended = clip([each.text for each in request.prepended])
            ids = [each.message_id for each in (*request.prepended, message)]
            if len(set(ids)) < len(ids) or not all(ids[:-1]):
                referee.breach("run_request", "each prepended message needs an id of its own")
            for image in message.selected_context.selected_images:
                elsewhere = wire.unknown_fields(image).keys()
                keep(record.images, {"mime_type": image.mime_type, **digest(image.data)})
                if not (image.data or elsewhere & {_IMAGE_BLOB_ID, _IMAGE_BLOB_WITH_DATA}):
                    referee.breach("run_request", "an image has no data")
                if not (image.uuid and image.mime_type):
                    referee.breach("run_request", "an image needs a uuid and a mime_type")
            for pdf in message.selected_context.selected_documents:
                about = {"name": pdf.filename, "mime_type": pdf.mime_type}
                keep(record.documents, about | digest(pdf.data))
                if not (pdf.uuid and pdf.filename and pdf.mime_type and pdf.data):
                    referee.breach("run_request", "a document lacks its uuid, name, type or data")
            if not message.message_id:
                referee.breach("run_request", "the user message has no message_id")
        case "resume_action":
            record.action = "resume"
            if not record.root_count:
                referee.breach("run_request", "resume_action needs a history to go on from")
        case _:
            referee.breach("run_request", "the action must be a user message or a resume")


def _read_model(run: RunRequest, request: Request, record: RunRecord, referee: Referee) -> None:
    old, new = run.model_details, run.requested_model
    record.model_fields = [
        name for name in ("model_details", "requested_model") if run.HasField(name)
    ]
    record.model = request.model = new.model_id or old.model_id
    record.params = clip({parameter.id: parameter.value for parameter in new.parameters})
    record.max_mode = new.max_mode or old.max_mode
    if not request.model:
        referee.breach("model_fields", "neither model_details nor requested_model names a model")
    if request.model == "auto":
        referee.breach("model_fields", 'the automatic model is spelled "default"')
    if len(record.model_fields) == 2:
        # One client pairs the listed id with its base id and a parameter.
        is_base = bool(new.parameters) and old.model_id.startswith(f"{new.model_id}-")
        if old.model_id != new.model_id and not is_base:
            referee.breach("model_fields", "model_details and requested_model name two models")
        if old.max_mode != new.max_mode:
            referee.breach("model_fields", "model_details and requested_model differ on max_mode")


def read_context(
    context: RequestContext, request: Request, record: RunRecord, referee: Referee
) -> None:
    request.rules = [rule.content for rule in context.rules]
    if cloud_rule := wire.unknown_fields(context).get(_CLOUD_RULE):
        request.rules.append(cloud_rule.decode(errors="replace"))
    record.rules = clip(request.rules)
    record.environment = clip(wire.as_json(context.env))
    record.context_tools = _read_tools(context.tools, request.context_tools, referee)
    request.project_folder = context.env.project_folder
    for rule in context.rules:
        if not (rule.full_path and rule.HasField("type")):
            referee.breach("request_context", "a rule needs a full_path and a type")


def _read_tools(
    definitions: Iterable[McpToolDefinition], known: dict[str, Tool], referee: Referee
) -> list[Any]:
    tools: dict[str, Tool] = {}
    size = 0
    for definition in definitions:
        size += definition.ByteSize()
        name = definition.tool_name or definition.name
        if not name or definition.name not in (name, f"{definition.provider_identifier}-{name}"):
            problem = "name must be the tool_name, alone or after the provider and a hyphen"
            referee.breach("tool_definition", f"tool {name!r}: {problem}")
        if not definition.provider_identifier:
            referee.breach("tool_definition", f"tool {name!r} has no provider_identifier")
        if name in tools:
            referee.breach("tool_definition", f"tool {name!r} is declared twice")
        schema = _read_schema(definition, referee)
        tools[name] = Tool(name, definition.description, definition.provider_identifier, schema)
    service = referee.service
    if len(tools) > service.max_tools:
        referee.breach("tool_ceiling", f"Too many tools: {len(tools)}, of {service.max_tools}")
    if size > service.max_tool_bytes:
        limit = service.max_tool_bytes
        referee.breach("tool_ceiling", f"Tool definitions too large: {size} bytes, of {limit}")
    known.update(tools)
    return [clip(attrs.asdict(tool, recurse=False)) for tool in tools.values()]


def _read_schema(definition: McpToolDefinition, referee: Referee) -> Any:
    try:
        if definition.input_schema_json and not definition.input_schema:
            schema = json.loads(definition.input_schema_json)
        else:
            schema = wire.decode_value(definition.input_schema)
    except (wire.WireError, ValueError, RecursionError):
        schema = None
    if not isinstance(schema, dict):
        referee.breach(
            "tool_definition",
            f"tool {definition.name!r}: input_schema must be a serialized "
            "google.protobuf.Value that holds an object, not JSON text or a Struct, "
            "and is at most 32 levels deep; JSON text goes in input_schema_json",
        )
    return schema


def check_roots(roots: list[Any], third_party: bool, referee: Referee) -> list[dict[str, Any]]:
    """Judge a history, and return those of its messages that a model could read."""
    readable: list[dict[str, Any]] = []
    calls: set[str] = set()
    for number, root in enumerate(roots):
        if fault := _fault(root):
            referee.breach("root_shape", f"root {number} {fault}")
            continue
        if root["role"] == "system":
            if readable and readable[-1]["role"] != "system":
                referee.breach("root_style", f"root {number}: system messages come first")
        elif isinstance(root["content"], str):
            # Only third-party models are reported to refuse this.
            refused = third_party and root["role"] == "user"
            message = f"root {number} has a bare string for content, not a list of parts"
            referee.breach("root_shape" if refused else "root_style", message)
        else:
            _check_calls(root["content"], calls, number, referee)
        readable.append(root)
    return readable


def _fault(root: Any) -> str | None:
    if not isinstance(root, dict) or root.get("role") not in ("system", *_PARTS):
        return "is not an object with a known role"
    role, content = root["role"], root.get("content")
    if isinstance(content, str) and role != "tool":
        return None
    if role == "system" or not isinstance(content, list):
        return f"has the wrong type of content for the role {role}"
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(kind, str) or kind not in _PARTS[role]:
            return f"has a part that the role {role} cannot hold"
        for name, wanted in _PARTS[role][kind].items():
            if name not in part or not isinstance(part[name], wanted):
                return f"has a {kind} part without a proper {name}"
        if kind == "image" and not re.match(r"data:[^;,]+;base64,", part["image"]):
            return "has an image that is not a data: URI"
    return None


def _check_calls(parts: list[Any], calls: set[str], number: int, referee: Referee) -> None:
    for part in parts:
        if part["type"] == "tool-call":
            calls.add(part["toolCallId"])
            if not _SAFE_CALL_ID.fullmatch(part["toolCallId"]):
                referee.breach("root_style", f"root {number} has a call id that models may refuse")
        elif part["type"] == "tool-result" and part["toolCallId"] not in calls:
            referee.breach("root_shape", f"root {number} has a tool result with no call before it")


def text_of(message: dict[str, Any]) -> str:
    content = message["content"]
    text = content if isinstance(content, str) else "\n".join(map(_part_text, content))
    # JSON can hold half of a surrogate pair, and protobuf cannot.
    return text.encode(errors="replace").decode()


def _part_text(part: dict[str, Any]) -> str:
    match part["type"]:
        case "image":
            return f"[image {part['mediaType']}]"
        case "tool-call":
            return f"[call {part['toolName']} {json.dumps(part['args'], sort_keys=True)}]"
        case "tool-result":
            return str(part["result"])
        case _:
            return str(part["text"])
