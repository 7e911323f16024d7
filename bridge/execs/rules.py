"""A workspace's instructions for agents: AGENTS.md, Cursor's rules, and skills. It all blocks."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from attrs import Factory, define

from bridge.agent.run_request import USER_RULE
from bridge.execs.disk import read_file
from bridge.execs.ignoring import IgnoreFiles
from bridge.execs.paths import Workspace
from bridge.execs.text import Document
from bridge.execs.walking import walk
from bridge.model.json_text import whole_unicode
from bridge.model.limits import KIB
from bridge.model.outcomes import ToolError
from bridge.pb.context_pb2 import RequestContext

_SKILL_FOLDERS = (".cursor/skills", ".agents/skills", ".claude/skills")
_MAX_FILE_BYTES = 64 * KIB
_MAX_CONTEXT_BYTES = 512 * KIB
_MAX_DEPTH = 5
_MAX_FOLDERS = 1000
_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(.*?\n)??---[ \t]*(?:\r?\n|$)", re.DOTALL)
# A key, and its value with any lines that continue it.
_ENTRY = re.compile(r"(?m)^(\w+):(.*(?:\n[ \t-].*)*)")
# Up to a comma that is not inside braces.
_LIST_ITEM = re.compile(r"(?:\{[^{}]*\}|[^,\n])+")

_Stamp = tuple[int, int, int] | None


def _stamp(path: Path) -> _Stamp:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None


def _split(text: str) -> tuple[dict[str, str], str]:
    """Rules often have `globs: *.py`, which no YAML parser takes."""
    front = _FRONT_MATTER.match(text)
    if front is None:
        return {}, text
    entries = {key: value.strip() for key, value in _ENTRY.findall(front[1] or "")}
    return entries, text[front.end() :]


def _scalar(value: str) -> str:
    return " ".join(re.sub(r"^[>|][+-]?", "", value).split()).strip("\"'")


def _rule_type(front: dict[str, str]) -> dict[str, Any]:
    listed = re.sub(r"(?s)^\[(.*)\]$", r"\1", front.get("globs", ""))
    items = (_scalar(item.strip().removeprefix("- ")) for item in _LIST_ITEM.findall(listed))
    if not front or _scalar(front.get("alwaysApply", "")).lower() == "true":
        return {"always": {}}
    if globs := list(filter(None, items)):
        return {"file_globbed": {"globs": globs}}
    if description := _scalar(front.get("description", "")):
        return {"agent_fetched": {"description": description}}
    return {"manually_attached": {}}


@define
class Scan:
    context: RequestContext = Factory(RequestContext)
    # Of every folder and file that was looked at. Checking these is cheaper than a new scan.
    _stamps: dict[Path, _Stamp] = Factory(dict)

    @classmethod
    def of(cls, workspace: Workspace) -> "Scan":
        scan, root = cls(), workspace.root
        ignored = IgnoreFiles(root, root)

        def skip(start: Path, path: Path, is_folder: bool) -> bool:
            # The named folders count even where they are ignored.
            return workspace.hides(path) or (start == root and ignored.ignore(path, is_folder))

        for start in (root, root / ".cursor/rules", *(root / name for name in _SKILL_FOLDERS)):
            scan._stamps[start] = _stamp(start)
            with suppress(OSError, ToolError):
                workspace.locate(str(start))
                folders = walk(start, partial(skip, start), _MAX_DEPTH)
                for _, (folder, entries) in zip(range(_MAX_FOLDERS), folders, strict=False):
                    scan._stamps[folder] = _stamp(folder)
                    for entry in entries:
                        if entry.name.endswith((".md", ".mdc", ".cursorrules")):
                            scan._consider(workspace, Path(entry.path))
        scan._consider(workspace, root / "AGENTS.md")
        scan._stamps |= {path: _stamp(path) for path in ignored.files}
        return scan

    def is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def _consider(self, workspace: Workspace, path: Path) -> None:
        name, where = f"/{workspace.shown(path)}", whole_unicode(str(path))
        is_rule = "/.cursor/rules/" in name and path.suffix in (".md", ".mdc")
        is_skill = path.name == "SKILL.md" and any(f"/{each}/" in name for each in _SKILL_FOLDERS)
        is_plain = path.name == "AGENTS.md" or name == "/.cursorrules"
        if not (is_rule or is_skill or is_plain) or (text := self._read(workspace, path)) is None:
            return
        front, body = ({}, text) if is_plain else _split(text)
        if is_skill:
            self.context.skill_options.skill_descriptors.add(
                name=_scalar(front.get("name", "")) or whole_unicode(path.parent.name),
                description=_scalar(front.get("description", "")),
                folder_path=whole_unicode(str(path.parent)),
                readme_file_path=where,
                enabled=True,
            )
            return
        kind = _rule_type(front)
        scope = name.partition("/.cursor/")[0] if is_rule else name.rpartition("/")[0]
        if scope and "always" in kind:
            kind = {"file_globbed": {"globs": [f"{scope[1:]}/**"]}}
        self.context.rules.add(full_path=where, content=body, type=kind, source=USER_RULE)

    def _read(self, workspace: Workspace, path: Path) -> str | None:
        if path in self._stamps or self.context.ByteSize() > _MAX_CONTEXT_BYTES:
            return None
        self._stamps[path] = _stamp(path)
        with suppress(OSError, ToolError):
            data, size = read_file(workspace.locate(str(path)), _MAX_FILE_BYTES)
            if document := Document.decode(data, is_whole=size == len(data)):
                return document.text + "\n[The rest of this file was cut.]" * (size > len(data))
        return None
