"""One live MCP server, through the official SDK, in our own terms."""

import atexit
import gc
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, NotificationFilter
from mcp.client.subscriptions import SubscriptionLost
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from bridge import __version__
from bridge.mcp import results
from bridge.mcp.malformed import is_stand_in, replace_malformed_items
from bridge.mcp.over_http import NOT_STREAMABLE, NotSseError, over_http, over_sse
from bridge.mcp.over_stdio import over_stdio
from bridge.model.content import JsonObject, JsonSchema, TextPart, Tool, text_of
from bridge.model.failure import first_error
from bridge.model.limits import MAX_MESSAGE_BYTES, MIB
from bridge.model.outcomes import Returned, ToolError, ToolOutcome
from bridge.model.schemas import UncheckableError
from bridge.model.workspace import McpServer
from bridge.net.dial import Dialler

_MAX_LISTED = 10_000
_MAX_LISTED_BYTES = MAX_MESSAGE_BYTES // 4
# For a resource that is not there: the first up to the spec of 2025-11-25, and then the second.
_NOT_FOUND_CODES = (-32002, types.INVALID_PARAMS)
# How long the first listing waits for a subscription, and the pause before one is opened again.
_SUBSCRIBE_SECONDS = 1
_RESUBSCRIBE_SECONDS = 5

# The SDK logs to stderr otherwise, and quotes messages as it does.
logging.getLogger().addHandler(logging.NullHandler())
# Collecting the SDK's classes one by one would take much of the second that an exit may take.
atexit.register(gc.freeze)


async def _all(
    list_page: Callable[..., Awaitable[Any]], field: str, key: str
) -> tuple[list[Any], str | None]:
    """Return every page's `field`, once for each value of `key`, and why any are missing."""
    items: dict[str, Any] = {}
    cursor, size = None, 0
    for _ in range(_MAX_LISTED):
        try:
            page = await list_page(cursor=cursor)
        except MCPError:
            # The spec counts an empty cursor as one, but some servers mean the end by it.
            if cursor == "":
                return list(items.values()), None
            raise
        before = len(items)
        for item in getattr(page, field):
            items.setdefault(getattr(item, key), item)
        size += len(page.model_dump_json())
        if len(items) > _MAX_LISTED or size > _MAX_LISTED_BYTES:
            limits = f"{_MAX_LISTED:,} items or {_MAX_LISTED_BYTES // MIB} MiB"
            return list(items.values())[:_MAX_LISTED], f"it has more than {limits}"
        is_stuck = page.next_cursor == cursor and len(items) == before
        if page.next_cursor is None or (is_stuck and cursor == ""):
            return list(items.values()), None
        if is_stuck:
            break
        cursor = page.next_cursor
    return list(items.values()), "its pages never end"


def _usable(tool: types.Tool) -> tuple[Tool, bool]:
    ours = Tool(tool.name, tool.description or tool.title or "", JsonSchema(tool.input_schema))
    return ours, bool(tool.annotations and tool.annotations.read_only_hint)


class Session:
    """A server after its handshake. One start of it in the pool owns this, and runs share it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._output_schemas: dict[str, JsonObject | None] = {}
        self.instructions = text_of(results.bounded([TextPart(client.instructions or "")]))

    async def tools(self) -> tuple[list[tuple[Tool, bool]], list[str]]:
        """Return each usable tool with whether it claims only to read, and what is left out."""
        if self._client.server_capabilities.tools is None:
            return [], []
        listed, flaw = await _all(self._client.list_tools, "tools", "name")
        self._output_schemas = {tool.name: tool.output_schema for tool in listed}
        sound = [_usable(it) for it in listed if not (is_stand_in(it) or self._needs_a_task(it))]
        unusable = {
            "with a malformed definition": is_stand_in,
            "that need a task": self._needs_a_task,
        }
        left_out = [
            f"Tools {why} are left out: {names}."
            for why, applies in unusable.items()
            if (names := ", ".join(tool.name for tool in listed if applies(tool)))
        ]
        if flaw:
            left_out.append(f"Its list of tools is cut after {len(listed):,}, as {flaw}.")
        return sound, left_out

    def _needs_a_task(self, tool: types.Tool) -> bool:
        """Whether the spec of 2025-11-25 forbids calling this tool in the one way that we have."""
        has_tasks = self._client.server_capabilities.tasks is not None
        return (
            has_tasks and tool.execution is not None and tool.execution.task_support == "required"
        )

    async def call(self, name: str, arguments: JsonObject) -> ToolOutcome:
        schema = self._output_schemas.get(name)
        result = await self._client.call_tool(name, arguments)
        content, problem = results.bounded(results.call_parts(result)), None
        if schema is not None and not result.is_error:
            try:
                problem = "it has no structuredContent"
                if results.has_data(result):
                    check = partial(results.mismatch, result.structured_content, schema)
                    problem = await trio.to_thread.run_sync(check, abandon_on_cancel=True)
                said = f"[The tool ran, but its result breaks its outputSchema: {problem}.]"
                content += (TextPart(said),) if problem else ()
            except UncheckableError as error:
                problem = None
                content += (TextPart(f"[Not checked against the tool's outputSchema: {error}.]"),)
        return Returned(text_of(content), content, bool(result.is_error or problem))

    async def resources(self) -> tuple[list[JsonObject], str | None]:
        """Return the resources and then the templates, and why any are missing."""
        client, flaws = self._client, []
        records: list[JsonObject] = []
        if client.server_capabilities.resources is None:
            return [], None
        for list_page, field, key in (
            (client.list_resources, "resources", "uri"),
            (client.list_resource_templates, "resource_templates", "uri_template"),
        ):
            try:
                listed, flaw = await _all(list_page, field, key)
            except MCPError as error:
                # Many servers have only one of the two.
                is_absent = error.code in (types.METHOD_NOT_FOUND, NOT_STREAMABLE)
                listed, flaw = [], None if is_absent else str(error)
            records += map(results.resource_record, listed)
            flaws += [f"its list of {field} is not whole: {flaw}"] if flaw else []
        return records, "; ".join(flaws) or None

    async def read(self, uri: str) -> ToolOutcome:
        missing = ToolError(f"There is no resource {uri}.", "missing")
        if self._client.server_capabilities.resources is None:
            raise missing
        try:
            return results.read_outcome((await self._client.read_resource(uri)).contents)
        except MCPError as error:
            if error.code in _NOT_FOUND_CODES:
                raise missing from None
            raise


async def _subscribe(client: Client, on_change: Callable[[], None], waiting: trio.Event) -> None:
    """Keep asking for changes of the tools. From the spec of 2026-07-28 on, a client must."""
    while True:
        with suppress(MCPError, SubscriptionLost):
            async with client.listen(tools_list_changed=True) as changes:
                # What changed while there was no subscription is not sent again.
                if waiting.is_set():
                    on_change()
                waiting.set()
                async for _ in changes:
                    on_change()
        waiting.set()
        await trio.sleep(_RESUBSCRIBE_SECONDS)


async def _connect(
    stack: AsyncExitStack,
    server: McpServer,
    dialler: Dialler,
    on_end: Callable[[str], None],
    on_change: Callable[[], None],
) -> Client:
    def notice_change(message: MCPMessage[Any]) -> MCPMessage[Any]:
        # A filter runs in the order of arrival, so a call's result never overtakes the news.
        if message.method == "notifications/tools/list_changed":
            on_change()
        return message

    async def greet(way: Any, mode: str) -> Client:
        client = Client(
            way,
            mode=mode,
            client_info=types.Implementation(name="caret-bridge", version=__version__),
            # The SDK's check would throw the result away, and the tool has run by then.
            validate_tool_results=False,
            middleware=[replace_malformed_items, NotificationFilter(notice_change)],
            cache=None,
        )
        return await stack.enter_async_context(client)

    if server.command:
        # The SDK would open with server/discover. An older program may exit at that, or leave
        # it unanswered for 10 s, whereas a newer one refuses the old handshake at once.
        try:
            return await greet(over_stdio(server, on_end), "legacy")
        except* MCPError:
            pass
        return await greet(over_stdio(server, on_end), "auto")
    try:
        return await greet(over_http(server, dialler, on_end), "auto")
    except Exception as error:
        refusal = first_error(error)
        if not (isinstance(refusal, MCPError) and refusal.code == NOT_STREAMABLE):
            raise
    # The spec's way to find a server that has only the transport of 2024-11-05.
    try:
        return await greet(over_sse(server, dialler, on_end), "legacy")
    except* NotSseError:
        raise refusal from None


@asynccontextmanager
async def open_session(
    server: McpServer,
    dialler: Dialler,
    on_end: Callable[[str], None],
    on_change: Callable[[], None],
) -> AsyncIterator[Session]:
    """Connect to a server, and yield its session. Enter and leave it in one task.

    `on_end` is told why, if the server is lost. `on_change` is told that its tools have changed.
    """
    async with AsyncExitStack() as stack:
        client = await _connect(stack, server, dialler, on_end, on_change)
        tools = client.server_capabilities.tools
        async with trio.open_nursery() as tasks:
            if client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
                tasks.start_soon(_subscribe, client, on_change, waiting := trio.Event())
                with trio.move_on_after(_SUBSCRIBE_SECONDS):
                    await waiting.wait()
                waiting.set()
            yield Session(client)
            tasks.cancel_scope.cancel()
