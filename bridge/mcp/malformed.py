"""Keeps one malformed tool from spoiling its list, which the SDK would refuse as a whole."""

from typing import Any

from mcp import types
from mcp.client import MCPMessage, SendNext
from mcp.types.methods import validate_server_result

from bridge.model.content import JsonObject

_MARK = "caret-bridge/malformed"
_MAX_NAME_CHARACTERS = 64


def is_stand_in(tool: types.Tool) -> bool:
    return _MARK in (tool.meta or {})


def _stand_in(tool: object) -> JsonObject:
    name = tool.get("name") if isinstance(tool, dict) else None
    shown = name[:_MAX_NAME_CHARACTERS] if isinstance(name, str) else "(no name)"
    return {"name": shown, "inputSchema": {"type": "object"}, "_meta": {_MARK: True}}


async def replace_malformed_tools(message: MCPMessage, send: SendNext) -> JsonObject:
    """The SDK's middleware. Each gets a stand-in, so that a cached list still names it."""
    page = await send(message)
    if message.method != "tools/list" or not isinstance(tools := page.get("tools"), list):
        return page

    def passes(some: list[Any]) -> bool:
        version = message.context.protocol_version
        try:
            validate_server_result(message.method, version, page | {"tools": some})
        except ValueError:
            return False
        return True

    if passes(tools):
        return page
    return page | {"tools": [tool if passes([tool]) else _stand_in(tool) for tool in tools]}
