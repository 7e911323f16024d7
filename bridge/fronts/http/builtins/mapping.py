"""Decides which of the client's tools, if any, carries out each built-in call of a run."""

import sys

from bridge.agent.loops import RefusalLoops
from bridge.fronts.http.builtins.by_command import relay_command
from bridge.fronts.http.builtins.by_tool import ByTool
from bridge.fronts.http.builtins.matching import match_tools
from bridge.fronts.http.builtins.relay import Relay, ToolFailedError, UnmappableError
from bridge.fronts.http.caller import Client
from bridge.fronts.http.inquiry import ClientTool
from bridge.model.content import TextPart, ToolMessage, images_of, text_of
from bridge.model.events import ToolCall
from bridge.model.requests import ToolResult
from bridge.model.workspace import Access

_GROUPS = {
    "read": ("read", "ls", "grep", "glob"),
    "write": ("write", "edit", "delete"),
    "shell": ("shell",),
    "fetch": ("fetch",),
}
_NAMED_ALTERNATIVES = 40


class Builtins:
    def __init__(self, tools: dict[str, ClientTool], client: Client) -> None:
        self._names = list(tools)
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

    def relay(self, call: ToolCall) -> Relay | ToolResult:
        """A result is a refusal. Raises FailureError once the model is in a loop of those."""
        self._loops.check(call.name, call.arguments)
        shell = self._codex_shell
        try:
            if shell and (call.name == "shell" or call.name not in self._matches):
                return relay_command(shell, call.name, call.arguments, has_sh=self._has_sh)
            return self._by_tool.relay(call.name, call.arguments)
        except UnmappableError as error:
            return self._refusal(call, error)

    def result(self, call: ToolCall, relay: Relay, given: ToolMessage) -> ToolResult:
        text, is_error = text_of(given.content), given.is_error
        try:
            text = text if is_error else relay.read_back(text)
        except ToolFailedError as error:
            text, is_error = str(error), True
        except UnmappableError as error:
            return self._refusal(call, error)
        self.got_somewhere()
        return ToolResult(call.call, (TextPart(text), *images_of(given.content)), is_error)

    def got_somewhere(self) -> None:
        self._loops.got_somewhere()

    def _refusal(self, call: ToolCall, error: UnmappableError) -> ToolResult:
        self._loops.refused(call.name, call.arguments)
        names = ", ".join(self._names[:_NAMED_ALTERNATIVES])
        said = f"{error} Do not repeat this call. Use one of the user's tools directly: {names}."
        return ToolResult(call.call, (TextPart(said),), is_error=True)
