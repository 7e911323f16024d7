# ruff: noqa: RUF009 - `bounded` and `headers_field` make attrs fields
"""The parts of a scenario that are not steps. Each docstring also goes into the JSON Schema."""

import re
from pathlib import PureWindowsPath
from typing import Any, Literal

import attrs

from bridge.testing import wire
from bridge.testing.converter import bounded, need, refuse_unused

# Breaking one fails the run. Every working client keeps them, or the service is reported to insist.
HardRule = Literal[
    "http",
    "headers",
    "envelope",
    "first_message",
    "run_request",
    "half_close",
    "model_fields",
    "tool_definition",
    "tool_ceiling",
    "blob_missing",
    "blob_hash",
    "root_shape",
    "replay_limit",
    "pending_calls",
    "exec_answer",
    "exec_close",
    "kv_answer",
    "query_answer",
    "request_context",
    "append",
    "unary_body",
    "expectation",
    "cloud_request",
]
# Breaking one is only a warning, since working clients differ on them.
SoftRule = Literal[
    "header_values",
    "ids",
    "root_style",
    "exec_unclosed",
    "exec_id_echo",
    "repeat_answered",
    "empty_blob",
    "unknown_message",
    "disputed_form",
]
Rule = Literal[HardRule, SoftRule]
# The length, and those that HTTP/2 forbids (RFC 9113, section 8.2.2).
_TRANSPORT_HEADERS = (
    "content-length",
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
)
Route = Literal[
    "create",
    "follow_up",
    "list",
    "agent",
    "run",
    "stream",
    "cancel",
    "usage",
    "artifacts",
    "link",
    "storage",
    "archive",
    "unarchive",
    "delete",
    "models",
]


@attrs.frozen
class Outcome:
    """How a right client ends a run of this scenario. `conform` judges by it."""

    status: Literal["completed", "failed", "cancelled"]
    error_code: str | None = None
    text: str | None = None
    notice: str | None = None
    # What the user should see as the answer, if that is not `text`.
    shown: str | None = None
    # To complete takes an ability that a client need not have, so a failure is right too.
    may_fail: bool | None = None
    # By path, the workspace's files afterwards. False stands for one that must not exist.
    files: dict[str, str | bool] | None = None

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.status != "completed", "on a run that fails", "may_fail")
        for name, content in (self.files or {}).items():
            need(content is not True, f'"files": give the text of {name}, or false')
            path = PureWindowsPath(name)
            is_inside = path.parts and not path.anchor and ".." not in path.parts
            need(is_inside and "\0" not in name, f'"files": {name!r} is not in the workspace')


@attrs.frozen
class User:
    """What the user types under `conform`: the prompt, and a message during the turn."""

    prompt: str | None = None
    steer: str | None = None

    def __attrs_post_init__(self) -> None:
        for text in (self.prompt, self.steer):
            need(text is None or (text.strip() and "\0" not in text), "a user types some text")


@attrs.frozen
class Connections:
    """What happens to a connection, before any prompt is known."""

    fault: Literal["close", "reset", "silence", "garbage", "goaway"] | None = None
    times: int | None = None
    http2: bool = True
    window: int = bounded(65535, 65535, 2**31 - 1)
    withhold_credit: float = 0
    ignore_pings: bool = False
    hold_sse_head: bool = False

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, not self.fault, 'without "fault"', "times")
        refuse_unused(self, not self.http2, "without HTTP/2", "window", "ignore_pings")


@attrs.frozen
class Service:
    """What the service accepts, and how it keeps a conversation.

    Where clients disagree, a default is the harshest reading that one client can meet together
    with all the other defaults.
    """

    models: tuple[str, ...] | None = None
    model_form: Literal["any", "listed", "base"] = "any"
    tools_from: Literal["request", "context", "both", "anywhere"] = "request"
    system_from: Literal["rules", "prompt", "anywhere"] = "rules"
    history_from: Literal["anywhere", "roots", "prompt"] = "anywhere"
    seeding: Literal["drops_prompt", "harmless"] = "drops_prompt"
    checkpoints: Literal["whole", "placeholders"] = "whole"
    tool_filter: Literal["honoured", "refused"] = "honoured"
    required_tools: tuple[str, ...] = ()
    steering: Literal["either", "injection", "message"] = "either"
    shell_start: Literal["accepted", "stalls"] = "accepted"
    kv_metadata: Literal["optional", "required"] = "optional"
    gzip_requests: Literal["stall", "accepted"] = "stall"
    attachments: Literal["as_files", "inline"] = "as_files"
    refuse_combinators: bool = False
    blob_ids: Literal["sha256", "opaque", "long"] = "sha256"
    acknowledge_steers: bool = True
    context_limit: int = bounded(200_000, 0, 2**32 - 1)
    max_roots: int = 192
    max_root_bytes: int | None = None
    max_tools: int = 330
    max_tool_bytes: int = 120_000
    tolerate: tuple[Rule, ...] = ()
    enforce: tuple[Rule, ...] = ()

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.tool_filter == "refused", "on a refused filter", "required_tools")
        for rule in set(self.enforce) & set(self.tolerate):
            raise ValueError(f'"enforce" has no effect on {rule}, which is in "tolerate"')


def _check_headers(_owner: object, _field: object, headers: dict[str, str]) -> None:
    for name, value in headers.items():
        is_token = re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)
        need(is_token, f"{name!r} cannot be the name of a header")
        need(name.lower() not in _TRANSPORT_HEADERS, f"the header {name} is the transport's to set")
        is_plain = re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", value)
        need(is_plain, f"the header {name} must be printable ASCII, with no outer space")


def headers_field() -> dict[str, str]:
    """Declare a field of HTTP headers, which refuses those that could not be sent."""
    return attrs.field(factory=dict, validator=_check_headers)


def scripted_reply(headers: dict[str, str], body: Any) -> tuple[dict[str, str], bytes]:
    """Return a reply's headers and bytes. A string goes as text, and anything else as JSON."""
    own = {name.lower(): value for name, value in headers.items()}
    if isinstance(body, str):
        return {"content-type": "text/plain"} | own, body.encode(errors="replace")
    return {"content-type": "application/json"} | own, wire.json_bytes(body)


@attrs.frozen
class ScriptedReply:
    """An HTTP answer given in place of the real one: always, or the first `times` times."""

    status: int = bounded(503, 200, 599)
    headers: dict[str, str] = headers_field()
    body: Any = ""
    times: int | None = None


@attrs.frozen
class Lookup:
    """How a small call about the account can go wrong."""

    delay: float = 0
    failure: ScriptedReply | None = None


@attrs.frozen
class ModelRow:
    """One model of the listing."""

    id: str
    name: str = ""
    aliases: tuple[str, ...] = ()
    thinking: bool = False
    max_mode: bool | None = None


@attrs.frozen
class Listing(Lookup):
    """How GetUsableModels answers."""

    rows: tuple[ModelRow, ...] = (
        ModelRow("default", "Auto", aliases=("auto",)),
        ModelRow("fake-fast", "Fake Fast"),
        ModelRow("fake-thinker-low", "Fake Thinker (low effort)", thinking=True),
        ModelRow("fake-thinker-high", "Fake Thinker (high effort)", thinking=True),
        ModelRow("fake-large", "Fake Large", max_mode=True),
    )
    enveloped: bool = False
    fail_after: int = 0

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, not self.failure, 'without "failure"', "fail_after")


@attrs.frozen
class Variant:
    """One valid set of a model's parameters. `id` is the listed id that stands for it."""

    parameters: dict[str, str] = attrs.Factory(dict)
    id: str | None = None
    max_mode: bool = False
    default: bool = False


@attrs.frozen
class CatalogueRow:
    """One model of the catalogue."""

    name: str
    title: str | None = None
    variants: tuple[Variant, ...] = ()
    thinking: bool | None = None
    images: bool | None = None
    context_limit: int | None = bounded(None, 0, 2**31 - 1)
    hidden: bool | None = None


@attrs.frozen
class Catalogue(Lookup):
    """How AvailableModels answers."""

    models: tuple[CatalogueRow, ...] = (CatalogueRow("default", "Auto"),)


@attrs.frozen
class Config(Lookup):
    """How GetServerConfig answers, and which of the fake's three hosts takes runs."""

    host: Literal["any", "first", "second", "fixed"] = "any"
    agent_url: str | None = None


@attrs.frozen
class Quota(Lookup):
    """How GetCurrentPeriodUsage answers."""

    body: dict[str, Any] = attrs.Factory(
        lambda: {
            "billingCycleEnd": "1893456000000",
            "planUsage": {"totalPercentUsed": 12.5, "autoPercentUsed": 5, "apiPercentUsed": 20},
        }
    )


@attrs.frozen
class Auth:
    """How logins and the key exchange answer, and whether tokens are checked."""

    check_tokens: bool = False
    token_lifetime: float = 3600
    api_keys: tuple[str, ...] | None = None
    refresh_tokens: bool = False
    login: Literal["approve", "browser", "deny"] = "approve"
    pending_polls: int = 1
    delay: float = 0
    exchange_failure: ScriptedReply | None = None
    poll_failure: ScriptedReply | None = None

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.login == "browser", "on a browser login", "pending_polls")


@attrs.frozen
class Beat:
    """Something that a cloud run does: `delay` first, then one of the other keys."""

    delay: float = 0
    text: str | None = None
    thinking: str | None = None
    repeat: int = bounded(1, 1, 1_000_000)
    event: str | None = None
    data: Any = None
    hold: bool = False

    def __attrs_post_init__(self) -> None:
        if [self.text, self.thinking, self.event, self.hold or None].count(None) < 3:
            raise ValueError("give only one of text, thinking, event and hold")
        refuse_unused(self, self.text or self.thinking, "beside text", "data")
        refuse_unused(self, self.hold, 'beside "hold"', "data", "repeat")


@attrs.frozen
class RouteFault:
    """Trouble for the requests to one route, after `skip` good ones."""

    route: Route
    skip: int = 0
    times: int | None = None
    delay: float = 0
    reply: ScriptedReply | None = None
    drop: bool = False
    # The service does the work, and only its answer is late, replaced or lost.
    performed: bool = False

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.drop, 'beside "drop"', "reply")

    def is_due(self, count: int) -> bool:
        return count > self.skip and (self.times is None or count <= self.skip + self.times)


@attrs.frozen
class StreamCut:
    """Ends one connection to a run's stream early, after that many frames."""

    after: int = 0
    by: Literal["drop", "close", "error", "silence", "half_frame", "garbage"] = "drop"


@attrs.frozen
class Cloud:
    """How the fake of the Cloud Agents API behaves."""

    script: tuple[Beat, ...] = (
        Beat(text="This is the fake cloud, not a real agent. "),
        Beat(text="You said: {{prompt}}"),
    )
    status: Literal["FINISHED", "ERROR", "CANCELLED", "EXPIRED"] = "FINISHED"
    error: Any = None
    withhold_result: bool = False
    cuts: tuple[StreamCut, ...] = ()
    resume: Literal["exact", "overlap", "restart", "refuse"] = "exact"
    heartbeat: float = 15
    cancel_delay: float = 0
    usage_lag: int = 0
    faults: tuple[RouteFault, ...] = ()
    artifacts: dict[str, str] = attrs.Factory(lambda: {"artifacts/notes.txt": "Fake notes.\n"})
    storage_url: str | None = None
    agents: int = bounded(1, 0, 1000)
    page_size: int = bounded(100, 1, 100)

    def __attrs_post_init__(self) -> None:
        need(self.heartbeat > 0, "heartbeat must be more than 0")
        refuse_unused(self, self.withhold_result, 'beside "withhold_result"', "status", "error")
