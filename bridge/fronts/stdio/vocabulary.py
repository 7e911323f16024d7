"""The `type` of each line, and the lines that belong to no request."""

import attrs

from bridge.model import events, requests
from bridge.model.cloud import CLOUD_REQUESTS
from bridge.model.failure import Failure

PROTOCOL_VERSION = 1

RequestId = str | int

REQUESTS: dict[str, type[requests.Request]] = {
    "run": requests.Run,
    "models": requests.ListModels,
    "quota": requests.Quota,
    "stats": requests.Stats,
    "prewarm": requests.Prewarm,
    "login": requests.Login,
    "logout": requests.Logout,
    "account": requests.Account,
    "conversation_list": requests.ConversationList,
    "conversation_get": requests.ConversationGet,
    "conversation_delete": requests.ConversationDelete,
    "conversation_export": requests.ConversationExport,
    "conversation_import": requests.ConversationImport,
    "conversation_rename": requests.ConversationRename,
    "conversation_compact": requests.ConversationCompact,
    "undo": requests.Undo,
    **CLOUD_REQUESTS,
}
FOLLOW_UPS: dict[str, type[requests.FollowUp | requests.Buffer]] = {
    "tool_result": requests.ToolResult,
    "answer": requests.Answer,
    "steer": requests.Steer,
    "buffer": requests.Buffer,
    "cancel": requests.Cancel,
}
SHUTDOWN = "shutdown"

EVENTS: dict[type[events.Event], str] = {
    events.Started: "started",
    events.Text: "text",
    events.Thinking: "thinking",
    events.ToolCall: "tool_call",
    events.Permission: "permission",
    events.Question: "question",
    events.CallCancelled: "call_cancelled",
    events.Activity: "activity",
    events.Todos: "todos",
    events.Steered: "steered",
    events.LoginUrl: "login_url",
    events.Notice: "notice",
    events.End: "end",
}


@attrs.frozen
class Ready:
    protocol: int
    version: str
    capabilities: list[str]


@attrs.frozen
class Refused:
    line: int
    error: Failure
    request: RequestId | None


@attrs.frozen
class Shutdown:
    pass


def capabilities() -> list[str]:
    """List what the ready line offers: each type of a host's line, and each field of a run."""
    run_fields = [f"run.{name}" for name in attrs.fields_dict(requests.Run) if name != "prompt"]
    return [*REQUESTS, *FOLLOW_UPS, SHUTDOWN, *run_fields]
