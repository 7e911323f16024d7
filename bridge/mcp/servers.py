"""The MCP servers of one run, by the names that it knows them by."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import trio

from bridge.mcp.config import Entry
from bridge.mcp.pool import Server, ServerPool, failure
from bridge.model.content import JsonObject
from bridge.model.operations import (
    Acting,
    ListResources,
    McpCall,
    Operation,
    Proposal,
    ReadResource,
)
from bridge.model.outcomes import Records, ToolError, ToolOutcome
from bridge.model.settings import Settings
from bridge.model.workspace import McpServer, ServedTool

if TYPE_CHECKING:
    from bridge.mcp.session import Session

# A server that announces a change with every listing must not keep us busy.
_RELIST_PAUSE_SECONDS = 0.5


class _Member:
    """One server as one run sees it: its latest tools and failure. That run's Servers owns it."""

    def __init__(self, name: str, entry: Entry, server: Server, seconds: float) -> None:
        self.name = name
        self.entry = entry
        self.server = server
        self.tools: list[ServedTool] = []
        self.instructions = ""
        self.left_out: list[str] = []
        # Why its latest listing failed.
        self.failure: str | None = None
        self._seconds = seconds
        self._listed_at: trio.Event | None = None
        self._one_listing = trio.Lock()

    async def _list(self, session: "Session") -> None:
        # Taken first, so that a change during the listing is not missed.
        version = self.server.changed
        sound, self.left_out = await session.tools()
        self.tools = [ServedTool(self.name, *it) for it in sound if self.entry.offers(it[0].name)]
        self.instructions, self.failure, self._listed_at = session.instructions, None, version

    async def take_stock(self) -> None:
        if self.server.is_running:
            with suppress(ToolError):
                await self.server.use(self._list, self._seconds)
                return
            # A warm server may have restarted since, and forgotten our session.
            if self.server.users == 1:
                self.server.stop()
        await self._try_listing()

    async def _try_listing(self) -> None:
        try:
            await self.server.use(self._list, self._seconds)
        except ToolError as error:
            self.failure = str(error)

    @property
    def is_usable(self) -> bool:
        return self._listed_at is not None

    @property
    def is_outdated(self) -> bool:
        is_changed = self._listed_at is not None and self._listed_at.is_set()
        return is_changed and self.server.is_running

    async def catch_up(self, on_change: Callable[[], None]) -> None:
        async with self._one_listing:
            if self.is_outdated:
                await self._try_listing()
                on_change()

    async def follow(self, on_change: Callable[[], None]) -> None:
        while self.is_usable:
            changed = self.server.changed
            if self.is_outdated:
                await self.catch_up(on_change)
                await trio.sleep(_RELIST_PAUSE_SECONDS)
            await changed.wait()


class Servers:
    """The servers that one run has leased from the pool. It lasts as long as the run."""

    def __init__(self, members: Mapping[str, _Member], settings: Settings) -> None:
        # A steady order keeps the names steady, and the service's prompt cache warm.
        self._members = dict(sorted(members.items()))
        self._settings = settings
        self._on_change: Callable[[], None] = lambda: None

    def __bool__(self) -> bool:
        return bool(self._members)

    @property
    def tools(self) -> list[ServedTool]:
        return [tool for member in self._members.values() for tool in member.tools]

    @property
    def instructions(self) -> dict[str, str]:
        return {name: it.instructions for name, it in self._members.items() if it.instructions}

    @property
    def failures(self) -> dict[str, str]:
        return {name: it.failure for name, it in self._members.items() if it.failure}

    @property
    def problems(self) -> list[str]:
        """A sentence for each server or group of tools that the model does not get."""
        found = []
        for name, failed in self.failures.items():
            is_usable = self._members[name].is_usable
            cost = "A change of its tools is missed." if is_usable else "Its tools are left out."
            found.append(f"{name}: {failed} {cost}")
        return found + [f"{n}: {said}" for n, it in self._members.items() for said in it.left_out]

    @asynccontextmanager
    async def following(self, on_change: Callable[[], None]) -> AsyncIterator[None]:
        """Keep the tools current, and call `on_change` whenever they or `problems` may differ."""
        idle, self._on_change = self._on_change, on_change
        try:
            async with trio.open_nursery() as tasks:
                for member in self._members.values():
                    tasks.start_soon(member.follow, on_change)
                yield
                tasks.cancel_scope.cancel()
        finally:
            # The callback refers to this object's owner, and would keep the run in a cycle.
            self._on_change = idle

    def propose(self, operation: Operation, is_listed: Callable[[str], bool]) -> Proposal:
        """Propose an MCP call. `is_listed` says whether the run's lists let a name through."""
        act = partial(self._act, operation, is_listed)
        if isinstance(operation, ReadResource):
            return Proposal(f"Read a resource of {operation.server}", operation.uri, act)
        if isinstance(operation, ListResources):
            return Proposal("List MCP resources", operation.server or ", ".join(self._members), act)
        detail = json.dumps(operation.arguments, ensure_ascii=False)
        return Proposal(f"Call {operation.name}", detail, act)

    def declared_as(self, name: str) -> McpServer:
        """Return how a server is started or reached. Raises ToolError if there is no such one."""
        return self._named(name).entry.server

    def _named(self, name: str) -> _Member:
        if name not in self._members:
            raise ToolError(f"There is no such MCP server. There are: {', '.join(self._members)}.")
        return self._members[name]

    async def _act(
        self, operation: Operation, is_listed: Callable[[str], bool], _: Acting
    ) -> ToolOutcome:
        seconds = self._settings.mcp_timeout
        match operation:
            case McpCall(name, tool, given):
                member = self._named(name)
                outcome = await member.server.use(lambda it: it.call(tool, given), seconds)
                # Before the result goes out, since the model may ask for a new tool at once.
                await member.catch_up(self._on_change)
                return outcome
            case ReadResource(name, uri):
                return await self._named(name).server.use(lambda it: it.read(uri), seconds)
        assert isinstance(operation, ListResources)
        return await self._list_resources(operation.server, is_listed)

    async def _list_resources(self, asked: str | None, is_listed: Callable[[str], bool]) -> Records:
        # The service knows all our tools under one provider's name, which the model may give.
        wanted = asked if asked in self._members else None
        records: list[JsonObject] = []
        for name, member in self._members.items():
            if wanted not in (None, name) or not is_listed(ReadResource(name, "").name):
                continue
            listed: list[JsonObject] = []
            try:
                if not (wanted or member.is_usable):
                    raise ToolError(str(member.failure))
                seconds = self._settings.mcp_timeout
                listed, flaw = await member.server.use(lambda it: it.resources(), seconds)
                if flaw:
                    raise failure(member.entry.server, flaw)
            except ToolError as error:
                if wanted and not listed:
                    raise
                # The service's list has no other place for this.
                listed.append({"uri": "", "name": "Not all is listed", "description": str(error)})
            records += [record | {"server": name} for record in listed]
        text = "\n".join(record["uri"] or record["description"] for record in records)
        return Records(text, tuple(records))


@asynccontextmanager
async def open_servers(
    pool: ServerPool, settings: Settings, entries: Mapping[str, Entry]
) -> AsyncIterator[Servers]:
    """Lease the servers, start those that are not running, and list their tools."""
    with ExitStack() as leases:
        members = {}
        async with trio.open_nursery() as tasks:
            for name, entry in entries.items():
                server = leases.enter_context(pool.leased(entry.server))
                members[name] = _Member(name, entry, server, settings.mcp_start_timeout)
                tasks.start_soon(members[name].take_stock)
        yield Servers(members, settings)
