"""Decides which of the client's tools, if any, carries out each call of a run."""

import sys
from collections.abc import Collection
from itertools import islice

from bridge.fronts.http.builtins.by_command import relay_command
from bridge.fronts.http.builtins.by_tool import ByTool
from bridge.fronts.http.builtins.matching import match_tools
from bridge.fronts.http.builtins.relay import Relay, ToolFailedError, UnmappableError
from bridge.fronts.http.caller import Client
from bridge.fronts.http.inquiry import ClientTool
from bridge.model.content import TextPart, ToolMessage, images_of, text_of
from bridge.model.events import ToolCall
from bridge.model.refusal_loops import RefusalLoops
from bridge.model.requests import ToolResult
from bridge.model.workspace import Access

_GROUPS = {
    "read": ("read", "ls", "grep", "glob"),
    "write": ("write", "edit", "delete"),
    "shell": ("shell",),
    "fetch": ("fetch",),
}
_NAMED_ALTERNATIVES = 40


class Relays:
    def __init__(self, tools: dict[str, ClientTool], client: Client) -> None:
        self.tools = tools
        self._matches = match_tools(tools.values())
        self._by_tool = ByTool(self._matches, is_opencode=client is Client.OPENCODE)
        self._loops = RefusalLoops()
        shell = self._matches.get("shell")
        self._codex_shell = shell if shell and shell.tool.name == "exec_command" else None
        self._has_sh = bool(
            self._codex_shell
            and sys.platform != "win32"
            and "powershell" not in self._codex_shell.tool.tool.description.lower()
        )

    @property
    def access(self) -> dict[str, Access]:
        """Whatever is not named here is refused by the runtime."""
        jobs = self._matches.keys() | ({"read", "write"} if self._has_sh else set())
        return {group: "host" for group, members in _GROUPS.items() if jobs & set(members)}

    def relay(self, call: ToolCall, offered: Collection[str]) -> Relay | ToolResult:
        """A result is a refusal. Raises FailureError once the model is in a loop of those.

        `offered` names the tools of the latest request, which may be fewer than the run's.
        """
        self._loops.check(call.name, call.arguments)
        try:
            relay = self._relay(call)
            if relay.tool.tool.name not in offered:
                raise UnmappableError("That tool is no longer offered.")
        except UnmappableError as error:
            return self._refusal(call, error, offered)
        return relay

    def result(self, call: ToolCall, relay: Relay, given: ToolMessage) -> ToolResult:
        content, is_error = given.content, given.is_error
        try:
            if call.builtin and not is_error:
                content = (TextPart(relay.read_back(text_of(content))), *images_of(content))
        except ToolFailedError as error:
            content, is_error = (TextPart(str(error)),), True
        except UnmappableError as error:
            return self._refusal(call, error, self.tools)
        self._loops.got_somewhere()
        return ToolResult(call.call, content, is_error)

    def _relay(self, call: ToolCall) -> Relay:
        if not call.builtin or call.name in ("shell", "delete"):
            self._by_tool.forget_reads()
        if not call.builtin:
            return Relay(self.tools[call.name], call.arguments)
        shell = self._codex_shell
        if shell and (call.name == "shell" or call.name not in self._matches):
            return relay_command(shell, call.name, call.arguments, has_sh=self._has_sh)
        return self._by_tool.relay(call.name, call.arguments)

    def _refusal(self, call: ToolCall, why: Exception, offered: Collection[str]) -> ToolResult:
        self._loops.refused(call.name, call.arguments)
        names = ", ".join(islice(offered, _NAMED_ALTERNATIVES))
        instead = f"Use one of the user's tools directly: {names}." if names else "Answer in text."
        said = f"{why} Do not repeat this call. {instead}"
        return ToolResult(call.call, (TextPart(said),), is_error=True)
