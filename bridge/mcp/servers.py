"""The MCP servers of one run, by the names that it knows them by."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import trio

from bridge.mcp.config import read_config
from bridge.mcp.pool import Server, ServerPool
from bridge.model.content import JsonObject
from bridge.model.operations import ListResources, McpCall, Operation, ReadResource
from bridge.model.outcomes import Outcome, Records, ToolError
from bridge.model.proposal import Acting, Proposal
from bridge.model.settings import Settings
from bridge.model.workspace import McpServer, ServedTool

if TYPE_CHECKING:
    from bridge.mcp.session import Session


class Servers:
    def __init__(self, servers: Mapping[str, Server], settings: Settings) -> None:
        self._servers = servers
        self._settings = settings
        self.tools: list[ServedTool] = []
        self.instructions: dict[str, str] = {}
        # Why each server that is of no use is so.
        self.failures: dict[str, str] = {}
        # By server: the tools that are left out for their definitions.
        self.malformed: dict[str, list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._servers)

    async def take_stock(self) -> None:
        async with trio.open_nursery() as tasks:
            for name in self._servers:
                tasks.start_soon(self._list_tools, name)
        # A steady order keeps the names steady, and the service's prompt cache warm.
        self.tools.sort(key=lambda served: served.server)

    async def _list_tools(self, name: str) -> None:
        async def work(session: "Session") -> None:
            sound, malformed = await session.tools()
            self.tools += [ServedTool(name, *each) for each in sound]
            if malformed:
                self.malformed[name] = malformed
            if session.instructions:
                self.instructions[name] = session.instructions

        server, seconds = self._servers[name], self._settings.mcp_start_timeout
        if server.is_running:
            with suppress(ToolError):
                return await server.use(work, seconds)
            # A warm server may have restarted since, and forgotten our session.
            if server.users == 1:
                server.stop()
        try:
            await server.use(work, seconds)
        except ToolError as error:
            self.failures[name] = str(error)

    def propose(self, operation: Operation, is_listed: Callable[[str], bool]) -> Proposal:
        """`is_listed` says whether the run's lists let a tool's name through."""
        act = partial(self._act, operation, is_listed)
        if isinstance(operation, ReadResource):
            return Proposal(f"Read a resource of {operation.server}", operation.uri, act)
        if isinstance(operation, ListResources):
            return Proposal("List MCP resources", operation.server or ", ".join(self._servers), act)
        detail = json.dumps(operation.arguments, ensure_ascii=False)
        return Proposal(f"Call {operation.name}", detail, act)

    def _named(self, name: str) -> Server:
        if name not in self._servers:
            raise ToolError(f"There is no such MCP server. There are: {', '.join(self._servers)}.")
        return self._servers[name]

    async def _act(
        self, operation: Operation, is_listed: Callable[[str], bool], _: Acting
    ) -> Outcome:
        seconds = self._settings.mcp_timeout
        match operation:
            case McpCall(server, tool, given):
                return await self._named(server).use(lambda it: it.call(tool, given), seconds)
            case ReadResource(server, uri):
                return await self._named(server).use(lambda it: it.read(uri), seconds)
        assert isinstance(operation, ListResources)
        return await self._list_resources(operation.server, is_listed)

    async def _list_resources(self, asked: str | None, is_listed: Callable[[str], bool]) -> Records:
        # The service knows all our tools under one provider's name, which the model may give.
        wanted = asked if asked in self._servers else None
        seconds = self._settings.mcp_timeout
        records: list[JsonObject] = []
        names = [wanted] if wanted else sorted(self._servers.keys() - self.failures.keys())
        for name in (name for name in names if is_listed(ReadResource(name, "").name)):
            try:
                listed = await self._servers[name].use(lambda it: it.resources(), seconds)
            except ToolError:
                if wanted:
                    raise
            else:
                records += [record | {"server": name} for record in listed]
        return Records("\n".join(record["uri"] for record in records), tuple(records))


@asynccontextmanager
async def open_servers(
    pool: ServerPool, settings: Settings, own: Mapping[str, McpServer]
) -> AsyncIterator[Servers]:
    """`own` are the run's, and win over those of --mcp-config that have the same name."""
    configs = dict(own)
    if settings.mcp_config:
        shared = await trio.to_thread.run_sync(
            read_config, settings.mcp_config, abandon_on_cancel=True
        )
        configs = shared | configs
    with ExitStack() as leases:
        leased = {
            name: leases.enter_context(pool.leased(config)) for name, config in configs.items()
        }
        servers = Servers(leased, settings)
        await servers.take_stock()
        yield servers
