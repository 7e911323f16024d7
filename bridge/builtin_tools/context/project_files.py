"""Finds the files in which a project, or its user, instructs agents. These calls block."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from attrs import Factory, define

from bridge.builtin_tools.disk import stop_if_cancelled
from bridge.builtin_tools.gate.judge import Gate
from bridge.builtin_tools.gate.patterns import GitSettings, IgnoreFiles
from bridge.builtin_tools.paths import Workspace, is_within, real, walk, with_home
from bridge.model.outcomes import ToolError
from bridge.system.files import cause

_MAX_FOLDERS = 20_000
_AGENT_FOLDERS = (".cursor", ".agents", ".claude", ".codex")
_AT_THE_ROOT = ("AGENTS.md", "CLAUDE.md", ".cursorrules")
_MAX_FOLDERS_OF_RULES = 2000

Kind = Literal["instructions", "rule", "skill", "subagent"]
_Stamp = tuple[int, int, int] | None
# Is told of a folder that is not looked into, and why.
LeaveOut = Callable[[Path, str], None]


class ProjectFile(NamedTuple):
    kind: Kind
    path: Path
    # The folder that it applies to, relative to the workspace. Empty for all of it.
    scope: str = ""


def why(error: Exception) -> str:
    return f"The cause: {cause(error)}." if isinstance(error, OSError) else str(error)


def _stamp(path: str) -> _Stamp:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116 - a Path for each folder is slow
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return None


def _files_below(
    start: Path, wanted: str, within: Path | None, leave_out: LeaveOut
) -> Iterator[Path]:
    """Yield the files that match `wanted`. Links are followed if they stay `within`.

    A folder that leads elsewhere is given like a file, so that the failure to read it is told.
    """
    waiting = deque([start])
    seen: set[Path] = set()
    while waiting and len(seen) < _MAX_FOLDERS_OF_RULES:
        folder = waiting.popleft()
        try:
            paths, target = sorted(folder.iterdir()), real(folder)
            if target in seen:
                continue
            seen.add(target)
            if within and not target.is_relative_to(within):
                yield folder
                continue
            found = [path for path in paths if path.match(wanted)]
            yield from found
            # What is below a skill is its own material.
            if not (found and wanted == "SKILL.md"):
                # What cannot be looked at may be a folder, and fails above with its reason.
                waiting += (it for it in paths if not (it.match(wanted) or os.path.isfile(it)))  # noqa: PTH113 - it never raises
                waiting += filter(os.path.isdir, found)
        except (FileNotFoundError, NotADirectoryError):
            # An editor's lock file, such as .#name, is a link to nowhere too.
            if folder.is_symlink() and not folder.exists() and not folder.name.startswith(".#"):
                leave_out(folder, "It is a link to nothing.")
        except OSError as error:
            leave_out(folder, why(error))
    if waiting:
        limit = f"Only {_MAX_FOLDERS_OF_RULES:,} folders are looked into."
        leave_out(waiting[0], f"{limit} Those after it are left out too.")


def users_skills(hidden: tuple[Path, ...]) -> tuple[tuple[Path, ...], tuple[tuple[Path, str], ...]]:
    """Return the folders of the user's own skills, and those that were not looked into, with why.

    Of the hidden folders, only ~/.cursor counts.
    """
    unlisted: dict[Path, str] = {}
    tops = (with_home("~") / name / "skills" for name in _AGENT_FOLDERS)
    files = (it for top in tops for it in _files_below(top, "SKILL.md", None, unlisted.__setitem__))
    found = dict.fromkeys(real(file.parent) for file in files)
    others = [path for path in hidden if real(path) != real(with_home("~/.cursor"))]

    def counts(folder: Path) -> bool:
        return not any(is_within(folder, path) for path in others)

    return tuple(filter(counts, found)), tuple(it for it in unlisted.items() if counts(it[0]))


@define
class Survey:
    """The folders of a workspace that hold instructions. It is kept until one that it saw changes.

    It holds only places, so the files are read, and put to the gate, anew for each run.
    """

    # The denials, hidden paths and Git settings that the walk obeyed. None if it failed.
    basis: object
    # Each AGENTS.md below the root, and each folder such as .cursor, nearest first.
    _places: list[Path] = Factory(list)
    # The state of each folder and file that was seen. Checking these is cheaper than a new walk.
    _stamps: dict[str, _Stamp] = Factory(dict)
    # Why it may lack something.
    problem: str = ""

    @classmethod
    def of(cls, workspace: Workspace, gate: Gate, git: GitSettings, basis: object) -> "Survey":
        survey = cls(basis)
        try:
            survey._walk(workspace.root, gate, IgnoreFiles(workspace.root, workspace.root, git))
        except ToolError as error:
            survey.problem, survey.basis = error.problem.text, None
        return survey

    def _walk(self, root: Path, gate: Gate, ignored: IgnoreFiles) -> None:
        def skip(path: str, is_folder: bool) -> bool:
            # These count even where Git ignores them, as many projects have it do.
            is_agents = path.rpartition(os.sep)[2] in _AGENT_FOLDERS
            if gate.withholds(path, is_folder) or (
                not is_agents and ignored.ignores(path, is_folder)
            ):
                return True
            if is_agents or not is_folder:
                self._places.append(Path(path))
            return is_agents

        for count, (folder, _) in enumerate(
            walk(root, skip, only={"AGENTS.md", *_AGENT_FOLDERS}), 1
        ):
            stop_if_cancelled()
            self._stamps[folder] = _stamp(folder)
            if count > _MAX_FOLDERS:
                self.problem = f"Only the nearest {_MAX_FOLDERS:,} folders were looked into."
                break
        self._stamps.update(
            (file, _stamp(file)) for file in {*ignored.files, *map(str, gate.files)}
        )

    def is_current(self, basis: object) -> bool:
        stamps = self._stamps.items()
        return basis == self.basis and all(_stamp(path) == stamp for path, stamp in stamps)

    def files(self, workspace: Workspace, leave_out: LeaveOut) -> Iterator[ProjectFile]:
        """Yield the files, the root's first, so that the nearer of two has the last word."""
        root = workspace.root
        for name in _AT_THE_ROOT:
            yield ProjectFile("instructions", root / name)
        for place in dict.fromkeys([*(root / name for name in _AGENT_FOLDERS), *self._places]):
            scope = "" if place.parent == root else workspace.shown(place.parent)
            if place.name == "AGENTS.md":
                yield ProjectFile("instructions", place, scope)
                continue
            wanted: list[tuple[Kind, str, str]] = [("skill", "skills", "SKILL.md")]
            if place.name == ".cursor":
                wanted.append(("rule", "rules", "*.mdc"))
            if place == root / ".cursor":
                wanted.append(("subagent", "agents", "*.md"))
            for kind, folder, name in wanted:
                for path in _files_below(place / folder, name, root, leave_out):
                    if real(path) not in workspace.skills:
                        yield ProjectFile(kind, path, scope)
        for unlisted in workspace.unlisted:
            leave_out(*unlisted)
        for skill in workspace.skills:
            yield ProjectFile("skill", skill / "SKILL.md")
