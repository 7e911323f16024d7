"""Lets a search program see unsaved buffers, as copies in the run's scratch folder.

The same program then matches them as it does the files on disk. These calls block.
"""

import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from bridge.builtin_tools.files.tools import with_buffer
from bridge.builtin_tools.gate.judge import Gate
from bridge.builtin_tools.paths import Workspace, slashed
from bridge.model.outcomes import ToolError
from bridge.system.files import cause


def unsaved_in(start: Path, texts: Mapping[Path, str]) -> dict[Path, str]:
    """Return the buffers that a walk from `start` would come to, if they were saved."""
    below = (path for path in texts if path.is_relative_to(start))
    return {path: texts[path] for path in below if ".git" not in path.relative_to(start).parts}


def conflicts_in(
    workspace: Workspace, texts: Mapping[Path, str], known: Mapping[Path, set[int]]
) -> dict[str, str]:
    """Return why a read would fail, by the slashed path of each buffer for which it would."""
    conflicts = {}
    for path, text in texts.items():
        try:
            with_buffer(workspace, path, text, known[path])
        except ToolError as error:
            conflicts[slashed(path)] = error.problem.text
        except OSError as error:
            conflicts[slashed(path)] = f"{workspace.shown(path)} cannot be read: {cause(error)}."
    return conflicts


class Copies:
    """The copies for one search, which must have `folder` removed at its end."""

    def __init__(self, workspace: Workspace, start: Path, texts: Mapping[Path, str]) -> None:
        self._workspace = workspace
        self._start = start
        self._texts = texts
        self._paths = list(texts)
        self.folder = workspace.scratch / f"unsaved-{secrets.token_hex(8)}"

    def write(self) -> Path:
        """Make the copies, and return the path to search. No secret is copied unasked."""
        gate = Gate(self._workspace)
        self._workspace.scratch.mkdir(mode=0o700, exist_ok=True)
        self.folder.mkdir(mode=0o700)
        for number, path in enumerate(self._paths):
            if path == self._start or not gate.keeps_back(path):
                # It keeps its name, by which the program tells its type.
                (copy := self.folder / str(number) / path.name).parent.mkdir()
                copy.write_bytes(self._texts[path].encode())
                if path == self._start:
                    return copy
        return self.folder

    def renamed(self, output: bytes) -> bytes:
        """Return the program's output with the path of each copy's own file."""
        folder, sep = (re.escape(os.fsencode(each)) for each in (self.folder, os.sep))
        return re.sub(
            rb"%s%s(\d+)%s[^\0%s]*\0" % (folder, sep, sep, sep),
            lambda found: os.fsencode(self._paths[int(found[1])]) + b"\0",
            output,
        )
