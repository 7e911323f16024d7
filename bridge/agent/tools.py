"""The tools that a run declares, in the forms that the service takes and gives."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import evolve

from bridge.agent.values import encode_value
from bridge.model.content import Content, ImagePart, TextPart, Tool, images_of, text_of
from bridge.model.tool_names import free_name
from bridge.model.workspace import ServedTool
from bridge.pb import tools_pb2 as pb

PROVIDER = "caret-bridge"

# Reported: the service refuses a run at about these sizes.
_TOOL_CEILING = 330
_TOOL_BYTES_CEILING = 120_000
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_DATA_KEYWORDS = ("default", "const", "enum", "examples")


def _keywords(schema: Any) -> Iterator[str]:
    """Yield every keyword of a schema, but no property that is merely named like one."""
    if isinstance(schema, list):
        for item in schema:
            yield from _keywords(item)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            yield keyword
            if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
                yield from _keywords(list(value.values()))
            elif keyword not in _DATA_KEYWORDS:
                yield from _keywords(value)


def _definition(tool: Tool) -> pb.McpToolDefinition:
    return pb.McpToolDefinition(
        name=tool.name,
        tool_name=tool.name,
        description=tool.description,
        provider_identifier=PROVIDER,
        input_schema=encode_value(tool.input_schema or {"type": "object", "properties": {}}),
    )


class ToolSet:
    """The host's tools, under their own names, and those of MCP servers. It lasts for one run."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._own = {tool.name: tool for tool in tools}
        self._own_definitions = [_definition(tool) for tool in self._own.values()]
        # An MCP tool keeps its name for the whole run, and no other ever gets it.
        self._given: dict[tuple[str, str], str] = {}
        self._taken = set(self._own)
        self.serve(())

    def serve(self, served: Sequence[ServedTool]) -> None:
        """Replace the tools of MCP servers, which can change in mid-run."""
        self._tools = dict(self._own)
        self.served: dict[str, ServedTool] = {}
        for each in served:
            key = each.server, each.tool.name
            name = self._given[key] = self._given.get(key) or free_name("_".join(key), self._taken)
            self._taken.add(name)
            self._tools[name] = evolve(each.tool, name=name)
            self.served[name] = each
        self.names = list(self._tools)
        self.definitions = self._own_definitions + [
            _definition(self._tools[name]) for name in self.served
        ]

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def find(self, name: str) -> Tool | None:
        # Reported: the service also passes a name on with the provider before it.
        bare = re.sub(f"^(mcp_{PROVIDER}_|mcp__{PROVIDER}__|{PROVIDER}-)", "", name)
        return self._tools.get(name) or self._tools.get(bare)

    def oversize(self) -> str | None:
        """Return advice if these tools are more than the service is reported to take."""
        size = sum(definition.ByteSize() for definition in self.definitions)
        if len(self.names) <= _TOOL_CEILING and size <= _TOOL_BYTES_CEILING:
            return None
        return (
            f"The run offers too many tools: {len(self.names)}, in {size:,} bytes. The service is "
            f"reported to take about {_TOOL_CEILING} and {_TOOL_BYTES_CEILING:,}. Offer fewer."
        )

    def refusable_schemas(self) -> str | None:
        """Return advice that names any tool whose schema some models are reported to refuse."""
        names = [
            tool.name
            for tool in self._tools.values()
            if any(keyword in _COMBINATORS for keyword in _keywords(tool.input_schema))
        ]
        if not names:
            return None
        return (
            f"Some models refuse a tool schema with anyOf, oneOf or allOf, which these tools use: "
            f"{', '.join(names[:10])}. Simplify the schema, or choose another model."
        )


def tool_result(content: Content, *, is_error: bool) -> pb.McpResult:
    # The error case holds text alone, so a failure with an image goes as a flagged success.
    if is_error and not images_of(content):
        return pb.McpResult(error={"reason": text_of(content)})
    items = []
    for part in content:
        if isinstance(part, TextPart):
            items.append(pb.McpContent(text={"text": part.text}))
        elif isinstance(part, ImagePart):
            items.append(pb.McpContent(image={"data": part.data, "mime_type": part.mime_type}))
    return pb.McpResult(success=pb.McpResult.Success(content=items, is_error=is_error))
