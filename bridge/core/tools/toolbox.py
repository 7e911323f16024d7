"""The tools that the bridge itself runs for one run. Each kind is loaded only if it is used.

A call goes to the gate (`screening`), becomes a Proposal of its tool, gets the host's leave where
that is needed (`consent`), and is then carried out.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from bridge.core.backlog import Backlog
from bridge.core.job import Job
from bridge.core.services import Services
from bridge.core.tools.calls import OpenCalls
from bridge.core.tools.consent import Consent, propose_query
from bridge.core.tools.subagents import Subagents
from bridge.model import operations
from bridge.model import operations as ops
from bridge.model.briefing import Briefing
from bridge.model.editor import Buffers, Editor
from bridge.model.events import Notice
from bridge.model.failure import Code, FailureError, failed
from bridge.model.grants import Scope, scope_of
from bridge.model.operations import OnOutput, Proposal
from bridge.model.outcomes import ToolError, ToolOutcome
from bridge.model.policy import Policy
from bridge.model.requests import PlacedRun, Prewarm, Run, ToolResult
from bridge.model.structuring import nearest
from bridge.model.workspace import QUERY_GROUPS, ServedTool
from bridge.system.threads import import_in_thread

_BUILT_IN = {
    kind.tool
    for kind in vars(operations).values()
    if isinstance(kind, type) and issubclass(kind, operations.Operation)
    if hasattr(kind, "tool")
}
if TYPE_CHECKING:
    from bridge.builtin_tools.gate.judge import Gate
    from bridge.builtin_tools.workbench import Workbench
    from bridge.core.tools.screening import Screen
    from bridge.mcp.servers import Servers

_OnServed = Callable[[Sequence[ServedTool]], None]
_WORKSPACE_GROUPS = ("read", "write", "shell")


def check_tool_lists(run: Run) -> None:
    """Raise FailureError for a name in `allowed_tools` or `disallowed_tools` that no tool has.

    A misspelt name would leave in use the tool that the host means to forbid. Wildcards and the
    tools of servers pass, as those come and go.
    """
    known = {*_BUILT_IN, *(f"builtin/{name}" for name in _BUILT_IN)}
    known |= {tool.name for tool in run.tools}
    for field in ("allowed_tools", "disallowed_tools"):
        for name in getattr(run, field) or ():
            is_served = "/" in name and not name.startswith("builtin/")
            if not (name in known or "*" in name or is_served):
                problem = f"{field}: the run has no tool {name[:80]!r}. {nearest(name, known)}"
                raise failed(Code.INVALID_REQUEST, f"{problem} A server's tool is SERVER/TOOL.")


class Toolbox:
    """The built-in and MCP tools of one run. Its ToolSession owns it, for as long as the run."""

    def __init__(
        self,
        services: Services,
        run: Run,
        policy: Policy,
        backlog: Backlog,
        calls: OpenCalls,
        buffers: Buffers,
        new_run: Callable[[Run], Job],
    ) -> None:
        self._services = services
        self._run = run
        self._policy = policy
        self._backlog = backlog
        self._calls = calls
        self._buffers = buffers
        self._editor = run.editor if isinstance(run, PlacedRun) else None
        self._hands_off = isinstance(run, PlacedRun) and run.hands_off
        self._workbench: Workbench | None = None
        self._servers: Servers | None = None
        self.subagents = Subagents(run, policy, backlog, calls, buffers, new_run)
        self.briefing = Briefing()
        self.watch: Callable[[ops.Operation, Proposal], Proposal] | None = None

    @cached_property
    def screen(self) -> "Screen":
        from bridge.core.tools.screening import Screen

        known = self._workbench.workspace if self._workbench else None
        return Screen(
            self._services.settings, self._run.workspace, known, self._backlog, self._calls
        )

    async def perform(
        self, call: str, operation: ops.Operation, on_output: OnOutput
    ) -> ToolOutcome:
        """Carry out a call. For a built-in that the host runs, return ForHost or a refusal."""
        if self._policy.of_group(operation.group) == "host":
            return await self.screen.before_host(call, operation)
        consent = Consent(self._policy, self._backlog, self._calls, self._screened, self._scope)
        return await consent.perform(call, operation, on_output)

    def _scope(self, operation: ops.Operation, proposal: Proposal) -> Scope | None:
        # The real folder, since a link may lead to another in a later run.
        root = self._workbench.workspace.root if self._workbench else None
        is_in_workspace = root and operation.group in _WORKSPACE_GROUPS
        setting: list[object] = [self._run.workspace, ascii(str(root)) if is_in_workspace else None]
        if operation.group == "shell":
            setting.append(self._run.sandbox)
        elif isinstance(operation, ops.McpCall | ops.ReadResource) and self._servers:
            # A later run may give the same name to another server.
            setting.append(self._servers.declared_as(operation.server))
        return scope_of(operation, proposal, setting)

    async def vet(self, result: ToolResult, operation: ops.Operation | None) -> ToolResult:
        return await self.screen.after_host(result, operation)

    @asynccontextmanager
    async def opened(self, on_served: _OnServed) -> AsyncIterator[Sequence[ServedTool]]:
        """Yield the MCP tools to offer. On the way out, every command is ended."""
        # No AsyncExitStack: it leaves an exception in a cycle with its traceback, and so the run.
        async with self._with_workbench(), self._with_servers(on_served) as served:
            yield served

    @asynccontextmanager
    async def _with_workbench(self) -> AsyncIterator[None]:
        run, policy = self._run, self._policy
        if not (run.workspace and policy.runs_here(*_WORKSPACE_GROUPS)):
            yield
            return
        from bridge.builtin_tools.context.briefing import briefing_for
        from bridge.builtin_tools.workbench import open_workbench

        settings, editor = self._services.settings, self._editor or Editor()
        opening = open_workbench(run.workspace, settings, editor, self._buffers, run.sandbox)
        async with opening as self._workbench:
            # This reads files without asking.
            if policy.access(ops.Read("")) == "allow":
                self.briefing, problems = await briefing_for(self._workbench.workspace)
                self.briefing.subagents = self.subagents.adopt(self.briefing.subagents)
                if problems:
                    self._backlog.put(Notice("context_incomplete", problems))
            if policy.runs_here("shell"):
                self._workbench.shells.describe(self.briefing)
            yield

    @asynccontextmanager
    async def _with_servers(self, on_served: _OnServed) -> AsyncIterator[Sequence[ServedTool]]:
        run, policy = self._run, self._policy
        wanted = run.mcp_servers or self._services.settings.mcp_config or "mcp" in run.builtin_tools
        if not wanted or policy.of_group("mcp") == "deny" or self._hands_off:
            yield []
            return
        from bridge.core.tools.mcp_servers import RunServers

        dealings = RunServers(self._services, run, self._backlog, self._calls)
        async with dealings.opened(lambda: on_served(self._served(servers))) as servers:
            self._servers, policy.has_servers = servers, bool(servers)
            self.briefing.mcp_instructions = servers.instructions
            yield self._served(servers)

    def _served(self, servers: "Servers") -> list[ServedTool]:
        return [
            each for each in servers.tools if self._policy.lists(f"{each.server}/{each.tool.name}")
        ]

    async def _screened(self, operation: ops.Operation) -> Proposal:
        if operation.group == "plan":
            return propose_query(operation, self._policy)
        proposal = await self.screen.proposal(operation, self._propose)
        return self.watch(operation, proposal) if self.watch else proposal

    async def _propose(self, operation: ops.Operation, gate: "Gate") -> Proposal:
        settings = self._services.settings
        if operation.group in QUERY_GROUPS:
            return propose_query(operation, self._policy)
        if operation.group in _WORKSPACE_GROUPS and self._workbench:
            return await self._workbench.propose(operation)
        if operation.group == "mcp" and self._servers:
            lists = self._policy.lists
            return self._servers.propose(
                operation, lambda it: lists(it) and not gate.denies_tool(it)
            )
        match operation:
            case ops.Delegate():
                return self.subagents.propose(operation)
            case ops.Fetch(url):
                module = await import_in_thread("bridge.builtin_tools.fetch")
                dialler = self._services.dialler
                fetcher = module.Fetcher(dialler, settings.fetch_allow, check=gate.check_url)
                return Proposal("Fetch a page", url, lambda _: fetcher.fetch(url))
            case ops.Computer() | ops.RecordScreen():
                from bridge.builtin_tools.computer import propose_computer

                return propose_computer(settings, operation)
        raise ToolError(f"The host does not provide {operation.name}.", "refused")


async def warm_tools(services: Services, request: Prewarm) -> None:
    """Survey the workspace and start the servers ahead of a run. Raises FailureError."""
    from bridge.core.tools.mcp_servers import warm_servers

    if request.workspace:
        from bridge.builtin_tools.workbench import warm

        # It may be on the host's machine only.
        with suppress(FailureError):
            await warm(request.workspace, services.settings)
    await warm_servers(services, request)
