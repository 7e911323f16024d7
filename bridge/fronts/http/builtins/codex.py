"""Built-in calls for Codex, which does everything through one sandboxed command tool.

The renderings are those of Codex 0.177.3.
"""

import re
import shlex
import sys
from collections.abc import Callable, Mapping
from functools import partial

from bridge.fronts.http.builtins.relays import (
    Relay,
    ToolFailedError,
    UnmappableError,
    command_output,
    exact_text,
    exit_code_unknown,
    read_failed,
    usable_tools,
)
from bridge.fronts.http.builtins.scripts import TOO_LONG, asked_lines, quoted_path, script_for
from bridge.fronts.http.completion_request import ClientTool
from bridge.model.content import JsonObject, present
from bridge.model.limits import KIB

_TOOL = "exec_command"
_PARAMETERS = ("cmd", "workdir", "yield_time_ms", "max_output_tokens")
_SCRIPT_PARAMETERS = ("shell", "login")
_SCRIPTED = {"read", "write", "delete", "ls", "grep", "glob"}
# Linux takes 128 KiB in one argument.
_MAX_SCRIPT_BYTES = 100 * KIB
_LONGEST_YIELD_MS = 30_000
_READ_TOKENS = 100_000
# The status with which the script for a read says that there is no such file.
_MISSING = 44
_EXITED = re.compile(
    r"Chunk ID: \w+\nWall time: .*\nProcess exited with code (-?\d{1,10})\n"
    r"(?:Original token count: \d+\n)?Output:\n"
)
_CUT = "Warning: truncated output"


def _ended(text: str) -> tuple[str, int]:
    """Return the output and the exit code.

    A command that still runs keeps Codex's own words, which say how to go on with it.
    """
    if not (exited := _EXITED.match(text)):
        exit_code_unknown(text)
    return text[exited.end() :], int(exited[1])


def _output(text: str) -> str:
    return command_output(*_ended(text))


def _file(text: str) -> str:
    """Return a read's text. Codex cuts long output, so the script prints the size first."""
    try:
        output, code = _ended(text)
        size, _, content = command_output(output, code).partition("\n")
    except ToolFailedError as error:
        read_failed(str(error), is_missing=str(error) == f"[Exit code {_MISSING}.]")
    if size.strip() != str(len(content.encode())):
        raise UnmappableError("The file is too long, or is not text, to be read in one piece.")
    return exact_text(content)


def _lines(text: str, given: JsonObject, *, none_found: int = 0) -> str:
    """Return the lines that were asked for. `none_found` is the exit code of an empty result."""
    output, code = _ended(text)
    command_output(output, 0 if code == none_found and not output else code)
    if output.startswith(_CUT):
        raise UnmappableError(TOO_LONG)
    return asked_lines(output, given)


def _read_script(path: str, offset: int | None, limit: int | None) -> str:
    show = f"cat -- {path}"
    if offset or limit:
        start = offset if offset and offset < 0 else f"+{offset or 1}"
        show = f"tail -n {start} -- {path}" + (f" | head -n {limit}" if limit else "")
    exists = f"[ -e {path} ] || exit {_MISSING}"
    return f"{exists}; head -c 1 -- {path} >/dev/null && {show} | wc -c && {show}"


def _script(name: str, given: JsonObject) -> tuple[str, Callable[[str], str]]:
    path = quoted_path(given)
    match name:
        case "read":
            return _read_script(path, given.get("offset"), given.get("limit")), _file
        case "write":
            decode = " | base64 -d" if "encoding" in given else ""
            emit = f"printf %s {shlex.quote(given['content'])}{decode}"
            return f'mkdir -p -- "$(dirname -- {path})" && {emit} > {path}', _output
        case "delete":
            return script_for(name, given), _output
    return script_for(name, given), partial(_lines, given=given, none_found=int(name != "ls"))


class Codex:
    """The Translator for Codex. It keeps no state, as its reads and writes are exact."""

    def __init__(self, tools: Mapping[str, ClientTool]) -> None:
        self._tools = usable_tools(tools, {_TOOL: _PARAMETERS})
        self.jobs = {"shell"} if self._tools else set()
        if (
            usable_tools(self._tools, {_TOOL: _SCRIPT_PARAMETERS})
            and sys.platform != "win32"
            and "powershell" not in tools[_TOOL].tool.description.lower()
        ):
            self.jobs |= _SCRIPTED

    def files_may_change(self) -> None:
        pass

    def relay(self, name: str, given: JsonObject) -> Relay:
        tool = self._tools[_TOOL]
        if name == "shell" and "background" not in given:
            command = present(cmd=given["command"], workdir=given.get("cwd"))
            return Relay(tool, command | {"yield_time_ms": _LONGEST_YIELD_MS}, _output)
        script, read_back = _script(name, given)
        if "\0" in script or len(script.encode()) > _MAX_SCRIPT_BYTES:
            raise UnmappableError("That is too long for one command, or it holds a NUL.")
        # The quoting is that of sh, whatever the user's shell is, and no profile may print.
        how = {"shell": "sh", "login": False, "max_output_tokens": _READ_TOKENS}
        return Relay(tool, {"cmd": script} | how, read_back)
