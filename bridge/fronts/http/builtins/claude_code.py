"""Built-in calls for Claude Code, which flags each failure.

The renderings are those of Claude Code 2.1.358. It offers Grep and Glob only if its user names
them, so without them a search is a command.
"""

import re
import shlex
from collections.abc import Mapping
from functools import partial
from typing import NoReturn

from bridge.fronts.http.builtins.relays import (
    Relay,
    UnmappableError,
    command_output,
    exact_text,
    exit_code_unknown,
    read_failed,
    usable_tools,
)
from bridge.fronts.http.builtins.rewrites import Reads, as_edit
from bridge.fronts.http.builtins.scripts import TOO_LONG, asked_lines, escaped, script_for
from bridge.fronts.http.completion_request import ClientTool
from bridge.model.content import JsonObject, present

_PARAMETERS = {
    "Read": ("file_path", "offset", "limit"),
    "Write": ("file_path", "content"),
    "Edit": ("file_path", "old_string", "new_string"),
    "Bash": ("command", "timeout"),
    "Grep": ("pattern", "path", "glob", "type", "output_mode", "-i", "head_limit", "offset"),
    "Glob": ("pattern", "path"),
}
# The tools that are needed, and the built-ins that they can do.
_JOBS = {
    ("Read",): {"read"},
    ("Write", "Edit"): {"write", "edit"},
    ("Bash",): {"shell", "ls", "delete", "grep", "glob"},
    ("Grep",): {"grep"},
    ("Glob",): {"glob"},
}
# Without a limit, a long file comes as its first page. With one, it comes whole or as an error.
_ALL_LINES = 1_000_000
_LONGEST_TIMEOUT_MS = 600_000
_NO_LINES = re.compile(
    r"<system-reminder>Warning: the file exists but (the contents are empty|is shorter than)[^<]*"
    r"</system-reminder>"
)
_NO_FILE = "File does not exist."
_NO_OUTPUT = "(Bash completed with no output)"
_SAVED_ELSEWHERE = "<persisted-output>"
_STILL_RUNS = re.compile(r"^Command .{0,80}\bbackground.{0,20}\bID: ", re.MULTILINE)
_EXIT_CODE = re.compile(r"Exit code (\d{1,3})(?:\n|\Z)")
# If a command ends with one of these, Claude Code shows its exit code 1 as a success.
_LENIENT = re.compile(r"\b([ef]?grep|rg|find|diff)\b|(^|[;&|\n!]) {0,9}(test|\[\[?) ")
# With any of these, `&&` before or after a command would not apply to all of it.
_COMPOUND = re.compile(r"[;\n#]|\|\||(?<![&>])&(?![&>])|\\\Z")
_NOTHING_FOUND = re.compile(
    r"No (files found|matches found|entries at this offset)(\. \[Showing results .*)?"
)
_SEARCH_NOTE = re.compile(r"\n\n(Found \d+ total |\[Showing results ).*\Z")
_FILES_FOUND = re.compile(r"\AFound \d+ files?( (limit|offset): .*)?\n")
_MORE_FILES = re.compile(r"\n\((Showing \d+ of|Results are truncated).*\)\Z")
_GREP_OPTIONS = {"path": "path", "glob": "glob", "type": "type", "offset": "offset"}
_GREP_OPTIONS |= {"ignore_case": "-i", "multiline": "multiline"}


def _file(shown: str, first: int, limit: int | None) -> str:
    """Return a read's text, with LF for each line ending.

    A file that ends in a newline is shown with one more line, which is empty. One line more than
    `limit` was asked for, to see whether the last one has its newline.
    """
    if _NO_LINES.fullmatch(shown):
        return ""
    lines = []
    for number, line in enumerate(shown.split("\n"), first):
        label, tab, text = line.partition("\t")
        if label + tab != f"{number}\t":
            raise UnmappableError("The user's read tool did not give that text unchanged.")
        lines.append(text)
    if len(lines) > (limit or _ALL_LINES):
        if not limit:
            raise UnmappableError(TOO_LONG)
        lines[limit:] = [""]
    return exact_text("\n".join(lines))


def _output(text: str) -> str:
    if _STILL_RUNS.search(text):
        exit_code_unknown(text)
    return "" if text == _NO_OUTPUT else text


def _command_failed(text: str) -> None:
    if exited := _EXIT_CODE.match(text):
        command_output(text[exited.end() :], int(exited[1]))
    exit_code_unknown(text)


def _whole(text: str) -> str:
    if text.startswith(_SAVED_ELSEWHERE):
        raise UnmappableError(TOO_LONG)
    return text


def _matches(text: str, given: JsonObject) -> str:
    """Return Grep's lines, without its remarks, and each with its file's name."""
    text = _SEARCH_NOTE.sub("", _whole(text))
    if _NOTHING_FOUND.fullmatch(text):
        return ""
    if "output_mode" in given:
        return _FILES_FOUND.sub("", text)
    lines, path = text.split("\n"), given.get("path", ".")
    is_one_file = path != "." and all(re.match(r"\d+:", line) for line in lines)
    return "\n".join(f"{path}:{line}" for line in lines) if is_one_file else text


def _paths(text: str, given: JsonObject) -> str:
    paths, is_cut = _MORE_FILES.subn("", _whole(text))
    asked = "" if _NOTHING_FOUND.fullmatch(paths) else asked_lines(paths, given)
    if is_cut and len(asked.splitlines()) != given.get("limit"):
        raise UnmappableError(TOO_LONG)
    return asked


def _command(command: str, cwd: str | None) -> str:
    """Return a command that runs in `cwd`, and whose exit code is shown.

    Claude Code asks its user about every subshell, so there is one only where nothing else does.
    """
    command = command.strip()
    is_lenient = _LENIENT.search(command)
    cd = cwd and f"cd {shlex.quote(re.sub('^-', './-', cwd))}"
    # A `cd` lasts, so the next relative folder would be looked for in this one.
    if (cwd and not cwd.startswith("/")) or ((cd or is_lenient) and _COMPOUND.search(command)):
        command = f"({cd} || exit\n{command}\n)" if cd else f"(\n{command}\n)"
    elif cd:
        command = f"{cd} && {command}"
    return f"{command} && true" if is_lenient else command


def _unstripped(path: str, text: str) -> str:
    """Refuse a text that Claude Code would change: but in Markdown, it strips each line's end."""
    if not path.endswith(".md") and re.search(r"[ \t](\r|\n|\Z)", text):
        raise UnmappableError("The user's tools would strip the blanks at the end of a line.")
    return text


class ClaudeCode:
    """The Translator for Claude Code. It remembers what the run has read."""

    def __init__(self, tools: Mapping[str, ClientTool]) -> None:
        self._tools = usable_tools(tools, _PARAMETERS)
        usable = (jobs for needed, jobs in _JOBS.items() if self._tools.keys() >= set(needed))
        self.jobs = set[str]().union(*usable)
        self._reads = Reads()

    def files_may_change(self) -> None:
        self._reads.current.clear()

    def relay(self, name: str, given: JsonObject) -> Relay:
        match name:
            case "read" if given.get("offset", 0) >= 0:
                return self._read_file(given["path"], given.get("offset") or 1, given.get("limit"))
            case "write" if "encoding" not in given:
                return self._write(given["path"], given["content"])
            case "edit" if len(given["edits"]) == 1 and given["edits"][0]["old_text"]:
                return self._edit(given["path"], *given["edits"][0].values())
            case "shell" if "background" not in given:
                self.files_may_change()
                seconds = given.get("timeout")
                timeout = seconds and min(max(round(1000 * seconds), 1), _LONGEST_TIMEOUT_MS)
                command = _command(given["command"], given.get("cwd"))
                arguments = present(command=command, timeout=timeout)
                return Relay(self._tools["Bash"], arguments, _output, read_error=_command_failed)
            case "ls" | "delete" | "grep" | "glob":
                return self._by_tool_or_script(name, given)
        raise UnmappableError(f"No tool of the user's can do this {name} as it was asked for.")

    def _read_file(self, path: str, first: int, limit: int | None) -> Relay:
        def read_back(shown: str) -> str:
            self._reads.forget(path)
            text = _file(shown, first, limit)
            self._reads.note(path, text, is_whole=first == 1 and text.count("\n") != limit)
            return text

        def read_error(said: str) -> NoReturn:
            self._reads.forget(path, is_missing=said.startswith(_NO_FILE))
            read_failed(said, is_missing=said.startswith(_NO_FILE))

        span = {"file_path": path, "offset": first, "limit": (limit or _ALL_LINES) + 1}
        return Relay(self._tools["Read"], span, read_back, "", read_error)

    def _write(self, path: str, content: str) -> Relay:
        if (old := self._reads.replaced_by(path, content)) is None:
            whole = {"file_path": path, "content": _unstripped(path, content)}
            return Relay(self._tools["Write"], whole)
        found, put = as_edit(old, content)
        if not put:
            found, put = (f"{found}\n", "\n") if f"{found}\n" in old else (f"\n{found}", "\n")
        return self._edit(path, found, put)

    def _edit(self, path: str, old: str, new: str) -> Relay:
        self._reads.forget(path)
        if not (new or old.endswith("\n")):
            raise UnmappableError("The user's tool would also remove the newline after that text.")
        change = {"file_path": path, "old_string": old, "new_string": _unstripped(path, new)}
        return Relay(self._tools["Edit"], change)

    def _by_tool_or_script(self, name: str, given: JsonObject) -> Relay:
        # This also refuses the arguments that the two tools lack. Claude Code asks its user about
        # a sorted search, so only one that is paged is sorted.
        script = script_for(name, given, is_sorted=bool(given.keys() & {"offset", "limit"}))
        if name == "grep" and "Grep" in self._tools:
            return self._grep(given)
        if name == "glob" and "Glob" in self._tools:
            arguments = present(pattern=given["pattern"], path=given.get("path"))
            return Relay(self._tools["Glob"], arguments, partial(_paths, given=given))
        if name == "delete":
            self._reads.forget(given["path"])
        # The user's aliases are loaded. Claude Code's own may be what provides rg.
        command = script if script.startswith("rg ") else f"command {script}"
        return Relay(
            self._tools["Bash"],
            {"command": command},
            lambda text: asked_lines(_whole(_output(text)), given),
        )

    def _grep(self, given: JsonObject) -> Relay:
        if re.search(r"[\s,]", re.sub(r"\{[^{}\s]*\}", "", given.get("glob", ""))):
            raise UnmappableError("The user's tool would take that glob for several.")
        pattern = given["pattern"]
        arguments = {theirs: given[ours] for ours, theirs in _GREP_OPTIONS.items() if ours in given}
        arguments |= {
            "pattern": escaped(pattern) if given.get("literal") else pattern,
            "output_mode": given.get("output_mode", "content"),
            # Its default is 250, and 0 is no limit.
            "head_limit": given.get("limit", 0),
        }
        return Relay(self._tools["Grep"], arguments, partial(_matches, given=given))
