"""The tools of one run, as a runtime sees them: the host's, built-in and MCP tools alike."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from bridge.core.backlog import Backlog
from bridge.core.job import Job
from bridge.core.services import Services
from bridge.core.tools.calls import OpenCalls
from bridge.model.briefing import Briefing
from bridge.model.content import Tool
from bridge.model.events import Usage
from bridge.model.policy import Policy
from bridge.model.requests import PlacedRun, Run, RunRequest, ToolResult
from bridge.model.workspace import ServedTool

if TYPE_CHECKING:
    from bridge.core.tools.toolbox import Toolbox
    from bridge.model.operations import OnOutput, Operation
    from bridge.model.outcomes import ToolOutcome


class ToolSession:
    """The tools of one run, which its RunJob owns. A runtime uses them inside `opened`.

    The Toolbox is slow to import, so it is made only for a run that needs one.
    """

    def __init__(self, services: Services, backlog: Backlog, new_run: Callable[[Run], Job]) -> None:
        """Start with no tools. `new_run` makes a subagent's job."""
        self._services = services
        self._backlog = backlog
        self._new_run = new_run
        self._toolbox: Toolbox | None = None
        self.calls = OpenCalls(backlog.put)
        self.policy = Policy()
        # The host's tools that the policy lets through, and those of MCP servers.
        self.offered: Sequence[Tool] = ()
        self.served: Sequence[ServedTool] = ()

    def check(self, request: RunRequest) -> None:
        """Refuse tool lists with unknown names. A PlacedRun's are our own, or were checked."""
        if isinstance(request, PlacedRun) or not isinstance(request, Run):
            return
        if request.allowed_tools or request.disallowed_tools:
            from bridge.core.tools.toolbox import check_tool_lists

            check_tool_lists(request)

    @asynccontextmanager
    async def opened(
        self, run: Run, on_served: Callable[[Sequence[ServedTool]], None]
    ) -> AsyncIterator[None]:
        """Open the run's tools. Nothing that is set up here outlives it. Raises FailureError.

        `run` has its conversation's model by now, which a subagent inherits. `on_served` is given
        the MCP tools anew when a server changes them.
        """
        self._run, self.policy = run, (policy := Policy.of(run))
        self.offered = [tool for tool in run.tools if policy.lists(tool.name)]
        has_servers = run.mcp_servers or self._services.settings.mcp_config
        if not (has_servers or run.subagents or policy.runs_here(*run.builtin_tools)):
            yield
            return

        def serve(served: Sequence[ServedTool]) -> None:
            self.served = served
            on_served(served)

        async with self._own_tools().opened(serve) as self.served:
            yield

    @property
    def context(self) -> Briefing:
        """What the workspace and the servers add to the model's instructions."""
        return self._toolbox.briefing if self._toolbox else Briefing()

    @property
    def subagent_usages(self) -> Sequence[Usage]:
        return self._toolbox.subagents.usages if self._toolbox else ()

    async def perform(self, call: str, operation: Operation, on_output: OnOutput) -> ToolOutcome:
        """Run a built-in or MCP tool under the policy. Its failure is an outcome, not an error."""
        return await self._own_tools().perform(call, operation, on_output)

    async def vet(self, result: ToolResult, operation: Operation | None) -> ToolResult:
        """Take out of a host's result what may not leave the workspace."""
        return await self._own_tools().vet(result, operation)

    async def guard_of_web(self, names: Sequence[str]) -> str | None:
        """Return in words what would judge single calls of these web tools, if anything does."""
        return await self._own_tools().screen.guard_of_web(names)

    def _own_tools(self) -> Toolbox:
        from bridge.core.tools.toolbox import Toolbox

        self._toolbox = self._toolbox or Toolbox(
            self._services, self._run, self.policy, self._backlog, self.calls, self._new_run
        )
        return self._toolbox
