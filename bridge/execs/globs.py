"""The model's globs. They have the syntax of .gitignore, and braces."""

import re
from collections.abc import Callable, Iterable

from pathspec import GitIgnoreSpec

from bridge.model.outcomes import ToolError

_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_PLAIN_NAME = re.compile(r"(?!.*\*\*)[\w.*-]+")
_MAX_GLOBS = 256
# Each is a place to backtrack from.
_MAX_WILDCARDS = 6
# No name holds it. Put after both a glob and a path, it keeps the glob from matching a folder.
_END = "\0"


def _expanded(globs: Iterable[str]) -> list[str]:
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
    return plain


def tree_matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """Matches relative paths, and all below them. Without / at any depth, and ! excludes."""
    plain = _expanded(globs)
    if plain and all(glob.startswith("!") for glob in plain):
        plain.insert(0, "*")
    try:
        return GitIgnoreSpec.from_lines(plain).match_file
    except (ValueError, re.error):
        raise ToolError("The glob is not valid.") from None


def file_matcher(glob: str) -> Callable[[str], bool]:
    """The same, but `src/*` stops at the files of src."""
    if glob.startswith("!"):
        return tree_matcher([glob])
    matches = tree_matcher(
        each if each.endswith(("/", "/**")) else each + _END for each in _expanded([glob])
    )
    return lambda path: matches(path + _END)


def name_globs(glob: str) -> list[str]:
    """The name of every file that matches also matches one of these. Empty if none are known."""
    names = [each.rpartition("/")[2] for each in _expanded([glob])]
    return names if "!" not in glob and all(map(_PLAIN_NAME.fullmatch, names)) else []
