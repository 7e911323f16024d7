"""What a request's headers say about who sends it, and why."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto

from attrs import frozen

from bridge.fronts.shared.fields import Field
from bridge.model.failure import FailureError
from bridge.model.json_text import decode_json

_SESSION_HEADERS = ("x-session-id", "session-id", "x-session-affinity")
SIDE_KINDS = ("title", "summary", "compaction")


class Client(Enum):
    """The program that asks. The named ones have their own tools, or rules for retries."""

    OPENCODE = auto()
    CODEX = auto()
    CLAUDE_CODE = auto()
    OTHER = auto()


@frozen
class Caller:
    """The sender of one request, and the kind of request that it says this is."""

    client: Client = Client.OTHER
    # Shared by a conversation and its side requests, so it never identifies a run.
    session: str = ""
    kind: str = ""

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Caller":
        agent, client = headers.get("user-agent", "").lower(), Client.OTHER
        if agent.startswith("opencode") or "x-opencode-session-id" in headers:
            client = Client.OPENCODE
        elif agent.startswith("codex") or "x-codex-turn-metadata" in headers:
            client = Client.CODEX
        elif agent.startswith("claude-cli/"):
            client = Client.CLAUDE_CODE
        kind = headers.get("x-caret-bridge-kind", "")
        if metadata := headers.get("x-codex-turn-metadata"):
            with suppress(FailureError):
                kind = Field(decode_json(metadata))["request_kind"].read(str, kind)
        return cls(client, next(filter(None, map(headers.get, _SESSION_HEADERS)), ""), kind)

    @property
    def is_side_request(self) -> bool:
        return self.kind in SIDE_KINDS
