"""Finds the files through which Git can be made to run a program. These calls block."""

import os
import re
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path

from attrs import Factory, define

from bridge.execs.paths import Workspace, config_folders, is_within, real, with_home
from bridge.execs.repositories import is_repository
from bridge.model.limits import MIB

# core.hooksPath, core.worktree, and an include's path. A submodule's is only in .gitmodules.
_POINTER = re.compile(r'(?im)^\s*(?:\[[^\]\n]*\]\s*)?(hookspath|worktree|path)\s*=\s*"?([^"\n#;]+)')
_SUBMODULE = re.compile(r'(?im)^\s*\[submodule\s+"(.+)"\]')
_SETTINGS = ("config", "config.worktree", "commondir")
_MAX_INCLUDES = 32
_MAX_FOLDERS = 2000
_MAX_VISITS = 10 * _MAX_FOLDERS


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return os.fsdecode(file.read(MIB))
    return ""


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(islice(folder.iterdir(), _MAX_FOLDERS))
    return []


def _has_git_files(folder: Path) -> bool:
    settings = (folder / name for name in _SETTINGS)
    return os.path.lexists(folder / "HEAD") or any(map(os.path.isfile, settings))


def _git_folders(top: Path) -> list[Path]:
    """`top`, and those of its submodules and worktrees.

    A command can remove a HEAD, or plant one on the way to a submodule. It cannot change a
    config, so the submodules that one names count whatever they look like, and come first.
    """
    named = [top]
    for folder in named:
        names = _SUBMODULE.findall(_text(folder / "config"))[: _MAX_FOLDERS - len(named)]
        named += filter(os.path.isdir, (folder / "modules" / name for name in names))
    found, waiting = [], [top]
    for folder in islice(waiting, _MAX_VISITS):
        if folder == top or _has_git_files(folder):
            found.append(folder)
            waiting += _children(folder / "modules") + _children(folder / "worktrees")
        else:
            # A submodule's name can have several parts.
            waiting += filterfalse(os.path.islink, _children(folder))
    return list(dict.fromkeys(named + found))


@define
class GitFiles:
    """Of the repository that the workspace is in, its submodules, and those one level down."""

    workspace: Workspace
    folders: list[Path] = Factory(list)
    # Inside the workspace. Some may not exist.
    guarded: set[Path] = Factory(set)

    @classmethod
    def of(cls, workspace: Workspace) -> "GitFiles":
        found = cls(workspace)
        root, variable = workspace.root, os.environ.get("GIT_CONFIG_GLOBAL")
        for tree in [root, *root.parents, *_children(root)]:
            if is_repository(tree) and not tree.is_symlink():
                found._add_tree(tree)
        configs = [with_home("~/.gitconfig"), *(each / "git/config" for each in config_folders())]
        for config in [*configs, Path(variable)] if variable else configs:
            found._add_config(config, root)
        return found

    def guards(self, path: Path) -> bool:
        """The file tools ask before any change inside any .git, however deep."""
        parts = path.relative_to(self.workspace.root).parts
        in_git = any(part.casefold().rstrip(". ") in (".git", "git~1") for part in parts)
        return in_git or any(is_within(path, each) for each in [*self.guarded, *self.folders])

    def _guard(self, path: Path) -> None:
        root, paths = self.workspace.root, [real(path)]
        # A link can be swapped for another unless its folder is guarded too.
        if os.path.islink(path) and real(path.parent) != root:  # noqa: PTH114 - it never raises
            paths.append(real(path.parent))
        self.guarded.update(each for each in paths if each.is_relative_to(root))

    def _add_tree(self, tree: Path) -> None:
        folder = tree / ".git"
        if pointer := _text(folder).partition("gitdir:")[2].strip():
            self._guard(folder)
            folder = tree / pointer.replace("\0", "")
        # A linked worktree takes its config from the main one, with hooksPath relative to itself.
        if common := _text(folder / "commondir").strip().replace("\0", ""):
            self._add_config(real(folder / common) / "config", tree)
        for each in _git_folders(real(folder)):
            if each not in self.folders and len(self.folders) < _MAX_FOLDERS:
                self.folders.append(each)
                self._add_hooks(each / "hooks")
                for name in _SETTINGS:
                    self._add_config(each / name, tree)

    def _add_hooks(self, folder: Path) -> None:
        for path in [folder, *filter(os.path.islink, _children(folder))]:
            self._guard(path)

    def _add_config(self, config: Path, tree: Path) -> None:
        waiting = [config]
        for config in islice(waiting, _MAX_INCLUDES):
            self._guard(config)
            for key, value in _POINTER.findall(_text(config).replace("\0", "")):
                target = with_home(value.strip())
                if key.lower() == "path":
                    waiting.append(config.parent / target)
                elif key.lower() == "worktree":
                    # A submodule's. Its .git file says which config `git status` above it obeys.
                    tree = real(config.parent / target)
                    if (tree / ".git").is_file():
                        self._guard(tree / ".git")
                else:
                    self._add_hooks(tree / target)
