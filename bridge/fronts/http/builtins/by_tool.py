"""Built-in calls for a client that has a tool for each job, as opencode does."""

import re
import shlex
import sys
from collections.abc import Callable
from functools import partial

from attrs import evolve

from bridge.fronts.http.builtins import renderings
from bridge.fronts.http.builtins.matching import Match
from bridge.fronts.http.builtins.relay import Relay, UnmappableError
from bridge.model.content import JsonObject

_REMEMBERED_READS = 32


def _shared(one: list[str], other: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def as_edit(old: str, new: str) -> tuple[str, str]:
    """A few whole lines that are found once in `old`, and what they become in `new`."""
    before, after = old.split("\n"), new.split("\n")
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    # An unchanged line on each side, so that lines can be added and removed too.
    context = 1
    while True:
        head, tail, context = max(head - context, 0), max(tail - context, 0), 2 * context
        found, put = ("\n".join(lines[head : len(lines) - tail]) for lines in (before, after))
        if not (head or tail) or (found.strip() and old.find(found) == old.rfind(found)):
            return found, put


class ByTool:
    def __init__(self, matches: dict[str, Match], *, is_opencode: bool) -> None:
        self._matches = matches
        self._is_opencode = is_opencode
        # What opencode's read gave, by path: the file, but for its line endings.
        self._seen: dict[str, str] = {}

    def forget_reads(self) -> None:
        """A file may have changed since, and an edit of what was read would then miss."""
        self._seen.clear()

    def relay(self, name: str, given: JsonObject) -> Relay:
        path = given.get("path")
        match name:
            case "read":
                return self._read(given["path"], given.get("offset"), given.get("limit"))
            case "write" if "encoding" not in given:
                return self._write(given["path"], given["content"])
            case "edit" if len(given["edits"]) == 1:
                return self._edit(given["path"], *given["edits"][0].values())
            case "ls" if self._is_opencode and "ls" not in self._matches:
                return self._use("read", renderings.opencode_folder, path=path)
            case "ls" | "delete":
                return self._use(name, path=path)
            case "grep" if not given.keys() & {"type", "multiline"}:
                return self._grep(given)
            case "glob":
                read_back = renderings.opencode_files
                return self._use(name, read_back, pattern=given["pattern"], path=path)
            case "shell" if "background" not in given:
                return self._shell(given["command"], given.get("cwd"), given.get("timeout"))
            case "fetch":
                return self._use(name, url=given["url"])
        raise UnmappableError(f"No tool of the user's can do this {name} as it was asked for.")

    def _use(self, job: str, read_back: Callable[[str], str] = str, **values: object) -> Relay:
        """`read_back` is for opencode's renderings."""
        if not (found := self._matches.get(job)):
            raise UnmappableError(f"The built-in {job} is not available here.")
        if "path" in values and "path" in found.parameters:
            values["path"] = values["path"] or "."
        return Relay(found.tool, found.fill(**values), read_back if self._is_opencode else str)

    def _takes(self, job: str, *names: str) -> bool:
        return job in self._matches and self._matches[job].parameters.keys() >= set(names)

    def _read(self, path: str, offset: int | None, limit: int | None) -> Relay:
        if (offset or 0) < 0:
            raise UnmappableError("The user's read tool cannot count lines from the end.")
        cut_here = not self._takes("read", "offset", "limit")
        span = {} if cut_here else {"offset": offset, "limit": limit}

        def read_back(text: str) -> str:
            if self._is_opencode or renderings.is_opencode_file(text):
                text = renderings.opencode_file(text, ranged=bool(span.get("limit")))
                if not (offset or limit):
                    self._seen[path] = text
                    if len(self._seen) > _REMEMBERED_READS:
                        del self._seen[next(iter(self._seen))]
            else:
                text = renderings.plain_file(text, first_line=span.get("offset") or 1)
            if cut_here:
                return "".join(re.findall(r".*\n|.+", text)[(offset or 1) - 1 :][:limit])
            return text

        return evolve(self._use("read", str, path=path, **span), read_back=read_back)

    def _write(self, path: str, content: str) -> Relay:
        # The agent edits by reading and writing back. Written whole, the file would lose its
        # CRLFs and gain a last LF, so only the change is applied.
        if not (old := self._seen.pop(path, "")).strip():
            return self._use("write", renderings.opencode_change, path=path, content=content)
        return self._edit(path, *as_edit(old.removesuffix("\n"), content.removesuffix("\n")))

    def _edit(self, path: str, old: str, new: str) -> Relay:
        self._seen.pop(path, None)
        return self._use("edit", renderings.opencode_change, path=path, old=old, new=new)

    def _shell(self, command: str, cwd: str | None, seconds: float | None) -> Relay:
        if cwd and not self._takes("shell", "cwd") and sys.platform != "win32":
            command, cwd = f"cd -- {shlex.quote(cwd)} && {{\n{command}\n}}", None
        # Only opencode is known to count in milliseconds.
        is_timed = self._is_opencode and self._takes("shell", "timeout")
        timeout = max(round(1000 * seconds), 1) if seconds and is_timed else None
        return self._use("shell", command=command, cwd=cwd, timeout=timeout)

    def _grep(self, given: JsonObject) -> Relay:
        pattern = given["pattern"]
        if given.get("literal"):
            pattern = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", pattern)
        if given.get("ignore_case"):
            pattern = f"(?i){pattern}"
        read_back = partial(renderings.opencode_hits, mode=given.get("output_mode", "content"))
        where = {"path": given.get("path"), "glob": given.get("glob")}
        return self._use("grep", read_back, pattern=pattern, **where)
