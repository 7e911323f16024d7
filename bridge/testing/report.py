"""What the fake has seen and which rules were broken, within bounds so that a soak stays flat."""

import collections
import hashlib
import math
import typing
from typing import Any

import attrs

from bridge.testing.options import Service
from bridge.testing.rules import Rule, SoftRule

_CODES = {"tool_ceiling": "resource_exhausted", "blob_missing": "internal"}
KEPT_RUNS = 256
KEPT_FINDINGS = 100
KEPT_ITEMS = 1000
KEPT_CHARACTERS = 4096
KEPT_DEPTH = 64
# Of each table that clients can add to: tokens, logins, turns and agents.
KEPT_ENTRIES = 4096
_SECRET_HEADERS = ("authorization", "proxy-authorization", "cookie")


class RefusalError(Exception):
    """Ends a run with a Connect error, from wherever the cause is found."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def digest(data: bytes) -> dict[str, Any]:
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def clip(value: Any, depth: int = 0) -> Any:
    """Return a copy of a JSON value in which a long string is its start, length and hash."""
    if isinstance(value, str) and len(value) > KEPT_CHARACTERS:
        hashed = hashlib.sha256(value.encode(errors="replace")).hexdigest()
        return {"start": value[:200], "length": len(value), "sha256": hashed}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, dict | list) and depth > KEPT_DEPTH:
        return "(nested too deeply)"
    if isinstance(value, dict):
        return {key: clip(item, depth + 1) for key, item in list(value.items())[:KEPT_ITEMS]}
    if isinstance(value, list):
        return [clip(item, depth + 1) for item in value[:KEPT_ITEMS]]
    return value


def keep(items: list[Any], item: Any) -> None:
    """Append the item to a list of the report, unless that list is full."""
    if len(items) < KEPT_ITEMS:
        items.append(item)


def public_headers(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _SECRET_HEADERS}


@attrs.define
class RunRecord:
    """One Run as the client made it. The comments on its fields go into the manual."""

    # Numbers count from 1. The transport is `h2` or `http/1.1`.
    number: int
    connection: int
    transport: str
    request_id: str
    headers: dict[str, str]
    scenario: str | None = None
    attempt: int = 1
    conversation_id: str | None = None
    # `model_fields` says which of model_details and requested_model came.
    model: str | None = None
    params: dict[str, str] = attrs.Factory(dict)
    max_mode: bool = False
    model_fields: list[str] = attrs.Factory(list)
    # The action is `message`, or `resume` for a run that only goes on from its history. An image is
    # `{mime_type, size, sha256}`, and a document also has a `name`. An attachment is an image as it
    # was read back.
    action: str | None = None
    prompt: Any = None
    mode: int = 0
    prepended: list[Any] = attrs.Factory(list)
    images: list[Any] = attrs.Factory(list)
    documents: list[Any] = attrs.Factory(list)
    attachments: list[Any] = attrs.Factory(list)
    # From the run request and from the context: `{name, description, provider, input_schema}`.
    tools: list[Any] | None = None
    context_tools: list[Any] = attrs.Factory(list)
    # From the context: the rules' texts, and `{os_version, workspace_paths, shell,
    # project_folder}`.
    rules: list[Any] = attrs.Factory(list)
    environment: dict[str, Any] = attrs.Factory(dict)
    # Whether the state is an unchanged checkpoint of the fake's. After `handshake`: the roots as
    # JSON, and each turn's user text.
    from_checkpoint: bool = False
    root_count: int = 0
    root_bytes: int = 0
    roots: list[Any] = attrs.Factory(list)
    turns: list[Any] = attrs.Factory(list)
    # In the order sent: `{id, kind, results, throw, closes, heartbeats, aborted}`. A result is
    # JSON, with its bytes in `base64`.
    execs: list[Any] = attrs.Factory(list)
    # Each such step: `{name, arguments}`, and its id under `exec` or `query`.
    builtins: list[Any] = attrs.Factory(list)
    # In the order answered: `{id, name, kind, text, images, is_error}`.
    tool_results: list[Any] = attrs.Factory(list)
    # `{id, kind, answer}`.
    queries: list[Any] = attrs.Factory(list)
    # `{id, op, blob_id, span_context}`. A get adds `found`, `size` and `sha256`, and a set `error`.
    kv: list[Any] = attrs.Factory(list)
    # `{text, message_id, acknowledged, form}`.
    steers: list[Any] = attrs.Factory(list)
    # Counts, and whether the fake sent turn_ended.
    heartbeats: int = 0
    exec_heartbeats: int = 0
    cancel_actions: int = 0
    sent_bytes: int = 0
    turn_ended: bool = False
    # What ended it first: the fake's `end`, `error`, `close`, `http`, `reset`, `goaway` or `drop`,
    # or the client, as `cancelled` or `abandoned`. And the error of the end-stream.
    ended: str | None = None
    error: dict[str, Any] | None = None
    # Null while open, then `reset` (by the client, with that code), `disconnect`, `end` or
    # `server`.
    closed: str | None = None
    reset_code: int | None = None


class Ledger:
    """The counts and records behind the report. Its FakeBackend owns it."""

    def __init__(self) -> None:
        self.open: collections.Counter[str] = collections.Counter()
        self.total: collections.Counter[str] = collections.Counter()
        self.runs: collections.deque[RunRecord] = collections.deque(maxlen=KEPT_RUNS)
        self.requests: collections.deque[Any] = collections.deque(maxlen=KEPT_RUNS)
        self.findings: dict[str, list[Any]] = {"violations": [], "warnings": []}

    def opened(self, what: str) -> int:
        self.open[what] += 1
        self.total[what] += 1
        return self.total[what]

    def closed(self, what: str) -> None:
        self.open[what] -= 1

    def note(self, kind: str, rule: Rule, message: str, run: int | None = None) -> None:
        """Count a finding. Only the first are kept, since later ones tend to follow from them."""
        self.total[kind] += 1
        if len(self.findings[kind]) < KEPT_FINDINGS:
            self.findings[kind].append({"rule": rule, "message": message[:500], "run": run})

    def snapshot(self) -> dict[str, Any]:
        lasting = ("sockets", "streams", "runs")
        counted: tuple[str, ...] = (*lasting, "pings", "appends", "violations", "warnings")
        counted += ("listings", "catalogues", "configs", "quotas")
        return {
            "open": {what: self.open[what] for what in lasting},
            "total": {what: self.total[what] for what in counted},
            **{kind: list(found) for kind, found in self.findings.items()},
            "requests": list(self.requests),
            "runs": [attrs.asdict(run) for run in self.runs],
        }


@attrs.define
class Referee:
    """Decides whether a broken rule is a warning or a violation, for one run or group of routes."""

    ledger: Ledger
    service: Service
    run: int | None = None

    def breach(self, rule: Rule, message: str) -> None:
        """Note a breach, and raise RefusalError unless it only merits a warning."""
        soft = rule in typing.get_args(SoftRule) and rule not in self.service.enforce
        if soft or rule in self.service.tolerate:
            self.ledger.note("warnings", rule, message, self.run)
            return
        raise self.fatal(rule, message)

    def fatal(self, rule: Rule, message: str) -> RefusalError:
        """Note a breach after which no run can go on, and return the error to raise."""
        self.ledger.note("violations", rule, message, self.run)
        code = _CODES.get(rule, "invalid_argument")
        return RefusalError(code, f"{message} (fake backend, rule {rule})")
