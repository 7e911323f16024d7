"""The file and shell tools of one run, and all that they leave behind."""

import os
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from bridge.builtin_tools.context.briefing import briefing_for
from bridge.builtin_tools.context.project_files import users_skills
from bridge.builtin_tools.disk import in_thread
from bridge.builtin_tools.files.tools import Files
from bridge.builtin_tools.paths import Workspace, hidden_paths, real
from bridge.builtin_tools.sandbox.private_folders import remove_tree
from bridge.builtin_tools.search.tools import propose_search
from bridge.builtin_tools.shell.tools import Shells
from bridge.model import operations as ops
from bridge.model.editor import Buffers, Editor
from bridge.model.failure import Code, failed
from bridge.model.operations import Proposal
from bridge.model.outcomes import ToolError
from bridge.model.settings import Settings
from bridge.model.workspace import SandboxMode
from bridge.system.files import on_disk

_CLEAN_UP_SECONDS = 5


def _scratch_for(root: Path) -> Path:
    """Choose the run's scratch folder outside the workspace, where no command can swap it."""
    folders = [real(name) for name in (tempfile.gettempdir(), "/tmp", "/var/tmp")]
    apart = [each for each in folders if not each.is_relative_to(root) and os.access(each, os.W_OK)]
    return (apart or folders)[0] / f"caret-bridge-{secrets.token_hex(8)}"


def find_workspace(folder: str, settings: Settings) -> Workspace | None:
    """Return the workspace, or None if it is no folder on this machine. It blocks."""
    with suppress(OSError, ValueError):
        if Path(folder).is_absolute() and Path(folder).is_dir():
            root, hidden = real(folder), hidden_paths(settings)
            return Workspace(root, hidden, _scratch_for(root), *users_skills(hidden))
    return None


async def _open(folder: str, settings: Settings) -> Workspace:
    try:
        workspace = await in_thread(find_workspace, folder, settings)
    except ToolError as error:
        raise failed(Code.STORAGE_ERROR, error.problem.text) from None
    if workspace is None:
        raise failed(Code.INVALID_REQUEST, "workspace: not a folder on the bridge's machine.")
    return workspace


async def warm(folder: str, settings: Settings) -> None:
    """Survey a workspace ahead of its first run. Raises FailureError."""
    await briefing_for(await _open(folder, settings))


class Workbench:
    """The file and shell tools of one run. Its Toolbox holds it, inside `open_workbench`."""

    def __init__(
        self, workspace: Workspace, editor: Editor, buffers: Buffers, shells: Shells
    ) -> None:
        self.workspace = workspace
        self._editor = editor
        self._buffers = buffers
        self._files = Files(workspace, editor, buffers)
        self.shells = shells

    async def propose(self, operation: ops.Operation) -> Proposal:
        match operation:
            case ops.Read():
                return await self._files.propose_read(operation)
            case ops.Write() | ops.Edit() | ops.Delete():
                return await self._files.propose_change(operation)
            case ops.Ls() | ops.Search():
                return await propose_search(self.workspace, self._editor, self._buffers, operation)
            case ops.Shell():
                return await self.shells.propose(operation)
        assert isinstance(operation, ops.ShellInput)
        return self.shells.propose_input(operation)


@asynccontextmanager
async def open_workbench(
    folder: str, settings: Settings, editor: Editor, buffers: Buffers, sandbox: SandboxMode
) -> AsyncIterator[Workbench]:
    """Yield a run's tools. On the way out, end its commands and remove its scratch folder."""
    workspace = await _open(folder, settings)
    try:
        async with trio.open_nursery() as tasks:
            shells = Shells(workspace, Path(folder), settings, tasks, editor.run_command, sandbox)
            yield Workbench(workspace, editor, buffers, shells)
            tasks.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True), suppress(OSError):
            await on_disk(lambda: remove_tree(workspace.scratch), _CLEAN_UP_SECONDS)
