"""Reads a workspace's rules, skills and subagents into a Briefing, and adds Git's state.

Their front matter looks like YAML, but rules often have `globs: *.py`, which no YAML parser takes.
"""

import os
import re
from pathlib import Path
from textwrap import dedent
from typing import Final

from attrs import frozen
from cachetools import LRUCache

from bridge.builtin_tools.context.project_files import ProjectFile, Survey, why
from bridge.builtin_tools.disk import in_thread, read_file
from bridge.builtin_tools.gate.judge import Gate
from bridge.builtin_tools.gate.patterns import GitSettings, escaped
from bridge.builtin_tools.git import git_settings, git_state
from bridge.builtin_tools.paths import Workspace
from bridge.model.briefing import Briefing, Rule, Skill
from bridge.model.json_text import whole_unicode
from bridge.model.limits import MIB
from bridge.model.outcomes import ToolError
from bridge.model.text import NotTextError, decode_text
from bridge.model.workspace import ProjectSubagent

_OPENING = re.compile(r"\s*+---[ \t]*+(?:\r\n?|\n)")
_CLOSING = re.compile(r"(?<![^\r\n])---[ \t]*+(?:\r\n?|\n|\Z)")
# A key, and its value with any lines that continue it.
_ENTRY = re.compile(r"""(?m)^["']?([\w$][\w .-]*+)["']?[ \t]*+:(.*+(?:\n(?:[ \t#\]-].*+)?$)*)""")
_STRAY = re.compile(r"(?m)^[ \t]*+[^#\s]")
_BLOCK = re.compile(r"\s*[>|][+\d-]*[ \t]*(?:#.*)?(?:\n|\Z)")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?>(?:[^']|'')*)'"""
# A quote opens only at the start of a value or of an item, and a comment only after a space.
_COMMENT = re.compile(rf"(?m)((?:^|[,\[-])[ \t]*+(?:{_QUOTED}))|(?<!\S)#.*")
# Up to a comma that is not inside braces.
_LIST_ITEM = re.compile(r"(?:\{[^{}]*+\}|[^,\n])+")
_MAX_CONTEXT_BYTES = MIB
_MAX_NAMED_PROBLEMS = 10

# By the workspace's root. Only the event loop uses it.
_surveys = LRUCache[Path, Survey](32)


def _plain(value: str) -> str:
    if block := _BLOCK.match(value):
        return re.sub(r"(?m)^#.*", "", value[block.end() :]).strip()
    return _COMMENT.sub(lambda found: found[1] or "", value).strip()


@frozen
class Page:
    """A Markdown file, split into its front matter and its body. It lasts while that is read."""

    body: str
    # By key in lower case, without -, _ and spaces, since people write alwaysApply in every way.
    _entries: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> "Page":
        """Split a file's text. Raises ToolError if its front matter is malformed."""
        if not (opening := _OPENING.match(text)):
            return cls(text, {})
        if not (closing := _CLOSING.search(text, opening.end())):
            raise ToolError("Its front matter has no closing line of ---.")
        head = dedent(re.sub(r"\r\n?", "\n", text[opening.end() : closing.start()]))
        if stray := _STRAY.search(_ENTRY.sub(lambda found: "\n" * found[0].count("\n"), head)):
            line = stray.string.count("\n", 0, stray.start()) + 1
            raise ToolError(f"Line {line} of its front matter is not KEY: VALUE.")
        entries: dict[str, str] = {}
        for key, value in _ENTRY.findall(head):
            if entries.setdefault(re.sub("[-_ ]", "", key.lower()), _plain(value)) != _plain(value):
                raise ToolError(f"Its front matter gives {key[:80]} twice.")
        return cls(text[closing.end() :], entries)

    def text(self, key: str) -> str:
        value = " ".join(self._entries.get(key, "").split())
        if not re.fullmatch(_QUOTED, value):
            return "" if value in ("null", "~") else value
        inner = value[1:-1]
        return inner.replace("''", "'") if value[0] == "'" else re.sub(r'\\(["\\])', r"\1", inner)

    def flag(self, key: str) -> bool:
        """Return a switch. Raises ToolError for a value that is neither true nor false."""
        value = self.text(key).lower()
        if value not in ("true", "yes", "on", "false", "no", "off", ""):
            raise ToolError(f"In its front matter, {key} must be true or false.")
        return value in ("true", "yes", "on")

    def items(self, key: str) -> list[str]:
        """Return a list that is written in brackets, with dashes, or with commas alone."""
        listed = re.sub(r"(?s)^\[(.*)\]$", r"\1", self.text(key) and self._entries[key])
        found = (item.strip().removeprefix("- ") for item in _LIST_ITEM.findall(listed))
        return list(filter(None, (item.strip(" \t\"'") for item in found)))


def _scoped(scope: str, globs: list[str]) -> list[str]:
    """Return globs that start at the subfolder `scope`. With none given, all of it is meant."""
    if not scope:
        return globs
    folder, scoped = escaped(scope).replace("\\ ", " "), []
    for glob in globs:
        sign, glob = "!" * glob.startswith("!"), glob.removeprefix("!")
        depth = "" if "/" in glob.rstrip("/") else "**/"
        scoped.append(f"{sign}{folder}/{depth}{glob.removeprefix('./').lstrip('/')}")
    return scoped or [f"{folder}/**"]


def _rule(file: ProjectFile, page: Page) -> Rule:
    rule = Rule(whole_unicode(str(file.path)), page.body)
    is_always = file.kind == "instructions" or page.flag("alwaysapply")
    globs = [] if is_always else page.items("globs")
    if globs or (is_always and file.scope):
        return rule._replace(applies="to_globs", globs=tuple(_scoped(file.scope, globs)))
    if is_always:
        return rule
    description = page.text("description")
    applies: Final = "as_described" if description else "when_attached"
    return rule._replace(applies=applies, description=description)


class _Reader:
    """Reads a project's files into one Briefing. A file goes whole, or is named in `problems`."""

    def __init__(self, workspace: Workspace, gate: Gate) -> None:
        self._workspace = workspace
        self._gate = gate
        # Files by their real paths and skills by their names, each with its scope.
        self._seen: set[tuple[Path | str, str]] = set()
        self._size = 0
        self.briefing = Briefing()
        self.problems: list[str] = []

    def add(self, file: ProjectFile) -> None:
        try:
            if (text := self._read(file)) is not None:
                self._take(file, text)
        except (OSError, ToolError, NotTextError) as error:
            self.leave_out(file.path, why(error))

    def leave_out(self, path: Path, reason: str) -> None:
        self.problems.append(f"{self._workspace.shown(path)} is left out. {reason}")

    def _read(self, file: ProjectFile) -> str | None:
        given, workspace = str(file.path), self._workspace
        if not os.path.lexists(given) or any(map(self._gate.keeps_back, workspace.names_of(given))):
            return None
        path = workspace.locate(given, to_read=True)
        # CLAUDE.md is often a link to AGENTS.md.
        if (path, file.scope) in self._seen:
            return None
        self._seen.add((path, file.scope))
        data, size = read_file(path, _MAX_CONTEXT_BYTES)
        if size > len(data):
            raise ToolError("It is larger than 1 MiB.")
        if "\0" in (text := decode_text(data, "It")):
            raise ToolError("It has the byte 0x00. Save it as UTF-8.")
        return text

    def _make_room(self, *texts: str) -> None:
        size = self._size + sum(len(text.encode()) for text in texts)
        if size > _MAX_CONTEXT_BYTES:
            raise ToolError("With it, the project's instructions would be larger than 1 MiB.")
        self._size = size

    def _take(self, file: ProjectFile, text: str) -> None:
        page = Page(text, {}) if file.kind == "instructions" else Page.parse(text)
        if file.kind == "skill":
            self._take_skill(file, page)
        elif file.kind == "subagent":
            self._take_subagent(file, page)
        else:
            rule = _rule(file, page)
            self._make_room(text)
            self.briefing.rules.append(rule)

    def _take_skill(self, file: ProjectFile, page: Page) -> None:
        name = page.text("name") or whole_unicode(file.path.parent.name)
        if (name, file.scope) in self._seen:
            return
        self._seen.add((name, file.scope))
        if page.flag("disablemodelinvocation"):
            return
        description = page.text("description")
        # The service has no known field for these.
        if globs := _scoped(file.scope, page.items("paths")):
            description += f" (Only for work on these files: {', '.join(globs)})"
        self._make_room(name, description)
        folder, path = whole_unicode(str(file.path.parent)), whole_unicode(str(file.path))
        self.briefing.skills.append(Skill(name, description.strip(), folder, path))

    def _take_subagent(self, file: ProjectFile, page: Page) -> None:
        name = page.text("name") or whole_unicode(file.path.stem)
        if any(agent.name == name for agent in self.briefing.subagents):
            raise ToolError(f"Another subagent is named {name[:80]}.")
        self._make_room(page.text("description"), page.body)
        agent = ProjectSubagent(
            name,
            page.text("description"),
            page.body,
            page.text("model") or None,
            path=whole_unicode(str(file.path)),
            readonly=page.flag("readonly"),
        )
        self.briefing.subagents.append(agent)


def _brief(workspace: Workspace, git: GitSettings, kept: Survey | None) -> tuple[_Reader, Survey]:
    gate = Gate(workspace)
    reader, basis = _Reader(workspace, gate), (gate.denials, workspace.hidden, git)
    survey = kept if kept and kept.is_current(basis) else Survey.of(workspace, gate, git, basis)
    if survey.problem:
        reader.problems.append(f"Rules in subfolders may be left out. {survey.problem}")
    for file in survey.files(workspace, reader.leave_out):
        reader.add(file)
    return reader, survey


async def briefing_for(workspace: Workspace) -> tuple[Briefing, str]:
    """Return the project's files and Git's state, and words on anything that is left out."""
    briefing, problems, lacking = Briefing(), [], "The project's rules and Git's status are"
    try:
        git, kept = await git_settings(workspace), _surveys.get(workspace.root)
        reader, _surveys[workspace.root] = await in_thread(_brief, workspace, git, kept)
        briefing, problems, lacking = reader.briefing, reader.problems, "Git's status is"
        briefing.git = await git_state(workspace)
    except (OSError, ToolError) as error:
        problems.append(f"{lacking} left out. {why(error)}")
    more = len(problems) - _MAX_NAMED_PROBLEMS
    return briefing, " ".join(problems[:_MAX_NAMED_PROBLEMS]) + f" And {more} more." * (more > 0)
