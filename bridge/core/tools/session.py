"""The tools of one run, as a runtime sees them: the host's, built-in and MCP tools alike."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from bridge.core.backlog import Backlog
from bridge.core.job import Job
from bridge.core.services import Services
from bridge.core.tools.calls import OpenCalls
from bridge.core.tools.memory import Memory
from bridge.model.briefing import Briefing
from bridge.model.content import TextPart, Tool, has_file_parts
from bridge.model.editor import Buffers
from bridge.model.events import Activity, Usage
from bridge.model.failure import Code, FailureError, failed
from bridge.model.policy import Policy
from bridge.model.requests import Buffer, PlacedRun, Run, RunRequest, ToolResult
from bridge.model.workspace import ServedTool

if TYPE_CHECKING:
    from bridge.core.conversations.view import ConversationView
    from bridge.core.tools.toolbox import Toolbox
    from bridge.model.operations import OnOutput, Operation, Proposal
    from bridge.model.outcomes import ToolOutcome

_PLACE_SECONDS = 5


def has_context(run: Run) -> bool:
    """Whether a run has buffers or file parts that `ToolSession.prepare` may refuse."""
    contents = (run.prompt, *(message.content for message in run.history or ()))
    return bool(run.buffers) or any(map(has_file_parts, contents))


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
        self._conversation: ConversationView | None = None
        self.buffers = Buffers()
        # The buffers that follow-ups have set or dropped before the run's own were taken in.
        self._early: set[Path] | None = set()
        self.memory = Memory(backlog.put)
        self.calls = OpenCalls(backlog.put, self.memory)
        self.policy = Policy()
        # May wrap what each call does, before the user is asked. It is set before `opened`.
        self.watch: Callable[[Operation, Proposal], Proposal] | None = None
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

    async def prepare(self, run: Run, conversation: ConversationView) -> Run:
        """Take in the run's buffers, and return it with its files read. Raises FailureError."""
        self._conversation = conversation
        if isinstance(run, PlacedRun) and run.parents_buffers:
            self.buffers = run.parents_buffers
        if has_context(run):
            from bridge.core.tools.context import FileLoader, placed

            settings = self._services.settings
            texts = await placed(run.buffers, run.workspace, settings) if run.buffers else {}
            self.buffers.update({path: texts[path] for path in texts.keys() - (self._early or ())})
            run = await FileLoader(run, settings, self.buffers, self.calls).load_run()
        self._early = None
        return run

    async def set_buffer(self, request: RunRequest, buffer: Buffer) -> None:
        """Carry out the follow-up. Raises FailureError, and then changes nothing."""
        from bridge.core.tools.context import placed

        folder = request.workspace if isinstance(request, Run) else None
        with trio.move_on_after(_PLACE_SECONDS):
            self.buffers.update(texts := await placed((buffer,), folder, self._services.settings))
            if self._early is not None:
                self._early |= texts.keys()
            return
        raise failed(Code.STORAGE_ERROR, "The workspace did not answer in time.")

    def _remembering(self, run: Run, *, is_needed: bool) -> AbstractAsyncContextManager[None]:
        view = self._conversation
        if not (is_needed and run.conversation and view) or view.is_transient:
            return nullcontext()
        return self.memory.kept_in(view)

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
        remembering = self._remembering(
            run, is_needed=bool(has_servers or run.builtin_tools or run.subagents)
        )
        if not (has_servers or run.subagents or policy.runs_here(*run.builtin_tools)):
            async with remembering:
                yield
            return

        def serve(served: Sequence[ServedTool]) -> None:
            self.served = served
            on_served(served)

        async with remembering, self._own_tools().opened(serve) as self.served:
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
        from bridge.model.operations import Plan
        from bridge.model.outcomes import ToolOutcome

        if operation.group != "todos":
            outcome = await self._own_tools().perform(call, operation, on_output)
            if isinstance(operation, Plan) and operation.todos and not outcome.is_error:
                steps = zip_longest(operation.todo_ids, operation.todos)
                items = [{"id": name, "content": text, "status": "pending"} for name, text in steps]
                self.memory.update_todos(items, merge=False)
            return outcome
        await self._backlog.wait_for_room()
        name, given = operation.name, operation.arguments
        self._backlog.put(Activity(call, name, "started", given))
        self._backlog.put(Activity(call, name, "completed", given))
        todos = self.memory.update_todos(given["todos"], merge=given.get("merge", False))
        lines = [f"{todo.id} ({todo.status}): {todo.text}" for todo in todos]
        return ToolOutcome("\n".join(lines) or "The list is empty.")

    async def vet(self, result: ToolResult, operation: Operation | None) -> ToolResult:
        """Take out of a host's result what may not leave the workspace."""
        if has_file_parts(result.content):
            from bridge.core.tools.context import FileLoader

            settings = self._services.settings
            loader = FileLoader(self._run, settings, self.buffers, self.calls, result.call)
            try:
                result = evolve(result, content=await loader.load(result.content))
            except FailureError as error:
                said = error.failure.message
                self._backlog.put(Activity(result.call, "read", "failed", text=said))
                return ToolResult(result.call, (TextPart(said),), is_error=True)
        return await self._own_tools().vet(result, operation)

    async def guard_of_web(self, names: Sequence[str]) -> str | None:
        """Return in words what would judge single calls of these web tools, if anything does."""
        return await self._own_tools().screen.guard_of_web(names)

    def _own_tools(self) -> Toolbox:
        from bridge.core.tools.toolbox import Toolbox

        self._toolbox = self._toolbox or Toolbox(
            self._services,
            self._run,
            self.policy,
            self._backlog,
            self.calls,
            self.buffers,
            self._new_run,
        )
        self._toolbox.watch = self.watch
        return self._toolbox
