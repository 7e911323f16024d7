"""What a host can ask for. A request opens an id; a follow-up names an open one."""

from collections import Counter
from collections.abc import Callable
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, Literal

from attrs import asdict, field, frozen

from bridge.model.cloud import AgentRequest, Attach, CloudOptions
from bridge.model.content import (
    Content,
    JsonSchema,
    Message,
    Tool,
    ToolMessage,
    check_path,
    is_empty,
)
from bridge.model.editor import Buffers, Editor
from bridge.model.failure import Code, failed
from bridge.model.workspace import GROUPS, Access, McpServer, Mode, SandboxMode, Subagent

AUTO_MODEL = "auto"
WIRE_AUTO = "default"
# Each model's own name for its effort. A host may say `effort` for any of them.
EFFORT_NAMES = ("effort", "reasoning", "reasoning_effort")

ParamValue = str | bool | int | float
# The runtimes that work on this machine. A request that names none takes the setting's.
HomeRuntime = Literal["local", "sdk"]


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise failed(Code.INVALID_REQUEST, problem)


def _require_names(what: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        _require(name, f"{what}s: a {what} has an empty name.")
        _require(count == 1, f"{what}s: the name {name[:80]!r} is used more than once.")


def _require_absolute(workspace: str | None) -> None:
    _require(
        workspace is None
        or PurePosixPath(workspace).is_absolute()
        or PureWindowsPath(workspace).is_absolute(),
        "workspace: must be an absolute path.",
    )


@frozen
class ModelChoice:
    model: str
    model_params: dict[str, ParamValue] = field(factory=dict)


@frozen
class Environment:
    """Where the host's tools run, if that differs from where the bridge does."""

    os: str | None = None
    shell: str | None = None


@frozen
class Buffer:
    """A file's unsaved text. As a follow-up with no `text`, it drops the buffer."""

    path: str
    text: str | None = field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        check_path(self.path)


@frozen(kw_only=True)
class Run:
    """A request for one turn. It checks its own fields, which bridge/protocol.md describes."""

    prompt: Content = ()
    # None stands for the conversation's, and else for auto.
    model: str | None = None
    model_params: dict[str, ParamValue] = field(factory=dict)
    fallback_models: tuple[ModelChoice, ...] = ()
    timeout: float | None = None
    system: str = ""
    tools: tuple[Tool, ...] = ()
    output_schema: JsonSchema | None = None
    history: tuple[Message, ...] | None = None
    conversation: str | None = None
    preempt: bool = False
    after_turn: int | None = None
    workspace: str | None = None
    buffers: tuple[Buffer, ...] = ()
    track_changes: bool = False
    environment: Environment = Environment()
    builtin_tools: dict[str, Access] = field(factory=dict)
    allowed_tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    mode: Mode = "agent"
    sandbox: SandboxMode = "workspace"
    mcp_servers: dict[str, McpServer] = field(factory=dict)
    subagents: tuple[Subagent, ...] = ()
    runtime: Literal["local", "sdk", "cloud"] | None = None
    cloud: CloudOptions | None = None

    def __attrs_post_init__(self) -> None:
        ends_in_results = self.history and isinstance(self.history[-1], ToolMessage)
        _require(self.conversation != "", "conversation: empty. Give a name, or leave it out.")
        _require(self.conversation or not self.preempt, "preempt: needs a conversation.")
        _require(
            ends_in_results or not is_empty(self.prompt),
            "prompt: missing or empty. It may be left out only when history ends in tool results.",
        )
        _require(self.model != "", "model: empty. Name a model, or leave it out.")
        _require(all(choice.model for choice in self.fallback_models), "fallback_models: empty id.")
        _require(self.timeout is None or self.timeout > 0, "timeout: must be more than 0 seconds.")
        _require(self.cloud is None or self.runtime == "cloud", 'cloud: needs "runtime":"cloud".')
        _require_names("tool", [tool.name for tool in self.tools])
        _require_names("subagent", [subagent.name for subagent in self.subagents])
        _require_absolute(self.workspace)
        if self.after_turn is not None:
            _require(self.after_turn >= 0, "after_turn: must be a turn's number, or 0.")
            _require(self.conversation, "after_turn: needs a conversation.")
            _require(self.history is None, "after_turn: cannot go with a history. Send one.")
        # A cloud run refuses these by name.
        if self.runtime != "cloud":
            _require(self.workspace or not self.buffers, "buffers: needs a workspace.")
            _require(
                (self.conversation and self.workspace) or not self.track_changes,
                "track_changes: needs a conversation and a workspace.",
            )
        _require(all(each.text is not None for each in self.buffers), "buffers: one has no text.")
        for group, access in self.builtin_tools.items():
            known = ", ".join(GROUPS)
            _require(group in GROUPS, f"builtin_tools: {group[:80]!r} is not one of {known}.")
            runs_here = group in ("read", "write", "shell") and access in ("ask", "allow")
            _require(
                self.workspace or not runs_here,
                f"workspace: missing. builtin_tools.{group} needs a folder to work in.",
            )

    @property
    def choices(self) -> tuple[ModelChoice, ...]:
        """The models to try, in order."""
        return (ModelChoice(self.model or AUTO_MODEL, self.model_params), *self.fallback_models)


@frozen(kw_only=True)
class PlacedRun(Run):
    """A run, with the fields that only the bridge's own code may set. No line can set them."""

    editor: Editor | None = None
    # For a subagent.
    parents_buffers: Buffers | None = None
    # It comes from an HTTP front, so nothing may be read, written or started for it.
    hands_off: bool = False
    # Its effort is a client's default. It yields to the id's own, and to a model that has none.
    effort_is_hint: bool = False
    # Under `mcp: ask`, a call that only reads is not asked about.
    mcp_reads_unasked: bool = False
    # If its stored conversation overflows before any output, that is compacted for one more try.
    compacts: bool = False
    # Where a run with no workspace began. A conversation that has none is listed under it.
    folder: str | None = None

    @classmethod
    def of(cls, run: Run, **changes: Any) -> "PlacedRun":
        return cls(**asdict(run, recurse=False) | changes)


@frozen
class _Bare:
    """A message that has no fields."""


@frozen
class ListModels:
    refresh: bool = False
    runtime: HomeRuntime | None = None


class Quota(_Bare):
    pass


class Stats(_Bare):
    pass


@frozen
class Prewarm:
    workspace: str | None = None
    mcp_servers: dict[str, McpServer] = field(factory=dict)
    runtime: HomeRuntime | None = None

    def __attrs_post_init__(self) -> None:
        _require_absolute(self.workspace)


@frozen
class Finding:
    """One line of the doctor's report. It holds no secret and no model's words."""

    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str


Report = Callable[[Finding], None]


@frozen
class Diagnose:
    """A runtime's checks that spend no turn. No line can ask for them."""

    report: Report


@frozen
class Probe:
    """Finds, with tiny turns, the form of run that the account needs. No line can ask for it."""

    report: Report
    on_progress: Callable[[str], None]
    model: str
    save: bool


@frozen
class CheckKey:
    """Tries an API key before it is stored. No line can ask for it."""

    key: str = field(repr=False)
    runtime: Literal["cloud"] | None = None


class Login(_Bare):
    pass


class Logout(_Bare):
    pass


@frozen
class Account:
    runtime: HomeRuntime | None = None


@frozen
class ConversationList:
    query: str | None = None
    workspace: str | None = None
    limit: int | None = None

    def __attrs_post_init__(self) -> None:
        _require_absolute(self.workspace)
        _require(self.limit is None or self.limit > 0, "limit: must be 1 or more.")


@frozen
class ConversationRename:
    conversation: str
    title: str

    def __attrs_post_init__(self) -> None:
        _require(self.title.strip(), "title: empty.")


@frozen
class ConversationCompact:
    conversation: str


@frozen
class Undo:
    conversation: str
    turn: int
    force: bool = False

    def __attrs_post_init__(self) -> None:
        _require(self.turn > 0, "turn: turns count from 1.")


@frozen
class ConversationGet:
    conversation: str


@frozen
class ConversationDelete:
    conversation: str


@frozen
class ConversationExport:
    conversation: str
    path: str


@frozen
class ConversationImport:
    path: str
    # The default is the name in the file.
    conversation: str | None = None


@frozen(kw_only=True)
class Choices:
    """What a conversation keeps of how it is run."""

    model: str | None = None
    model_params: dict[str, ParamValue] = field(factory=dict)
    # None if it has never been in another mode than `agent`.
    mode: Mode | None = None
    system: str = ""


@frozen
class ConversationChoose:
    """Stores a session's choices without a turn. No line can ask for it."""

    conversation: str
    workspace: str
    choices: Choices
    # The mode of a session that keeps none.
    usual_mode: Mode


@frozen
class ToolResult:
    call: str
    content: Content
    is_error: bool = False
    # The file that the content is from, so that it is judged like a read of that file.
    path: str | None = None


@frozen
class Answer:
    """The host's answer to a permission request or a question."""

    call: str
    allow: bool
    reason: str = ""
    # From a question's id to the ids of the chosen options.
    answers: dict[str, tuple[str, ...]] = field(factory=dict)
    remember: Literal["run", "conversation"] | None = None


@frozen
class Steer:
    text: str

    def __attrs_post_init__(self) -> None:
        _require(self.text, "text: empty. A steer needs something to say.")


class Cancel(_Bare):
    pass


LoginRequest = Login | Logout
ConversationRequest = (
    ConversationList
    | ConversationGet
    | ConversationDelete
    | ConversationExport
    | ConversationImport
)
ConversationEdit = ConversationRename | ConversationCompact
RunRequest = Run | Attach
RuntimeQuery = Account | ListModels | Quota | Prewarm | Diagnose | Probe | CheckKey | AgentRequest
Request = (
    RunRequest
    | RuntimeQuery
    | Stats
    | LoginRequest
    | ConversationRequest
    | ConversationEdit
    | ConversationChoose
    | Undo
)
Reply = ToolResult | Answer | Steer
FollowUp = Reply | Cancel


def runtime_of(request: RunRequest | RuntimeQuery, usual: HomeRuntime) -> str:
    """Return the name of the runtime that carries out the request."""
    if isinstance(request, Attach | AgentRequest):
        return "cloud"
    if isinstance(request, Run | ListModels | Prewarm | Account | CheckKey):
        return request.runtime or usual
    return usual
