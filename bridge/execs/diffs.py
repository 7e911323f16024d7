"""Unified diffs. Only the part that differs is split into lines, since a file can be huge."""

import difflib
import re

from bridge.execs.text import split_lines
from bridge.model.limits import KIB, MIB
from bridge.model.outcomes import line_count

_MAX_DIFF_CHARACTERS = 256 * KIB
# Matching lines takes quadratic time at worst. Past these, all between the changes is replaced.
_MAX_COMPARED_CHARACTERS = MIB
_MAX_COMPARED_LINES = 10_000
_CONTEXT_LINES = 3


def _shared_length(old: str, new: str) -> int:
    length, most = 0, min(len(old), len(new))
    for step in (64 * KIB, 256, 1):
        while length + step <= most and old.startswith(new[length : length + step], length):
            length += step
    return length


def _differing(old: str, new: str) -> tuple[int, str, str]:
    """How many lines come first, and each side from the first change to the last, with context."""
    start = _shared_length(old, new)
    end = len(old) - _shared_length(old[start:][::-1], new[start:][::-1])
    start = old.rfind("\n", 0, start) + 1
    for _ in range(_CONTEXT_LINES):
        start = old.rfind("\n", 0, max(start - 1, 0)) + 1
    for _ in range(_CONTEXT_LINES + 1):
        end = old.find("\n", end) + 1 or len(old)
    return old.count("\n", 0, start), old[start:end], new[start : end + len(new) - len(old)]


def _hunks(old: str, new: str) -> tuple[list[str], bool]:
    """With whether some lines are left out."""
    skipped, old, new = _differing(old, new)
    counts, is_huge = (line_count(old), line_count(new)), len(old + new) > _MAX_COMPARED_CHARACTERS
    if is_huge or min(counts) > _MAX_COMPARED_LINES:
        # Each side gets its share, or a long removal would hide all that is added.
        room = _MAX_DIFF_CHARACTERS // 4
        before, after = (f"{min(count, 1)},{count}" for count in counts)
        lines = [f"@@ -{before} +{after} @@\n"]
        for sign, text in (("-", old), ("+", new)):
            lines += [sign + line.removesuffix("\n") + "\n" for line in split_lines(text[:room])]
        is_cut = max(len(old), len(new)) > room
    else:
        lines = list(difflib.unified_diff(split_lines(old), split_lines(new), n=_CONTEXT_LINES))[2:]
        is_cut = False
    return [
        re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
        if line.startswith("@@")
        else line
        for line in lines
    ], is_cut


def unified_diff(name: str, old: str | None, new: str | None) -> str:
    hunks, is_cut = _hunks(old or "", new or "")
    lines = [
        "--- /dev/null\n" if old is None else f"--- a/{name}\n",
        "+++ /dev/null\n" if new is None else f"+++ b/{name}\n",
        *hunks,
    ]
    diff = "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
    if is_cut or len(diff) > _MAX_DIFF_CHARACTERS:
        return f"{diff[:_MAX_DIFF_CHARACTERS]}\n[This diff was cut: the change is larger.]\n"
    return diff
