"""Readies a command for cmd.exe. These calls block."""

import os
import secrets
import sys
from pathlib import Path

from bridge.builtin_tools.paths import Workspace
from bridge.builtin_tools.sandbox.environment import Launch
from bridge.model.outcomes import ToolError
from bridge.system import windows
from bridge.system.cmd_exe import as_batch, windows_program
from bridge.system.process import programs_named

assert sys.platform == "win32"

# Into a pipe, Python writes in a code page that has few letters, and fails on the others.
_UTF_8 = {"PYTHONIOENCODING": "utf-8"}
# An editor may start its terminal's command from Git Bash, which takes /c for the drive C:.
_KEEP_SWITCHES = "MSYS2_ARG_CONV_EXCL"


def _is_executable(word: str) -> bool:
    found = next(programs_named(word, os.environ), word).lower()
    return found.endswith((".exe", ".com"))


def _script(text: str, workspace: Workspace) -> tuple[Path, dict[str, str]]:
    content, variables = as_batch(text, os.environ, _is_executable)
    (script := workspace.scratch / f"command-{secrets.token_hex(8)}.cmd").write_bytes(content)
    return script, variables


def _folder(launch: Launch) -> Path:
    try:
        return windows.on_a_drive(launch.cwd)
    except ValueError as error:
        raise ToolError(f"The command did not run. {error}") from None


def for_bridge(text: str, launch: Launch, workspace: Workspace) -> Launch:
    text, variables = text.strip(), {**_UTF_8, **launch.variables}
    if "\n" in text:
        script, needed = _script(text, workspace)
        text, variables = f'"{script}"', variables | needed
    return Launch(text, _folder(launch), variables)


def for_editor(text: str, launch: Launch, workspace: Workspace) -> Launch:
    """Always by a file, since an editor quotes each argument in a way that cmd.exe cannot read."""
    script, needed = _script(f"set {_KEEP_SWITCHES}=\n{text}", workspace)
    command = [windows_program("cmd.exe"), "/d", "/c", "call", str(script)]
    return Launch(command, _folder(launch), {**launch.variables, **needed, _KEEP_SWITCHES: "*"})
