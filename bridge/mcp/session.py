"""One live MCP server, through the official SDK, in our own terms."""

import atexit
import base64
import gc
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from mcp import Client, MCPError, types
from mcp.client import CacheConfig

from bridge import __version__
from bridge.mcp.malformed import is_stand_in, replace_malformed_tools
from bridge.mcp.over_http import over_http
from bridge.mcp.over_stdio import over_stdio
from bridge.model.content import ImagePart, JsonObject, JsonSchema, Part, TextPart, Tool, text_of
from bridge.model.json_text import encode_json, whole_unicode
from bridge.model.limits import KIB, MIB
from bridge.model.outcomes import Binary, Outcome, Returned, ToolError
from bridge.model.workspace import McpServer
from bridge.transport.dial import Dialler

_MAX_PAGES = 50
_MAX_LISTED = 2000
_MAX_TEXT_CHARACTERS = 512 * KIB
_MAX_BINARY_BYTES = 8 * MIB
_MAX_INSTRUCTIONS = 16 * KIB
_SHOWN_BLOBS = ("image/png", "image/jpeg", "image/gif", "image/webp")
# For a resource that is not there: the first up to the spec of 2025-11-25, and then the second.
_NOT_FOUND_CODES = (-32002, types.INVALID_PARAMS)

# The SDK logs to stderr otherwise, and quotes messages as it does.
logging.getLogger().addHandler(logging.NullHandler())
# Collecting the SDK's classes one by one would take much of the second that an exit may take.
atexit.register(gc.freeze)


def _bounded(parts: list[Part]) -> tuple[Part, ...]:
    kept: list[Part] = []
    characters, size = _MAX_TEXT_CHARACTERS, _MAX_BINARY_BYTES
    for part in parts:
        if isinstance(part, ImagePart):
            size -= len(part.data)
            kept.append(part if size >= 0 else TextPart("[An image was cut: it is too large.]"))
        elif isinstance(part, TextPart):
            kept.append(TextPart(whole_unicode(part.text[:characters])))
            if (characters := characters - len(part.text)) < 0:
                return (*kept, TextPart("[The rest of the result was cut.]"))
    return tuple(kept)


def _part(block: Any) -> Part:
    if isinstance(block, types.EmbeddedResource):
        block = block.resource
    if isinstance(block, types.TextContent | types.TextResourceContents):
        return TextPart(block.text)
    if isinstance(block, types.ImageContent):
        return ImagePart(block.mime_type, base64.b64decode(block.data))
    if isinstance(block, types.BlobResourceContents) and block.mime_type in _SHOWN_BLOBS:
        return ImagePart(block.mime_type, base64.b64decode(block.blob))
    if isinstance(block, types.ResourceLink):
        return TextPart(f"[Resource: {block.uri}]")
    return TextPart(f"[Content that cannot be shown: {getattr(block, 'mime_type', None)}]")


async def _all(list_page: Callable[..., Awaitable[Any]], field: str, key: str) -> list[Any]:
    """Every page's `field`, with one item for each value of `key`."""
    items: dict[str, Any] = {}
    asked: set[str | None] = set()
    cursor = None
    while cursor not in asked and len(asked) < _MAX_PAGES and len(items) < _MAX_LISTED:
        asked.add(cursor)
        try:
            page = await list_page(cursor=cursor)
        except MCPError:
            # The spec counts an empty cursor as one, but some servers mean the end by it.
            if cursor == "":
                break
            raise
        for item in getattr(page, field):
            items.setdefault(getattr(item, key), item)
        cursor = page.next_cursor
    return list(items.values())[:_MAX_LISTED]


class Session:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.instructions = whole_unicode((client.instructions or "")[:_MAX_INSTRUCTIONS])

    async def tools(self) -> tuple[list[tuple[Tool, bool]], list[str]]:
        """Each sound one with whether it claims to be read-only, and the names of the malformed."""
        if self._client.server_capabilities.tools is None:
            return [], []
        listed = await _all(self._client.list_tools, "tools", "name")
        sound = [
            (
                Tool(tool.name, tool.description or "", JsonSchema(tool.input_schema)),
                bool(tool.annotations and tool.annotations.read_only_hint),
            )
            for tool in listed
            if not (is_stand_in(tool) or self._needs_a_task(tool))
        ]
        return sound, [whole_unicode(tool.name) for tool in filter(is_stand_in, listed)]

    def _needs_a_task(self, tool: types.Tool) -> bool:
        """The spec of 2025-11-25 forbids calling such a tool in the one way that we have."""
        has_tasks = self._client.server_capabilities.tasks is not None
        return (
            has_tasks and tool.execution is not None and tool.execution.task_support == "required"
        )

    async def call(self, name: str, arguments: JsonObject) -> Outcome:
        result = await self._client.call_tool(name, arguments)
        parts = list(map(_part, result.content))
        has_text = any(isinstance(block, types.TextContent) for block in result.content)
        if not has_text and result.structured_content is not None:
            parts.append(TextPart(encode_json(result.structured_content)))
        content = _bounded(parts)
        return Returned(text_of(content), content, bool(result.is_error))

    async def resources(self) -> list[JsonObject]:
        if self._client.server_capabilities.resources is None:
            return []
        fields = {"uri", "name", "description", "mime_type"}
        listed = await _all(self._client.list_resources, "resources", "uri")
        return [resource.model_dump(include=fields, by_alias=False) for resource in listed]

    async def read(self, uri: str) -> Outcome:
        missing = ToolError(f"There is no resource {uri}.", "missing")
        if self._client.server_capabilities.resources is None:
            raise missing
        try:
            contents = (await self._client.read_resource(uri)).contents
        except MCPError as error:
            if error.code in _NOT_FOUND_CODES:
                raise missing from None
            raise
        if contents and isinstance(blob := contents[0], types.BlobResourceContents):
            data = base64.b64decode(blob.blob)
            if len(data) > _MAX_BINARY_BYTES:
                raise ToolError(f"The resource has {len(data):,} bytes, too many to read.")
            return Binary(f"[{len(data):,} bytes of {blob.mime_type}.]", data, blob.mime_type)
        return Outcome(text_of(_bounded(list(map(_part, contents)))))


@asynccontextmanager
async def open_session(
    server: McpServer, dialler: Dialler, on_end: Callable[[str], None]
) -> AsyncIterator[Session]:
    """Enter and leave it in one task. `on_end` is told why, if the server is lost."""
    about = types.Implementation(name="caret-bridge", version=__version__)

    def client_in(mode: str) -> Client:
        way = over_stdio(server, on_end) if server.command else over_http(server, dialler, on_end)
        return Client(
            way,
            mode=mode,
            client_info=about,
            # The model reads a result as text, and the tool has run by then.
            validate_tool_results=False,
            middleware=[replace_malformed_tools],
            # The default, which middleware would turn off.
            cache=CacheConfig(),
        )

    async with AsyncExitStack() as stack:
        client = None
        if server.command:
            # The SDK would open with server/discover. An older program may exit at that, or leave
            # it unanswered for 10 s, whereas a newer one refuses the old handshake at once.
            try:
                client = await stack.enter_async_context(client_in("legacy"))
            except* MCPError:
                pass
        yield Session(client or await stack.enter_async_context(client_in("auto")))
