"""Puts a run's calls to the gate, whether the bridge or the host carries them out."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from attrs import define, evolve

from bridge.builtin_tools.disk import in_thread
from bridge.builtin_tools.gate.judge import Gate, sifted
from bridge.builtin_tools.gate.restrictions import KINDS
from bridge.builtin_tools.paths import Workspace
from bridge.builtin_tools.workbench import find_workspace
from bridge.core.backlog import Backlog
from bridge.core.tools.calls import OpenCalls
from bridge.core.tools.consent import refusal
from bridge.model import operations as ops
from bridge.model.content import TextPart, text_of
from bridge.model.events import Activity, Notice, Permission
from bridge.model.json_text import encode_json
from bridge.model.operations import Acting, Proposal
from bridge.model.outcomes import Changed, ForHost, Problem, ToolError, ToolOutcome
from bridge.model.requests import ToolResult
from bridge.model.settings import Settings
from bridge.system.files import cause


def _titled(title: str, reasons: tuple[str, ...]) -> str:
    return f"{title} ({'; '.join(reasons)})"


def _failing(operation: ops.Edit, problem: Problem) -> Proposal:
    """Propose an edit that will fail. The failure tells of the file's text, so it needs leave."""

    async def fail(_: Acting) -> ToolOutcome:
        return problem

    return Proposal(f"Edit {operation.path}", f"It will fail: {problem.text}", fail)


@define
class Screen:
    """Applies the gate's verdicts to the calls of one run. Its Toolbox owns it."""

    _settings: Settings
    _folder: str | None
    # None until it is looked for, and if it is on the host's machine only.
    _workspace: Workspace | None
    _backlog: Backlog
    _calls: OpenCalls
    _has_warned: bool = False

    async def proposal(
        self,
        operation: ops.Operation,
        propose: Callable[[ops.Operation, Gate], Awaitable[Proposal]],
    ) -> Proposal:
        """Propose a call that the bridge runs, with the gate's verdict. Raises ToolError."""
        gate, reasons = await self._judge(operation)
        try:
            proposal = await propose(operation, gate)
        except ToolError as error:
            if not (reasons and isinstance(operation, ops.Edit)):
                raise
            proposal = _failing(operation, error.problem)

        async def act(acting: Acting) -> ToolOutcome:
            # A guard file, or a link, may have changed while the user looked.
            if acting.was_shown and not set((await self._judge(operation))[1]) <= set(reasons):
                raise ToolError("What guards this call changed while it waited. Make it again.")
            return await proposal.act(acting)

        if not reasons:
            return evolve(proposal, act=act)
        return evolve(proposal, act=act, title=_titled(proposal.title, reasons), must_ask=True)

    async def before_host(self, call: str, operation: ops.Operation) -> ToolOutcome:
        """Judge a call that the host runs. Return ForHost, or why the host is not called."""
        if operation.group in ("question", "plan"):
            return ForHost("")
        try:
            _, reasons = await self._judge(operation)
            await self._ask(call, operation, f"Let the host run {operation.name}", reasons)
            if not isinstance(operation, ops.Delete):
                return ForHost("")
            return ForHost("", await in_thread(self._deletion, operation.path))
        except ToolError as error:
            self._backlog.put(
                Activity(
                    call,
                    operation.name,
                    "failed",
                    operation.arguments,
                    str(error),
                    reason=error.problem.reason,
                )
            )
            return error.problem

    async def after_host(self, result: ToolResult, operation: ops.Operation | None) -> ToolResult:
        """Return a host's result less what may not be sent, or an error in its place."""
        try:
            if result.path:
                await self._vet_file(result.call, ops.Read(result.path))
            if isinstance(operation, ops.Ls | ops.Search) and self._workspace:
                text = await in_thread(sifted, self._workspace, operation, text_of(result.content))
                return evolve(result, content=(TextPart(text),))
        except (ToolError, OSError) as error:
            if isinstance(error, OSError):
                problem = Problem(f"The result cannot be checked: {cause(error)}.")
            else:
                problem = error.problem
            name = operation.name if operation else "read"
            self._backlog.put(
                Activity(result.call, name, "failed", text=problem.text, reason=problem.reason)
            )
            return ToolResult(result.call, problem.content, is_error=True)
        return result

    async def guard_of_web(self, names: Sequence[str]) -> str | None:
        for operation in (ops.WebSearch(""), ops.WebFetch(())):
            if operation.name in names:
                try:
                    gate, reasons = await self._judge(operation)
                except ToolError as error:
                    return f"a guard of {operation.name} says: {str(error).rstrip('.')}"
                if isinstance(operation, ops.WebFetch):
                    denials = (each for each in gate.denials if each.kind == "webfetch")
                    reasons += tuple(f"{each.source} denies some" for each in denials)
                if reasons:
                    return f"for {operation.name}, {reasons[0]}"
        return None

    async def _vet_file(self, call: str, read: ops.Read) -> None:
        _, reasons = await self._judge(read)
        if workspace := self._workspace:
            path = (await in_thread(workspace.names_of, read.path))[-1]
            if not path.is_relative_to(workspace.root):
                reasons += ("it is outside the workspace",)
        await self._ask(call, read, f"Send {read.path}", reasons)

    async def _judge(self, operation: ops.Operation) -> tuple[Gate, tuple[str, ...]]:
        def judge() -> tuple[Gate, tuple[str, ...]]:
            if self._folder and not self._workspace:
                self._workspace = find_workspace(self._folder, self._settings)
            gate = Gate(self._workspace)
            return gate, gate.judge(operation)

        try:
            gate, reasons = await in_thread(judge)
        except (OSError, ValueError):
            raise ToolError(f"The arguments of {operation.name} cannot be checked.") from None
        unknown = [denial.source for denial in gate.denials if denial.kind not in KINDS]
        if unknown and not self._has_warned:
            self._has_warned = True
            said = "denies nothing. The kinds are Read, Write, Shell, WebFetch and Mcp."
            self._backlog.put(Notice("unknown_denial", f"{unknown[0]} {said}"))
        return gate, reasons

    async def _ask(
        self, call: str, operation: ops.Operation, title: str, reasons: tuple[str, ...]
    ) -> None:
        if not reasons:
            return
        arguments = operation.arguments
        permission = Permission(
            call,
            operation.group,
            _titled(title, reasons),
            arguments.get("command") or encode_json(arguments),
            operation.name,
            arguments,
            must_ask=True,
        )
        answer = await self._calls.ask(permission)
        if not answer.allow:
            raise ToolError(refusal(answer).text, "refused")

    def _deletion(self, given: str) -> Changed | None:
        """Return a deletion's result. Reported: without the file's true size, the turn stalls."""
        with suppress(OSError):
            if self._workspace:
                path = self._workspace.names_of(given, follow=False)[-1]
                return Changed(f"Deleted {given}.", path.lstat().st_size)
        return None
