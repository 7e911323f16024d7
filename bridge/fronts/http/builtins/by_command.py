"""Built-in calls for Codex, which does everything through one sandboxed command tool."""

import re
import shlex
from collections.abc import Callable, Container
from functools import partial

from bridge.fronts.http.builtins.matching import Match
from bridge.fronts.http.builtins.relay import Relay, ToolFailedError, UnmappableError
from bridge.model.content import JsonObject
from bridge.model.limits import KIB

# Linux takes 128 KiB in one argument.
_MAX_SCRIPT_BYTES = 100 * KIB
_LONGEST_YIELD_MS = 30_000
_READ_TOKENS = 100_000
_EXITED = re.compile(
    r"(?:.*\n){0,4}?Process exited with code (-?\d{1,10})\n(?:.*\n){0,4}?Output:\n"
)
_GREP_SWITCHES = {"ignore_case": "-i", "literal": "-F", "multiline": "-U"}
_GREP_OPTIONS = {"glob": "-g", "type": "-t", "context_before": "-B", "context_after": "-A"}
_GREP_MODES = {"files_with_matches": "-l", "count": "-c"}


def _output(text: str, *, good_codes: Container[int] = (0,)) -> str:
    if not (exited := _EXITED.match(text)):
        raise ToolFailedError(text)
    if int(exited[1]) not in good_codes:
        raise ToolFailedError(f"{text[exited.end() :]}\n[Exit code {exited[1]}.]".lstrip())
    return text[exited.end() :]


def _command_output(text: str) -> str:
    """A command that still runs keeps Codex's own words, which say how to go on with it."""
    return text if "Process running with session ID" in text[:200] else _output(text)


def _counted_output(text: str) -> str:
    """Codex cuts long output in the middle, so the script first prints how much there is."""
    size, _, content = _output(text).partition("\n")
    if size.strip() != str(len(content.encode())):
        raise UnmappableError("The file is too long, or is not text, to be read in one piece.")
    return content


def _read_script(path: str, offset: int | None, limit: int | None) -> str:
    show = f"cat -- {path}"
    if offset or limit:
        start = offset if offset and offset < 0 else f"+{offset or 1}"
        show = f"tail -n {start} -- {path}" + (f" | head -n {limit}" if limit else "")
    return f"head -c 1 -- {path} >/dev/null && {show} | wc -c && {show}"


def _grep_script(given: JsonObject, path: str) -> str:
    words = ["rg", "-H", _GREP_MODES.get(given.get("output_mode", ""), "-n")]
    words += [flag for name, flag in _GREP_SWITCHES.items() if given.get(name)]
    for name, flag in _GREP_OPTIONS.items():
        words += [flag, str(given[name])] if given.get(name) else []
    return f"{shlex.join([*words, '-e', given['pattern']])} -- {path}"


def _script(name: str, given: JsonObject) -> tuple[str, Callable[[str], str]]:
    # A lone dash would mean standard input.
    path = shlex.quote(re.sub("^-", "./-", given.get("path") or "."))
    # ripgrep exits with 1 when it finds nothing.
    found = partial(_output, good_codes=(0, 1))
    match name:
        case "read":
            return _read_script(path, given.get("offset"), given.get("limit")), _counted_output
        case "write":
            decode = " | base64 -d" if "encoding" in given else ""
            emit = f"printf %s {shlex.quote(given['content'])}{decode}"
            return f'mkdir -p -- "$(dirname -- {path})" && {emit} > {path}', _output
        case "delete":
            return f"rm -- {path}", _output
        case "ls":
            return f"ls -1Ap -- {path}", _output
        case "grep":
            return _grep_script(given, path), found
        case "glob":
            return f"rg --files -g {shlex.quote(given['pattern'])} -- {path}", found
    raise UnmappableError(f"The built-in {name} is not available here.")


def relay_command(shell: Match, name: str, given: JsonObject, *, has_sh: bool) -> Relay:
    if name == "shell" and "background" not in given:
        wait = _LONGEST_YIELD_MS if "yieldtimems" in shell.parameters else None
        arguments = shell.fill(command=given["command"], cwd=given.get("cwd"), yieldtimems=wait)
        return Relay(shell.tool, arguments, _command_output)
    if not has_sh:
        raise UnmappableError(f"The built-in {name} is not available here.")
    script, read_back = _script(name, given)
    if "\0" in script or len(script.encode()) > _MAX_SCRIPT_BYTES:
        raise UnmappableError("That is too long for one command, or it holds a NUL.")
    # The quoting is that of sh, whatever the user's shell is, and no profile may print anything.
    arguments = shell.fill(command=script, shell="sh", login=False, maxoutputtokens=_READ_TOKENS)
    return Relay(shell.tool, arguments, read_back)
