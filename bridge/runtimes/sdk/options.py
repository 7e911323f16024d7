"""The tools that a run offers the child, and the options that switch all others off.

The child stores no option, and without a list of tools it runs all of its own, unasked. So every
create and every resume gets the whole of `agent_options`.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bridge.model.content import JsonObject, JsonSchema, Tool
from bridge.model.policy import Policy
from bridge.model.tool_names import free_name
from bridge.model.workspace import ServedTool

# The MCP server as which the model sees custom tools.
PROVIDER = "custom-user-tools"
# The only tools of Cursor's that a run can allow, by our name.
WEB_TOOLS = {"web_search": "webSearch", "web_fetch": "webFetch"}
# A second fence, behind the list. `task` would bring the others back, in a subagent.
_DENIED = ("shell", "read", "edit", "delete", "task")
_SAFE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Offered(NamedTuple):
    """A custom tool under its own name: the host's, a built-in, or an MCP server's."""

    tool: Tool
    is_builtin: bool = False
    served: ServedTool | None = None


class Offer:
    """All that the model may call in one run, by the names that it is given."""

    def __init__(
        self,
        hosts: Sequence[Tool] = (),
        builtins: Sequence[Tool] = (),
        served: Sequence[ServedTool] = (),
        web: Sequence[str] = (),
    ) -> None:
        self.web = list(web)
        # The host's prompts may mention its tools, so those keep their names where they can.
        kept = {tool.name for tool in hosts if _SAFE_NAME.fullmatch(tool.name)}
        self.tools = {tool.name: Offered(tool) for tool in hosts if tool.name in kept}
        for tool in hosts:
            if tool.name not in kept:
                self._add(tool.name, Offered(tool))
        for tool in builtins:
            name = f"builtin_{tool.name}" if tool.name in self.tools else tool.name
            self._add(name, Offered(tool, is_builtin=True))
        for each in served:
            self._add(f"{each.server}_{each.tool.name}", Offered(each.tool, served=each))

    def _add(self, wanted: str, offered: Offered) -> None:
        self.tools[free_name(wanted, self.tools)] = offered

    @property
    def definitions(self) -> dict[str, JsonObject]:
        nothing = JsonSchema({"type": "object", "properties": {}})
        return {
            name: {"description": tool.description, "inputSchema": tool.input_schema or nothing}
            for name, (tool, *_) in self.tools.items()
        }


def web_tools(policy: Policy) -> list[str]:
    """Return our names for those of Cursor's own tools that the policy allows."""
    is_allowed = policy.of_group("web") == "allow"
    return [name for name in WEB_TOOLS if is_allowed and policy.offers("web", name)]


def agent_options(
    offer: Offer, key: str, model: JsonObject, cwd: str, store: Path | None = None
) -> JsonObject:
    """Return the options of a create or a resume. With no `store`, the child uses its own."""
    local: JsonObject = {"cwd": [cwd]}
    names = [WEB_TOOLS[name] for name in offer.web]
    if offer.tools:
        # Without `mcp`, the child hides the custom tools too, and says nothing.
        names.insert(0, "mcp")
        local["customTools"] = offer.definitions
    if store:
        local["store"] = {"type": "jsonl", "rootDir": str(store)}
    return {
        "apiKey": key,
        "model": model,
        "tools": {"names": names} if names else {},
        "disallowedTools": list(_DENIED),
        "local": local,
    }
