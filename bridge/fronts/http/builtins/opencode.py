"""Built-in calls for opencode, which has a tool for each job.

The renderings are those of opencode 1.19.5. On the OpenAI APIs only the words mark a failure, so
a result is a success only if it has the form of one. Searches and fetches are not relayed: its
grep searches the parent of a file or of a missing folder, and a page looks like any error.
"""

import re
from collections import Counter
from collections.abc import Mapping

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
from bridge.fronts.http.builtins.rewrites import Reads, as_edit
from bridge.fronts.http.builtins.scripts import escaped
from bridge.fronts.http.completion_request import ClientTool
from bridge.model.content import JsonObject, present
from bridge.model.limits import MIB

_PARAMETERS = {
    "read": ("filePath", "offset", "limit"),
    "write": ("filePath", "content"),
    "edit": ("filePath", "oldString", "newString"),
    "bash": ("command", "workdir", "timeout"),
    # GPT models get this in place of write and edit.
    "apply_patch": ("patchText",),
    "grep": ("pattern", "path", "include"),
}
# For each built-in, the tools that it needs.
_JOBS = {
    "read": {"read"},
    "ls": {"read"},
    "write": {"write", "edit"},
    "edit": {"write", "edit"},
    "shell": {"bash"},
}
_PATCHED = {"write", "edit", "delete"}
_CHANGED = (
    "Wrote file successfully.",
    "Edit applied successfully.",
    "Success. Updated the following files:",
)
# Without a limit, opencode's read stops at 2,000 lines. It always stops at 50 KB of text.
_ALL_LINES = 100_000
# Far more than opencode shows of a file or a folder. It bounds the time of a match.
_MAX_RENDERING = MIB
_FILE = re.compile(
    r"<path>.*</path>\n<type>file</type>\n<content>\n((?:\d+: .*\n)*)\n+\((.*)\)\n</content>"
)
_FOLDER = re.compile(
    r"<path>.*</path>\n<type>directory</type>\n<entries>\n((?s:.*))\n\((.*)\)\n</entries>"
)
_CUT_LINE = re.compile(r"\.\.\. \(line truncated to \d+ chars\)$", re.MULTILINE)
_POSIX_SHELL = re.compile(r"Shell: (ba|z|da|k)?sh\b")
# Its bash tool never shows an exit code, so the command prints its own.
_WITH_EXIT_CODE = '(\n{}\n) 2>&1; echo "[exit code $?]"'
_EXIT_CODE = re.compile(r"(\d{1,3})\]\s*")
_NO_ENDINGS = "The file's line endings are not known, and a patch might change them."
_ADDS_NEWLINE = "The file has no last newline, and a patch would add one."
_NOT_WHOLE = "The user's read tool did not give that text whole and unchanged."


def _file(text: str, offset: int | None, limit: int | None) -> str:
    """Return a read's exact lines. Their endings are not shown, so each gets an LF."""
    if not (shown := _FILE.match(text, endpos=_MAX_RENDERING)):
        read_failed(text, is_missing=text.startswith("File not found: "))
    lines, note = shown.groups()
    first, count = offset or 1, lines.count("\n")
    last = first + count - 1
    is_whole = note == f"End of file - total {last} lines" or (
        count == limit and note.startswith(f"Showing lines {first}-{last} of ")
    )
    if not is_whole or _CUT_LINE.search(lines):
        raise UnmappableError(_NOT_WHOLE)
    return exact_text(re.sub(r"(?m)^\d+: ", "", lines))


def _folder(text: str) -> str:
    if not (shown := _FOLDER.match(text, endpos=_MAX_RENDERING)):
        raise ToolFailedError(text)
    if not re.fullmatch(r"\d+ entries", shown[2]):
        raise UnmappableError(_NOT_WHOLE)
    return shown[1].removesuffix("\n")


def _change(text: str) -> str:
    if not text.startswith(_CHANGED):
        raise ToolFailedError(text)
    return text


def _output(text: str) -> str:
    output, marker, rest = text.rpartition("[exit code ")
    if not (marker and (code := _EXIT_CODE.fullmatch(rest))):
        exit_code_unknown(text)
    return command_output(output, int(code[1]))


def _marked(mark: str, text: str, end: str = "") -> list[str]:
    return [mark + line + end for line in text.split("\n")]


def _ending(matches: str, number: int, line: str) -> str | None:
    """Return the ending that grep shows for a line, or None if it lacks the line.

    Observed: each line is shown with its own ending, and an LF comes between two. A note follows
    the 100th.
    """
    lines = matches.partition("\n\n(Results truncated")[0]
    shown = re.search(rf"(?m)^  Line {number}: {re.escape(line)}(\r?\n|\Z)", lines)
    return shown[1] if shown else None


class Opencode:
    """The Translator for opencode. It remembers what the run has read."""

    def __init__(self, tools: Mapping[str, ClientTool]) -> None:
        self._tools = usable_tools(tools, _PARAMETERS)
        if "bash" in self._tools and not _POSIX_SHELL.search(tools["bash"].tool.description):
            del self._tools["bash"]
        self.jobs = {job for job, needed in _JOBS.items() if needed <= self._tools.keys()}
        self._patches = "write" not in self.jobs and "apply_patch" in self._tools
        if self._patches:
            self.jobs |= _PATCHED
        self._reads = Reads()

    def files_may_change(self) -> None:
        self._reads.current.clear()

    def relay(self, name: str, given: JsonObject) -> Relay:
        match name:
            case "read" if given.get("offset", 0) >= 0:
                return self._read_file(given["path"], given.get("offset"), given.get("limit"))
            case "write" if "encoding" not in given:
                return self._write(given["path"], given["content"])
            case "edit" if len(given["edits"]) == 1 and given["edits"][0]["old_text"]:
                return self._edit(given["path"], *given["edits"][0].values())
            case "delete":
                self._reads.forget(given["path"])
                return self._patch("Delete", given["path"], [])
            case "ls" if given.keys() == {"path"}:
                return Relay(self._tools["read"], {"filePath": given["path"]}, _folder)
            case "shell" if "background" not in given:
                return self._shell(given["command"], given.get("cwd"), given.get("timeout"))
        raise UnmappableError(f"No tool of the user's can do this {name} as it was asked for.")

    def _read_file(self, path: str, offset: int | None, limit: int | None) -> Relay:
        def read_back(shown: str) -> str:
            self._reads.forget(path, is_missing=shown.startswith("File not found: "))
            text = _file(shown, offset, limit)
            self._reads.note(path, text, is_whole=(offset or 1) == 1 and text.count("\n") != limit)
            return text

        span = present(filePath=path, offset=offset, limit=limit or _ALL_LINES)
        return Relay(self._tools["read"], span, read_back, "Image read successfully")

    def _write(self, path: str, content: str) -> Relay:
        old = self._reads.replaced_by(path, content)
        if self._patches:
            return self._write_by_patch(path, old, content)
        if old is None:
            return Relay(self._tools["write"], {"filePath": path, "content": content}, _change)
        if not content.endswith("\n"):
            raise UnmappableError("The user's tool cannot take away a file's last newline.")
        return self._edit(path, *as_edit(old.removesuffix("\n"), content.removesuffix("\n")))

    def _edit(self, path: str, old: str, new: str) -> Relay:
        if self._patches:
            # A patch takes whole lines, which only the file's text can give.
            text = self._reads.current.get(path, "")
            if not 0 <= text.find(old) == text.rfind(old):
                raise UnmappableError("That text is not just once in a fresh read of the file.")
            return self._write(path, text.replace(old, new))
        self._reads.forget(path)
        change = {"filePath": path, "oldString": old, "newString": new}
        return Relay(self._tools["edit"], change, _change)

    def _write_by_patch(self, path: str, old: str | None, new: str) -> Relay:
        # Observed: a patch ends each file with a newline, and an update drops a last blank line.
        if new[-1:] not in ("", "\n") or (old and f"\n{new}".endswith("\n\n")):
            raise UnmappableError("The user's tool can only write a text that ends in one newline.")
        if old is None:
            return self._patch("Add", path, _marked("+", new) if new else [])
        return self._update(path, old.removesuffix("\n"), new.removesuffix("\n"))

    def _update(self, path: str, old: str, new: str) -> Relay:
        """A read hides each CR, and a missing last newline. So grep is asked for two lines."""
        if "grep" not in self._tools:
            raise UnmappableError(_NO_ENDINGS)
        lines, (found, put) = old.split("\n"), as_edit(old, new)
        first, counts = old.count("\n", 0, old.find(found)), Counter(lines)
        # Grep stops at 100 matches.
        near = range(len(lines))[max(first - 1, 0) : first + found.count("\n") + 1]
        sample = min(near, key=lambda n: (counts[lines[n]], n < first), default=0)

        def patch(matches: str) -> Relay:
            end, last = (_ending(matches, n + 1, lines[n]) for n in (sample, len(lines) - 1))
            if not (end and last):
                raise UnmappableError(_ADDS_NEWLINE if last == "" else _NO_ENDINGS)
            hunk = ["@@", *_marked("-", found, end[:-1]), *_marked("+", put, end[:-1])]
            return self._patch("Update", path, hunk)

        search = {
            "pattern": f"^({escaped(lines[sample])}|{escaped(lines[-1])})\\r?$",
            "path": path,
            "include": "/" + escaped(re.split(r"[/\\]", path)[-1]),
        }
        return Relay(self._tools["grep"], search, then=patch)

    def _patch(self, action: str, path: str, lines: list[str]) -> Relay:
        if path != path.strip() or "\n" in path:
            raise UnmappableError("A patch cannot name that path.")
        patch = ["*** Begin Patch", f"*** {action} File: {path}", *lines, "*** End Patch"]
        return Relay(self._tools["apply_patch"], {"patchText": "\n".join(patch)}, _change)

    def _shell(self, command: str, cwd: str | None, seconds: float | None) -> Relay:
        self.files_may_change()
        timeout = max(round(1000 * seconds), 1) if seconds else None
        arguments = present(command=_WITH_EXIT_CODE.format(command), workdir=cwd, timeout=timeout)
        return Relay(self._tools["bash"], arguments, _output)
