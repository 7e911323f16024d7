"""The `result` of each request. A field that is None is left out of a line."""

from typing import Any, Literal, NewType

from attrs import field, frozen

from bridge.model.content import JsonObject

LimitSource = Literal["listed", "learned", "override", "default"]
CredentialKind = Literal["access_token", "api_key", "browser"]
# `unknown` is for a turn that came in a `history`, or that was stored before turns had a status.
TurnStatus = Literal[
    "completed", "failed", "cancelled", "interrupted", "running", "detached", "unknown"
]
# A message as it is stored, which is a form that a host may send.
MessageJson = NewType("MessageJson", JsonObject)


@frozen
class Result:
    """What a request's End can carry."""


@frozen(kw_only=True)
class ModelParameter:
    id: str
    values: list[str]


@frozen(kw_only=True)
class ModelRow:
    id: str
    name: str
    context_limit: int
    context_limit_source: LimitSource
    aliases: list[str] | None = None
    reasoning: bool | None = None
    max_mode: bool | None = None
    parameters: list[ModelParameter] | None = None
    images: bool | None = None


@frozen(kw_only=True)
class ModelsResult(Result):
    models: list[ModelRow]
    stale: bool | None = None


@frozen(kw_only=True)
class QuotaResult(Result):
    known: bool
    used_percent: float | None = None
    auto_percent: float | None = None
    api_percent: float | None = None
    resets_at: str | None = None


@frozen(kw_only=True)
class StatsResult(Result):
    runs: int
    streams: int
    connections: int
    tasks: int
    blobs: dict[str, int]


@frozen(kw_only=True)
class PrewarmResult(Result):
    warmed: bool
    reason: str | None = None


@frozen(kw_only=True)
class LoginResult(Result):
    logged_in: bool
    kind: CredentialKind
    saved: bool


@frozen(kw_only=True)
class LogoutResult(Result):
    removed: bool


@frozen(kw_only=True)
class AccountResult(Result):
    logged_in: bool
    source: str | None = None
    kind: CredentialKind | None = None
    account: str | None = None
    expires_at: str | None = None


@frozen(kw_only=True)
class NamedConversation(Result):
    conversation: str


@frozen(kw_only=True)
class ConversationSummary(NamedConversation):
    title: str
    created: str
    updated: str
    message_count: int
    workspace: str | None = None
    model: str | None = None
    context_tokens: int | None = None
    extras: dict[str, Any] | None = None


@frozen(kw_only=True)
class ConversationListResult(Result):
    conversations: list[ConversationSummary]


@frozen(kw_only=True)
class StoredTurn:
    turn: int
    status: TurnStatus
    created: str
    # An index into the conversation's messages.
    first_message: int
    message_count: int
    model: str | None = None
    error_code: str | None = None


@frozen(kw_only=True)
class ConversationGetResult(ConversationSummary):
    messages: list[MessageJson]
    turns: list[StoredTurn]


@frozen(kw_only=True)
class ConversationExportResult(ConversationSummary):
    path: str


@frozen(kw_only=True)
class ConversationImportResult(ConversationSummary):
    saved: bool


@frozen(kw_only=True)
class UndoResult(Result):
    restored: list[str]
    # The folder with the files that the undo removed or overwrote.
    kept: str | None = None


@frozen(kw_only=True)
class NamedAgent(Result):
    agent: str


@frozen(kw_only=True)
class Branch:
    repo: str
    branch: str | None = None
    pr_url: str | None = None


@frozen(kw_only=True)
class CloudRunResult(NamedAgent):
    url: str
    branches: list[Branch]


@frozen(kw_only=True)
class OutputResult(Result):
    """The validated answer of a run that has an `output_schema`."""

    output: Any = field(metadata={"nullable": True})


@frozen(kw_only=True)
class CloudOutputResult(CloudRunResult):
    output: Any = field(metadata={"nullable": True})


@frozen(kw_only=True)
class AgentSummary(NamedAgent):
    status: str
    url: str
    name: str | None = None
    created_at: str | None = None
    updated_at: str | None = None
    environment: dict[str, str] | None = None
    repos: list[dict[str, str]] | None = None


@frozen(kw_only=True)
class CloudListResult(Result):
    agents: list[AgentSummary]
    truncated: bool | None = None


@frozen(kw_only=True)
class LatestRun:
    id: str
    status: str
    text: str | None = None


@frozen(kw_only=True)
class CloudGetResult(AgentSummary):
    run: LatestRun | None = None
    branches: list[Branch] | None = None


@frozen(kw_only=True)
class CloudCancelResult(NamedAgent):
    cancelled: bool


@frozen(kw_only=True)
class Artifact:
    path: str
    size: int | None = None
    updated_at: str | None = None


@frozen(kw_only=True)
class CloudArtifactsResult(Result):
    artifacts: list[Artifact]
    truncated: bool | None = None


@frozen(kw_only=True)
class DownloadedFile:
    path: str
    file: str
    size: int


@frozen(kw_only=True)
class CloudDownloadResult(Result):
    files: list[DownloadedFile]
    truncated: bool | None = None


@frozen(kw_only=True)
class Diagnosed(Result):
    can_run: bool


@frozen(kw_only=True)
class Probed(Result):
    quirks: list[str]
    turns: int


@frozen(kw_only=True)
class ChoicesSaved(Result):
    saved: bool


@frozen(kw_only=True)
class Results:
    """By the `type` of a request that has completed. A plain local or SDK run has none."""

    run: OutputResult | CloudRunResult | CloudOutputResult | None
    attach: CloudRunResult
    models: ModelsResult
    quota: QuotaResult
    stats: StatsResult
    prewarm: PrewarmResult
    login: LoginResult
    logout: LogoutResult
    account: AccountResult
    conversation_list: ConversationListResult
    conversation_get: ConversationGetResult
    conversation_delete: NamedConversation
    conversation_export: ConversationExportResult
    conversation_import: ConversationImportResult
    conversation_rename: ConversationSummary
    conversation_compact: ConversationSummary
    undo: UndoResult
    cloud_list: CloudListResult
    cloud_get: CloudGetResult
    cloud_cancel: CloudCancelResult
    cloud_archive: NamedAgent
    cloud_unarchive: NamedAgent
    cloud_delete: NamedAgent
    cloud_artifacts: CloudArtifactsResult
    cloud_download: CloudDownloadResult
