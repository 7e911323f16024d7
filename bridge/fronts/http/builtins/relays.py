"""Decides which of the client's tools, if any, carries out each call of a run.

A call to one of the client's own tools passes unchanged. For a built-in call, the client's
Translator makes a Relay: the client's call that does the same, and the way to read its result.
"""

from collections.abc import Callable, Collection, Mapping
from itertools import islice
from typing import NoReturn, Protocol

from attrs import frozen

from bridge.fronts.http.completion_request import ClientTool
from bridge.model.admission import SOUNDS_MISSING
from bridge.model.content import Content, JsonObject, TextPart, ToolMessage, attachments_of, text_of
from bridge.model.events import ToolCall
from bridge.model.refusal_loops import RefusalLoops
from bridge.model.requests import ToolResult
from bridge.model.workspace import Access

_QUOTED_CHARACTERS = 2000
_GROUPS = {
    "read": ("read", "ls", "grep", "glob"),
    "write": ("write", "edit", "delete"),
    "shell": ("shell", "shell_input"),
}
_NAMED_ALTERNATIVES = 40


class UnmappableError(Exception):
    """The client's tools cannot do this faithfully. The model reads the reason."""


class ToolFailedError(Exception):
    """The client's tool ran, and did not report a success. The model reads these words."""


@frozen
class Relay:
    """The call that a client gets in place of the model's."""

    tool: ClientTool
    arguments: JsonObject
    # Turns the tool's text into the built-in's. It may raise UnmappableError or ToolFailedError.
    read_back: Callable[[str], str] = str
    # The words with which the tool announces an image or a PDF, if the built-in can take one.
    image_caption: str | None = None
    # Takes the place of `read_back` for a result that is flagged as an error. It must raise.
    read_error: Callable[[str], object] | None = None
    # For a call that only finds something out: makes the next call from its text, or raises.
    then: "Callable[[str], Relay] | None" = None


class Translator(Protocol):
    """Knows one client's tools and their real output. Each run has its own."""

    # The names of the built-ins that it can relay.
    jobs: set[str]

    def relay(self, name: str, given: JsonObject) -> Relay:
        """Return the client's call that does this built-in's job. Raises UnmappableError."""

    def files_may_change(self) -> None:
        """Called for each call that the model makes to one of the client's own tools."""


def usable_tools(
    tools: Mapping[str, ClientTool], parameters: Mapping[str, tuple[str, ...]]
) -> dict[str, ClientTool]:
    """Return the tools that take the parameters by which we know them."""

    def fits(tool: ClientTool, names: tuple[str, ...]) -> bool:
        taken = tool.tool.input_schema.get("properties")
        return not tool.strict and isinstance(taken, dict) and taken.keys() >= set(names)

    known = {name: tools[name] for name in parameters if name in tools}
    return {name: tool for name, tool in known.items() if fits(tool, parameters[name])}


def command_output(output: str, code: int) -> str:
    """Return the output of a command that exited with 0, and raise for any other."""
    if code:
        raise ToolFailedError(f"{output}\n[Exit code {code}.]".lstrip("\n"))
    return output


def exit_code_unknown(said: str) -> NoReturn:
    raise ToolFailedError(f"{said}\n[No exit code was reported, so this is not a known success.]")


def read_failed(said: str, *, is_missing: bool) -> NoReturn:
    """Raise the error of a failed read.

    The agent overwrites a file that it takes for missing, so no other error may sound like that.
    """
    if is_missing:
        raise ToolFailedError("File not found.")
    said = said[:_QUOTED_CHARACTERS]
    raise UnmappableError("The read failed." if SOUNDS_MISSING.search(said) else said)


def exact_text(text: str) -> str:
    """Refuse a text with U+FFFD. Clients show a bad byte so, and a write would store that."""
    if "\ufffd" in text:
        raise UnmappableError("The file is not valid UTF-8, so its text is not known exactly.")
    return text


def _read_back(relay: Relay, given: ToolMessage) -> Content:
    text = text_of(given.content)
    if given.is_error and relay.read_error:
        relay.read_error(text)
    caption = relay.image_caption
    if caption is not None and text.startswith(caption) and attachments_of(given.content):
        return given.content
    content = (TextPart(relay.read_back(text)),)
    if given.is_error:
        raise ToolFailedError(text)
    return content


def _if_offered(relay: Relay, offered: Collection[str]) -> Relay:
    if relay.tool.tool.name not in offered:
        raise UnmappableError("That tool is no longer offered.")
    return relay


class Relays:
    """Turns a run's calls into the client's, and its results back. A ToolLoop owns it."""

    def __init__(self, tools: dict[str, ClientTool], translator: Translator | None) -> None:
        self.tools = tools
        self._translator = translator
        self._jobs = translator.jobs if translator else set()
        self._loops = RefusalLoops()

    @property
    def access(self) -> dict[str, Access]:
        """The groups with a built-in that can be relayed. The runtime denies the others."""
        return {group: "host" for group, members in _GROUPS.items() if self._jobs & set(members)}

    @property
    def disallowed(self) -> tuple[str, ...]:
        """The built-ins that belong to a group of `access`, but cannot be relayed."""
        members = (name for group in self.access for name in _GROUPS[group])
        return tuple(f"builtin/{name}" for name in members if name not in self._jobs)

    def relay(self, call: ToolCall, offered: Collection[str]) -> Relay | ToolResult:
        """Return the client's call, or a refusal. Raises FailureError in a loop of refusals.

        `offered` names the tools of the latest request, which may be fewer than the run's.
        """
        self._loops.check(call.name, call.arguments)
        try:
            return _if_offered(self._relay(call), offered)
        except UnmappableError as error:
            return self._refusal(call, error, offered)

    def result(
        self, call: ToolCall, relay: Relay, given: ToolMessage, offered: Collection[str]
    ) -> Relay | ToolResult:
        """Return the call's result, or the client's next call if the job takes one more."""
        content, is_error = given.content, given.is_error
        try:
            if relay.then:
                return _if_offered(relay.then(text_of(content)), offered)
            if call.builtin:
                content = _read_back(relay, given)
        except ToolFailedError as error:
            content, is_error = (TextPart(str(error)),), True
        except UnmappableError as error:
            return self._refusal(call, error, offered)
        self._loops.got_somewhere()
        return ToolResult(call.call, content, is_error)

    def _relay(self, call: ToolCall) -> Relay:
        if not call.builtin:
            if self._translator:
                self._translator.files_may_change()
            return Relay(self.tools[call.name], call.arguments)
        if not self._translator or call.name not in self._jobs:
            raise UnmappableError(f"The built-in {call.name} is not available here.")
        return self._translator.relay(call.name, call.arguments)

    def _refusal(self, call: ToolCall, why: Exception, offered: Collection[str]) -> ToolResult:
        self._loops.refused(call.name, call.arguments)
        names = ", ".join(islice(offered, _NAMED_ALTERNATIVES))
        instead = f"Use one of the user's tools directly: {names}." if names else "Answer in text."
        said = f"{why} Do not repeat this call. {instead}"
        return ToolResult(call.call, (TextPart(said),), is_error=True)
