"""Which files the ignore files keep out of a listing or a search. These calls block."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from bridge.execs.disk import read_file
from bridge.execs.repositories import is_repository
from bridge.model.limits import MIB
from bridge.model.outcomes import ToolError


class _Rule(NamedTuple):
    folder: Path
    spec: GitIgnoreSpec
    # Git's own do not reach into another repository.
    is_gits: bool
    file: Path


# Later ones win.
_Rules = tuple[_Rule, ...]


def _is_valid(line: str) -> bool:
    with suppress(ValueError, re.error):
        return GitIgnoreSpec.from_lines([line]) is not None
    return False


def _read(folder: Path, name: str) -> _Rules:
    with suppress(OSError, ToolError):
        lines = read_file(folder / name, MIB)[0].decode("utf-8-sig", "replace").splitlines()
        spec = GitIgnoreSpec.from_lines(filter(_is_valid, lines))
        return (_Rule(folder, spec, name.startswith(".git"), folder / name),)
    return ()


def _entering(folder: Path, rules: _Rules) -> _Rules:
    if is_repository(folder):
        rules = (*(rule for rule in rules if not rule.is_gits), *_read(folder, ".git/info/exclude"))
    return rules + _read(folder, ".gitignore") + _read(folder, ".ignore")


def _match(rules: _Rules, path: Path, is_folder: bool) -> bool:
    for folder, spec, *_ in reversed(rules):
        relative = "/".join(path.parts[len(folder.parts) :])
        verdict = spec.check_file(relative + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


class IgnoreFiles:
    """For what is under `start`.

    The folders above the workspace count only in a repository. A folder that is asked for is
    looked into even if it is ignored, unless .cursorignore says so, which nothing overrides.
    """

    def __init__(self, root: Path, start: Path) -> None:
        self._private = _read(root, ".cursorignore") if start.is_relative_to(root) else ()
        self._start = start if start.is_dir() else start.parent
        way = [*reversed(self._start.parents), self._start]
        if not any(map(is_repository, way)):
            way = [folder for folder in way if folder.is_relative_to(root)]
        rules: _Rules = ()
        # Whether `start` is a part of a repository, so that Git's rules from above apply to it.
        self.is_in_repository = False
        for folder in way:
            if _match(rules, folder, True):
                rules, self.is_in_repository = (), False
            rules = _entering(folder, rules)
            self.is_in_repository |= is_repository(folder)
        # The folders whose rules apply though ripgrep, outside a repository, does not read them.
        self.above = {rule.folder for rule in rules if not self.is_in_repository} - {self._start}
        self._rules = {self._start: rules}

    def _rules_in(self, folder: Path) -> _Rules:
        if folder not in self._rules:
            known = self._start
            for part in folder.relative_to(known).parts:
                outer, known = known, known / part
                if known not in self._rules:
                    self._rules[known] = _entering(known, self._rules[outer])
        return self._rules[folder]

    @property
    def files(self) -> set[Path]:
        """Those whose rules have counted so far."""
        return {rule.file for rules in (self._private, *self._rules.values()) for rule in rules}

    def is_private(self, path: Path, is_folder: bool = False) -> bool:
        return _match(self._private, path, is_folder)

    def ignore(self, path: Path, is_folder: bool = False) -> bool:
        rules = self._rules_in(path.parent)
        return self.is_private(path, is_folder) or _match(rules, path, is_folder)
