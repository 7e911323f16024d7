# ruff: noqa: RUF009 - `bounded` and `headers_field` make attrs fields
"""The parts of a scenario that are not steps.

Each docstring also goes into the JSON Schema. The manual's tables are made of the docstrings and
of the comments on fields, where a comment covers the fields up to the next one.
"""

import re
from typing import Any, Literal

import attrs

from bridge.testing import wire
from bridge.testing.converter import bounded, need, refuse_unused
from bridge.testing.rules import Rule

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
    "me",
]


@attrs.frozen
class Connections:
    """What happens to a connection, before any prompt is known."""

    # In place of the server's first bytes, for all connections or that many.
    fault: Literal["close", "reset", "silence", "garbage", "goaway"] | None = None
    times: int | None = None
    # False answers the HTTP/2 preface with an HTTP/1.1 505.
    http2: bool = True
    # Each stream's first window, and the seconds from its start without credit.
    window: int = bounded(65535, 65535, 2**31 - 1)
    withhold_credit: float = 0
    # PINGs get no answer; RunSSE sends no head before its first message.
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

    # Patterns of the ids that exist. `listed` refuses an effort as a parameter, and `base` an id
    # that holds one. All with not_found.
    models: tuple[str, ...] | None = None
    model_form: Literal["any", "listed", "base"] = "any"
    # Where tools count. Under `request`, mcp_state must list them too, and tools that are also in
    # the context stall the turn.
    tools_from: Literal["request", "context", "both", "anywhere"] = "request"
    # `rules` ignores a system root, and `prompt` ignores rules too.
    system_from: Literal["rules", "prompt", "anywhere"] = "rules"
    # `anywhere` takes roots and the last five prepended messages, `roots` only the roots, and
    # `prompt` neither.
    history_from: Literal["anywhere", "roots", "prompt"] = "anywhere"
    # `drops_prompt`: a conversation that began with the client's roots ignores rules, and tools
    # that no message names.
    seeding: Literal["drops_prompt", "harmless"] = "drops_prompt"
    # `placeholders`: a checkpoint has lost what the user said.
    checkpoints: Literal["whole", "placeholders"] = "whole"
    # `honoured`: the header must hold get_mcp_tools beside mcp, and each required tool. `refused`:
    # it draws invalid_argument.
    tool_filter: Literal["honoured", "refused"] = "honoured"
    required_tools: tuple[str, ...] = ()
    # The form of a steer; whether a start event stalls a command; whether a blob answer must echo
    # the tracing data; whether a request may be compressed.
    steering: Literal["either", "injection", "message"] = "either"
    shell_start: Literal["accepted", "stalls"] = "accepted"
    kv_metadata: Literal["optional", "required"] = "optional"
    gzip_requests: Literal["stall", "accepted"] = "stall"
    # `as_files`: an image of up to 8 MiB must be written and read back.
    attachments: Literal["as_files", "inline"] = "as_files"
    # A tool schema with anyOf, oneOf or allOf gets a bare resource_exhausted.
    refuse_combinators: bool = False
    # The ids of the fake's own blobs: 32, 42 or 2,042 bytes.
    blob_ids: Literal["sha256", "opaque", "long"] = "sha256"
    # At each tool boundary.
    acknowledge_steers: bool = True
    # The window in checkpoints, and the limits of a replay and of tools. A checkpoint of the
    # fake's, sent back whole, is exempt.
    context_limit: int = bounded(200_000, 0, 2**32 - 1)
    max_roots: int = 192
    max_root_bytes: int | None = None
    max_tools: int = 330
    max_tool_bytes: int = 120_000
    # Rules to treat as warnings, and as violations.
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
    """How GetUsableModels answers. The `failure` starts after `fail_after` listings."""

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
    """How AvailableModels answers. A run with parameters must name one whole variant."""

    models: tuple[CatalogueRow, ...] = (CatalogueRow("default", "Auto"),)


@attrs.frozen
class Config(Lookup):
    """How GetServerConfig answers, and which of the fake's three hosts takes runs.

    They are its paths /first, /second and /. The others refuse the team's region. `agent_url` is
    named in place of the fake.
    """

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

    # Runs and listings need a fresh token from this fake. Otherwise any will do.
    check_tokens: bool = False
    token_lifetime: float = 3600
    # The keys that the exchange takes, if not all, and whether it takes a refresh token.
    api_keys: tuple[str, ...] | None = None
    refresh_tokens: bool = False
    # A poll gets 404 until the login's page is opened or that many polls have passed, and then
    # tokens. `browser` needs the page, and `deny` ends in 403.
    login: Literal["approve", "browser", "deny"] = "approve"
    pending_polls: int = 1
    # Trouble for the exchange and the poll.
    delay: float = 0
    exchange_failure: ScriptedReply | None = None
    poll_failure: ScriptedReply | None = None

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.login == "browser", "on a browser login", "pending_polls")


@attrs.frozen
class Beat:
    """Something that a cloud run does: `delay` first, then one of the other keys.

    `hold` stops it until `POST /fake/release` or a cancel. Text may hold `{{prompt}}`, `{{n}}` and
    `{{history}}`.
    """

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
    """Trouble for the requests to one route, after `skip` good ones. They count for each run.

    With `performed` the service does the work, and only its answer is late, replaced or lost.
    """

    route: Route
    skip: int = 0
    times: int | None = None
    delay: float = 0
    reply: ScriptedReply | None = None
    drop: bool = False
    performed: bool = False

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.drop, 'beside "drop"', "reply")

    def is_due(self, count: int) -> bool:
        return count > self.skip and (self.times is None or count <= self.skip + self.times)


@attrs.frozen
class StreamCut:
    """Ends one connection to a run's stream early, after that many frames. A delta is two."""

    after: int = 0
    by: Literal["drop", "close", "error", "silence", "half_frame", "garbage"] = "drop"


@attrs.frozen
class Cloud:
    """How the fake of the Cloud Agents API behaves."""

    # What a run does, how it ends, and any JSON as its cause.
    script: tuple[Beat, ...] = (
        Beat(text="This is the fake cloud, not a real agent. "),
        Beat(text="You said: {{prompt}}"),
    )
    status: Literal["FINISHED", "ERROR", "CANCELLED", "EXPIRED"] = "FINISHED"
    error: Any = None
    # No result event, and the run reads RUNNING for ever.
    withhold_result: bool = False
    # One for each of the run's first stream connections.
    cuts: tuple[StreamCut, ...] = ()
    # What Last-Event-ID gets. `overlap` repeats four frames.
    resume: Literal["exact", "overlap", "restart", "refuse"] = "exact"
    # Between heartbeats; from a cancel to the run's end; how many requests for usage get zeros.
    heartbeat: float = 15
    cancel_delay: float = 0
    usage_lag: int = 0
    # Trouble for its routes.
    faults: tuple[RouteFault, ...] = ()
    # A map from path to text; the origin of the download links.
    artifacts: dict[str, str] = attrs.Factory(lambda: {"artifacts/notes.txt": "Fake notes.\n"})
    storage_url: str | None = None
    # Finished agents that exist from the start, numbered from
    # bc-00000000-0000-0000-0000-000000000001; the longest page of their list.
    agents: int = bounded(1, 0, 1000)
    page_size: int = bounded(100, 1, 100)

    def __attrs_post_init__(self) -> None:
        need(self.heartbeat > 0, "heartbeat must be more than 0")
        refuse_unused(self, self.withhold_result, 'beside "withhold_result"', "status", "error")
