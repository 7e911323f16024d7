"""Opens a run's MCP servers. It asks the host before it starts one that a repository sets up."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from bridge.core.backlog import Backlog
from bridge.core.services import Services
from bridge.core.tools.calls import OpenCalls, new_call_id
from bridge.mcp.config import Entry, gather_config
from bridge.mcp.pool import identity_of
from bridge.mcp.servers import Servers, open_servers
from bridge.model.content import JsonObject
from bridge.model.events import Activity, FailReason, Notice, Permission
from bridge.model.failure import Code, failed
from bridge.model.json_text import whole_unicode
from bridge.model.requests import Prewarm, Run

_START = "start_mcp_server"
_REFUSED = "Its start was not allowed. To start it unasked, name its file with --mcp-config."


class RunServers:
    """Asks and tells the host about one run's servers. Its Toolbox holds it, inside `opened`."""

    def __init__(self, services: Services, run: Run, backlog: Backlog, calls: OpenCalls) -> None:
        self._services = services
        self._run = run
        self._backlog = backlog
        self._calls = calls
        self._told: set[str] = set()
        # By server: the call of a start that the host has allowed, until its end is shown.
        self._starting: dict[str, str] = {}

    @asynccontextmanager
    async def opened(self, on_change: Callable[[], None]) -> AsyncIterator[Servers]:
        """Yield the servers, and call `on_change` if their tools change. Raises FailureError."""
        run, settings = self._run, self._services.settings
        # `mcp` is allowed by default, which must not start programs that no host has heard of.
        is_named = run.builtin_tools.get("mcp") in ("ask", "allow")
        config = await gather_config(
            run.mcp_servers, settings.mcp_config, run.workspace, with_cursor_files=is_named
        )
        self._tell(config.problems)

        def changed() -> None:
            self._tell(servers.problems)
            on_change()

        with ExitStack() as refusals:
            try:
                wanted = config.entries.items()
                entries = {n: e for n, e in wanted if await self._may_start(n, e, refusals)}
                async with open_servers(self._services.mcp(), settings, entries) as servers:
                    self._end_starts(servers.failures)
                    self._tell(servers.problems)
                    async with servers.following(changed):
                        yield servers
            finally:
                self._end_starts(dict.fromkeys(self._starting, "Cancelled."), "cancelled")

    def _end_starts(self, failures: Mapping[str, str], why: FailReason = "error") -> None:
        for name, call in self._starting.items():
            self._show_end(call, failures.get(name), why)
        self._starting.clear()

    def _tell(self, problems: list[str]) -> None:
        for problem in problems:
            if problem not in self._told:
                self._told.add(problem)
                self._backlog.put(Notice("mcp_unavailable", problem))

    def _show_end(self, call: str, failure: str | None, why: FailReason) -> None:
        broken = Activity(call, _START, "failed", text=failure, reason=why)
        self._backlog.put(broken if failure else Activity(call, _START, "completed"))

    async def _may_start(self, name: str, entry: Entry, refusals: ExitStack) -> bool:
        if entry.needs_consent_to is None:
            return True
        run, approvals = self._run, self._services.mcp().approvals
        key = identity_of(entry.server, run.workspace, name)
        if (allow := approvals.standing(key, run.conversation)) is None:
            allow = await self._ask(name, entry.file, entry.needs_consent_to)
            approvals.note(key, run.conversation, allow=allow)
        if not allow:
            refusals.enter_context(approvals.refusing(key))
            self._tell([f"{name}: {_REFUSED}"])
        return allow

    async def _ask(self, name: str, file: Path | None, launch: JsonObject) -> bool:
        # The repository chose these words, so all but printable ASCII is escaped.
        title = whole_unicode(f"Start the MCP server {name[:80]!a} of {file}")
        detail = "\n".join(f"{key}: {json.dumps(value)}" for key, value in launch.items())
        call, arguments = new_call_id(), {"server": name} | launch
        asked = Permission(call, "mcp", title, detail, _START, arguments, must_ask=True)
        answer = await self._calls.ask_within(asked, self._services.settings.tool_timeout)
        if answer.allow:
            self._starting[name] = call
            self._backlog.put(Activity(call, _START, "started", arguments))
        else:
            self._show_end(call, "The user refused this.", "refused")
        return answer.allow


async def warm_servers(services: Services, request: Prewarm) -> None:
    """Start the request's servers and those of --mcp-config. Raises FailureError."""
    settings = services.settings
    config = await gather_config(
        request.mcp_servers, settings.mcp_config, request.workspace, with_cursor_files=False
    )
    async with open_servers(services.mcp(), settings, config.entries) as servers:
        failures = [f"{name}: {failure}" for name, failure in servers.failures.items()]
    if problems := config.problems + failures:
        raise failed(Code.UNAVAILABLE, problems[0])
