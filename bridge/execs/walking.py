"""Walks a workspace as ripgrep does: by its ignore files, and never through a link."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from bridge.execs.disk import read_file
from bridge.model.limits import MIB
from bridge.model.outcomes import ToolError

# Later ones win.
_IGNORE_FILES = (".gitignore", ".ignore")
_ROOT_IGNORE_FILES = (".cursorignore", ".git/info/exclude")
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_MAX_GLOBS = 256
# Each is a place to backtrack from.
_MAX_WILDCARDS = 6

_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


def glob_matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Matches relative paths. A glob without / matches at any depth, and ! excludes."""
    waiting = list(globs)
    plain: list[str] = []
    while waiting and len(waiting) + len(plain) <= _MAX_GLOBS:
        glob = waiting.pop(0)
        if braces := _BRACES.search(glob):
            before, after = glob[: braces.start()], glob[braces.end() :]
            waiting[:0] = [before + choice + after for choice in braces[1].split(",")]
        else:
            plain.append(re.sub(r"^(!?)\./", r"\1/", glob))
    if waiting or any(len(re.findall(r"\*+", glob)) > _MAX_WILDCARDS for glob in plain):
        raise ToolError("The glob has too many alternatives or wildcards.")
    if plain and all(glob.startswith("!") for glob in plain):
        plain.insert(0, "*")
    try:
        return GitIgnoreSpec.from_lines(plain).match_file
    except (ValueError, re.error):
        raise ToolError("The glob is not valid.") from None


def _is_valid(line: str) -> bool:
    with suppress(ValueError, re.error):
        return GitIgnoreSpec.from_lines([line]) is not None
    return False


def _rules_in(folder: Path, root: Path) -> _Rules:
    lines: list[str] = []
    for name in (_ROOT_IGNORE_FILES if folder == root else ()) + _IGNORE_FILES:
        with suppress(OSError, ToolError):
            lines += read_file(folder / name, MIB)[0].decode("utf-8-sig", "replace").splitlines()
    return ((folder, GitIgnoreSpec.from_lines(filter(_is_valid, lines))),) if lines else ()


def _is_ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for base, spec in reversed(rules):
        relative = "/".join(path.parts[len(base.parts) :])
        verdict = spec.check_file(relative + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def walk(
    root: Path, start: Path, skip: Callable[[Path], bool], depth: float = float("inf")
) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Each folder with its entries by name, nearest first. Only `start` can raise OSError."""
    above = [folder for folder in reversed(start.parents) if folder.is_relative_to(root)]
    inherited = tuple(rule for folder in above for rule in _rules_in(folder, root))
    waiting = deque([(start, inherited, 1)])
    while waiting:
        folder, rules, level = waiting.popleft()
        rules += _rules_in(folder, root)
        kept = []
        with suppress(*[OSError] * (folder != start)), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
                if (
                    entry.name != ".git"
                    and not skip(path)
                    and not _is_ignored(path, is_folder, rules)
                ):
                    kept.append(entry)
                    if is_folder and level < depth:
                        waiting.append((path, rules, level + 1))
        yield folder, kept
