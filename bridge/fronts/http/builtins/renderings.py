"""Reads back what clients' tools print for a model. On Chat, only the words mark a failure."""

import re
from collections import Counter

from bridge.fronts.http.builtins.relay import ToolFailedError, UnmappableError

_FILE = re.compile(
    r"<path>.*</path>\n<type>file</type>\n<content>\n((?:\d+: .*\n)*)\n+\((.*)\)\n</content>"
)
_FOLDER = re.compile(r"<path>.*</path>\n<type>directory</type>\n<entries>\n((?s:.*))\n</entries>")
_CUT_LINE = re.compile(r"\.\.\. \(line truncated to \d+ chars\)$", re.MULTILINE)
_NUMBERED = re.compile(r"(?:<\w+>.*\n)* *0*(\d+)[:|\t\u2192]")
_CUT_NOTE = re.compile(r"(?i)^\W.*(truncated|showing lines|more lines)")
_COMPLAINT = re.compile(r"(?i)(error\b|enoent|file not found|no such file).{0,400}")
_HIT = re.compile(r"  Line (\d+): (.*)")
_NOT_WHOLE = "The user's read tool did not give that text whole and unchanged."


def is_opencode_file(text: str) -> bool:
    return bool(_FILE.match(text))


def opencode_file(text: str, *, ranged: bool) -> str:
    """The lines are exact. Their endings are not shown, so each gets an LF."""
    if text.startswith("Image read successfully"):
        return text
    if not (shown := _FILE.match(text)):
        raise ToolFailedError(text)
    lines, note = shown.groups()
    is_whole = note.startswith("End of file") or (ranged and note.startswith("Showing"))
    if not is_whole or _CUT_LINE.search(lines):
        raise UnmappableError(_NOT_WHOLE)
    return re.sub(r"(?m)^\d+: ", "", lines)


def plain_file(text: str, *, first_line: int) -> str:
    """For a tool that we do not know: its text counts as the file unless it looks rendered."""
    if _COMPLAINT.fullmatch(text):
        raise ToolFailedError(text)
    numbered, last_line = _NUMBERED.match(text), text.rstrip().rpartition("\n")[2]
    if (numbered and numbered[1] == str(first_line)) or _CUT_NOTE.match(last_line[:400]):
        raise UnmappableError(_NOT_WHOLE)
    return text


def opencode_folder(text: str) -> str:
    if not (shown := _FOLDER.match(text)):
        raise ToolFailedError(text)
    return re.sub(r"\n\(\d+ entries\)$", "", shown[1])


def opencode_files(text: str) -> str:
    return "" if text == "No files found" else text


def opencode_hits(text: str, *, mode: str) -> str:
    if not opencode_files(text):
        return ""
    if not text.startswith("Found "):
        raise ToolFailedError(text)
    file, hits, notes = "", [], []
    for line in text.split("\n")[1:]:
        if hit := _HIT.fullmatch(line):
            hits.append((file, f"{file}:{hit[1]}:{hit[2]}"))
        elif line.endswith(":"):
            file = line[:-1]
        elif line:
            notes.append(line)
    counts = Counter(file for file, _ in hits)
    by_mode = {
        "count": [f"{file}:{count}" for file, count in counts.items()],
        "files_with_matches": list(counts),
    }
    return "\n".join(by_mode.get(mode, [line for _, line in hits]) + notes)


def opencode_change(text: str) -> str:
    if not text.startswith(("Wrote file successfully", "Edit applied successfully")):
        raise ToolFailedError(text)
    return text
