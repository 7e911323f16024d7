"""What the agent can ask for besides a host's tool, whichever form the service asked in.

An operation's fields are the `arguments` that a host sees. Once it has been checked it becomes a
Proposal, which can be shown to the user before it is carried out.
"""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Literal

from attrs import NOTHING, Attribute, asdict, field, frozen

from bridge.model.commands import Needs
from bridge.model.content import JsonObject
from bridge.model.events import Asked, FileChange
from bridge.model.outcomes import ToolOutcome

# Takes a piece of a command's output, and whether it is from stderr.
OnOutput = Callable[[str, bool], None]

_INTERNAL = {"internal": True}


def _is_shown(attribute: "Attribute[Any]", value: object) -> bool:
    is_given = attribute.default is NOTHING or value != attribute.default
    return is_given and "internal" not in attribute.metadata


def _listed(_owner: object, _attribute: object, value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


@frozen
class Operation:
    """One call of a built-in or MCP tool, with its arguments. It lasts for that call."""

    tool: ClassVar[str]
    # The key of `builtin_tools` that governs it.
    group: ClassVar[str]
    # The tool whose work this also does. Either name matches it in `allowed_tools`.
    part_of: ClassVar[str | None] = None

    @property
    def name(self) -> str:
        return self.tool

    @property
    def arguments(self) -> JsonObject:
        return asdict(self, filter=_is_shown, value_serializer=_listed)

    @property
    def mutates(self) -> bool:
        return self.group in ("write", "shell", "computer")

    @property
    def unsupported(self) -> str | None:
        """Why neither the bridge nor a host can do it as asked."""
        return None


@frozen
class Read(Operation):
    tool, group = "read", "read"
    path: str
    offset: int | None = None
    limit: int | None = None
    # The service may edit what it reads and write it back, so a whole read is the bare text.
    raw: bool = field(default=False, metadata=_INTERNAL)
    edit_id: str = field(default="", metadata=_INTERNAL)


@frozen
class Write(Operation):
    tool, group = "write", "write"
    path: str
    content: str
    encoding: Literal["base64"] | None = None
    edit_id: str = field(default="", metadata=_INTERNAL)


@frozen
class Replacement:
    old_text: str
    new_text: str


@frozen
class Edit(Operation):
    tool, group, part_of = "edit", "write", "write"
    path: str
    edits: tuple[Replacement, ...]


@frozen
class Delete(Operation):
    tool, group = "delete", "write"
    path: str


@frozen
class Ls(Operation):
    tool, group = "ls", "read"
    path: str
    ignore: tuple[str, ...] = ()
    limit: int | None = None
    as_tree: bool = field(default=False, metadata=_INTERNAL)


@frozen
class Search(Operation):
    group = "read"
    pattern: str
    path: str | None = None
    limit: int | None = None
    offset: int = 0
    sort: str | None = None
    sort_ascending: bool | None = None


@frozen
class Glob(Search):
    tool, part_of = "glob", "grep"


@frozen
class Grep(Search):
    tool = "grep"
    glob: str | None = None
    type: str | None = None
    output_mode: str = "content"
    ignore_case: bool = False
    literal: bool = False
    multiline: bool = False
    context_before: int = 0
    context_after: int = 0


@frozen
class Shell(Operation):
    tool, group = "shell", "shell"
    command: str
    cwd: str | None = None
    # Seconds.
    timeout: float | None = None
    background: bool = False
    # Seconds after which it is ended, in the background too.
    hard_timeout: float | None = None
    outlives_timeout: bool = field(default=False, metadata=_INTERNAL)
    needs: Needs = field(default=Needs(), metadata=_INTERNAL)


@frozen
class ShellInput(Operation):
    tool, group, part_of = "shell_input", "shell", "shell"
    shell_id: int
    text: str


@frozen
class Fetch(Operation):
    tool, group = "fetch", "fetch"
    url: str


@frozen
class Diagnostics(Operation):
    tool, group = "diagnostics", "diagnostics"
    path: str


@frozen
class Computer(Operation):
    tool, group = "computer", "computer"
    actions: tuple[JsonObject, ...]


@frozen
class RecordScreen(Operation):
    tool, group, part_of = "record_screen", "computer", "computer"
    action: str
    file_name: str | None = None


@frozen
class McpCall(Operation):
    group = "mcp"
    server: str
    server_tool: str
    given: JsonObject
    read_only: bool

    @property
    def name(self) -> str:
        return f"{self.server}/{self.server_tool}"

    @property
    def arguments(self) -> JsonObject:
        return self.given

    @property
    def mutates(self) -> bool:
        return not self.read_only


@frozen
class ListResources(Operation):
    tool, group = "list_resources", "mcp"
    server: str | None = None


@frozen
class ReadResource(Operation):
    group = "mcp"
    server: str
    uri: str
    download_path: str = ""

    @property
    def name(self) -> str:
        return f"{self.server}/read_resource"

    @property
    def unsupported(self) -> str | None:
        if self.download_path:
            return "A resource cannot be saved to a file here. Read it without a download path."
        return None


@frozen
class Delegate(Operation):
    """No group governs it: each subagent is declared, and the policy governs its calls."""

    tool, group = "subagent", "subagent"
    subagent: str
    prompt: str
    model: str = ""
    readonly: bool = False
    resume_agent_id: str = ""
    run_in_background: bool = False

    @property
    def unsupported(self) -> str | None:
        if self.resume_agent_id:
            return "A subagent cannot be resumed here. Start a new one, without resume_agent_id."
        if self.run_in_background:
            return "A subagent cannot run in the background here. Leave out run_in_background."
        return None


@frozen
class WebSearch(Operation):
    tool, group = "web_search", "web"
    query: str


@frozen
class WebFetch(Operation):
    tool, group = "web_fetch", "web"
    urls: tuple[str, ...]


@frozen
class Ask(Operation):
    tool, group = "question", "question"
    questions: tuple[Asked, ...]


@frozen
class Plan(Operation):
    tool, group = "plan", "plan"
    plan: str
    title: str = ""
    overview: str = ""
    todos: tuple[str, ...] = ()
    # By which the service later updates them.
    todo_ids: tuple[str, ...] = field(default=(), metadata=_INTERNAL)


@frozen
class SwitchMode(Operation):
    tool, group, part_of = "switch_mode", "plan", "plan"
    mode: str
    explanation: str = ""


@frozen
class UpdateTodos(Operation):
    """No group governs it: it changes only the list that the user is shown."""

    tool, group = "update_todos", "todos"
    todos: tuple[JsonObject, ...]
    merge: bool = False


@frozen
class Acting:
    """What a Proposal is given when it is carried out."""

    call: str
    on_output: OnOutput
    # Whether the user saw the proposal, and so agreed to nothing else.
    was_shown: bool


@frozen
class Proposal:
    """An operation that has been checked, as the user sees it, with the means to carry it out."""

    title: str
    detail: str
    # Raises ToolError.
    act: Callable[[Acting], Awaitable[ToolOutcome]]
    path: str | None = None
    change: FileChange | None = None
    # Ask even if the policy says `allow`.
    must_ask: bool = False
    # A command that gets more than the run's sandbox gives. It is always asked about.
    unconfined: bool = False
