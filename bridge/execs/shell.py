"""The shell tool: the commands of one run, in the foreground and the background."""

import math
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from bridge.execs.paths import Workspace
from bridge.execs.sandbox import Confined, Sandbox, find_sandbox
from bridge.execs.terminal import Clipped, Terminal
from bridge.execs.threads import in_thread, to_its_end
from bridge.model.editor import RunCommand
from bridge.model.json_text import whole_unicode
from bridge.model.operations import Shell, ShellInput
from bridge.model.outcomes import Backgrounded, InputSent, Outcome, ToolError
from bridge.model.proposal import Acting, Proposal
from bridge.model.settings import Settings
from bridge.transport.process import child_environment

_MAX_RUNNING = 16
_MAX_BACKGROUND = 64
# Nobody is there to press a key.
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}


def user_shell() -> str:
    if sys.platform == "win32":
        return os.environ.get("COMSPEC", "cmd.exe")
    else:  # noqa: RET505 - so that mypy sees the platform
        shell = Path(os.environ.get("SHELL", ""))
        is_usable = shell.is_absolute() and shell.name not in ("nologin", "false")
        return str(shell) if is_usable and os.access(shell, os.X_OK) else "/bin/sh"


class Shells:
    def __init__(
        self,
        workspace: Workspace,
        settings: Settings,
        tasks: trio.Nursery,
        *,
        confined: bool,
        delegate: RunCommand | None,
    ) -> None:
        self._workspace = workspace
        self._settings = settings
        self._tasks = tasks
        self._confined = confined
        self._delegate = delegate
        self._foreground = trio.Semaphore(_MAX_RUNNING)
        self._background: dict[int, Terminal] = {}
        # Input is as good as a command to a shell, so it is asked about if a command has been.
        self._exposes_git = False

    async def propose(self, shell: Shell) -> Proposal:
        if not shell.command.strip() or "\0" in shell.command:
            raise ToolError("The command is empty, or holds a NUL character.")
        cwd = await in_thread(self._workspace.locate, shell.cwd or ".")
        if not await in_thread(cwd.is_dir):
            raise ToolError(f"The working directory {shell.cwd} is not a folder.")
        title, where = f"Run a command in {self._workspace.named(cwd)}", whole_unicode(str(cwd))
        if self._delegate and not shell.background:
            act = partial(self._run_in_editor, self._delegate, shell, cwd)
            return Proposal(f"{title}, in the editor's terminal", shell.command, act, where)
        sandbox, exposes_git = None, False
        if self._confined:
            sandbox = await find_sandbox(self._workspace, self._settings.sandbox_backend)
            exposes_git = await in_thread(sandbox.exposes_git)
            self._exposes_git |= exposes_git
        title += ", in the sandbox" if sandbox else ", with no sandbox"
        title += ", which cannot guard Git's hooks here" * exposes_git
        run = partial(self._run, shell, cwd, sandbox)
        return Proposal(title, shell.command, run, where, must_ask=exposes_git)

    def propose_input(self, given: ShellInput) -> Proposal:
        terminal = self._background.get(given.shell_id)
        if terminal is None:
            raise ToolError(f"This run has no background command with the id {given.shell_id}.")

        async def act(_: Acting) -> Outcome:
            before = terminal.logged_bytes
            await terminal.type(given.text)
            return InputSent("Sent.", before)

        title = f"Type into background command {given.shell_id}"
        return Proposal(title, given.text, act, must_ask=self._exposes_git)

    def _time_for(self, shell: Shell) -> float:
        return min(shell.timeout or self._settings.shell_timeout, shell.hard_timeout or math.inf)

    async def _run_in_editor(
        self, run: RunCommand, shell: Shell, cwd: Path, acting: Acting
    ) -> Outcome:
        command = [user_shell(), "/c" if sys.platform == "win32" else "-c", shell.command]
        seconds = self._time_for(shell)
        exited = await run(call=acting.call, command=command, cwd=str(cwd), seconds=seconds)
        output = Clipped()
        output.add(exited.text)
        return evolve(exited, text=str(output), truncated=exited.truncated or output.is_cut)

    def _prepare(self, shell: Shell, cwd: Path, sandbox: Sandbox | None) -> Confined:
        workspace = self._workspace
        for folder in (workspace.scratch, workspace.terminals, workspace.temporary):
            folder.mkdir(mode=0o700, exist_ok=True)
        command = [user_shell(), "-c", shell.command]
        return sandbox.confine(command, cwd) if sandbox else Confined(command)

    async def _own(
        self,
        terminal: Terminal,
        shell: Shell,
        cwd: Path,
        sandbox: Sandbox | None,
        task_status: trio.TaskStatus[None],
    ) -> None:
        confined = await to_its_end(self._prepare, shell, cwd, sandbox)
        environment = child_environment() | _UNATTENDED | {"PWD": str(cwd)}
        if sandbox:
            environment["TMPDIR"] = str(self._workspace.temporary)
        command = shell.command if sys.platform == "win32" else confined.command
        try:
            await terminal.run(command, cwd, environment, shell.background, task_status)
        finally:
            if confined.absent:
                await self._undo_planting(confined, terminal)
            terminal.over.set()

    async def _undo_planting(self, confined: Confined, terminal: Terminal) -> None:
        with trio.CancelScope(shield=True), suppress(ToolError):
            for path in await to_its_end(confined.undo_planting, self._workspace.root):
                name = self._workspace.shown(path)
                terminal.note(f"\n[Git's hooks and settings are read-only. Moved to {name}.]\n")

    async def _run(
        self, shell: Shell, cwd: Path, sandbox: Sandbox | None, acting: Acting
    ) -> Outcome:
        if shell.background and not self._has_room():
            raise ToolError("Too many commands have been started in the background.")
        async with self._foreground:
            terminal, stays = Terminal(acting.on_output, shell.hard_timeout or math.inf), False
            try:
                await self._tasks.start(self._own, terminal, shell, cwd, sandbox)
                if not shell.background:
                    with trio.move_on_after(self._time_for(shell)):
                        await terminal.over.wait()
                stays = (shell.background or shell.outlives_timeout) and self._has_room()
                if stays and not (terminal.over.is_set() or terminal.scope.cancel_called):
                    return self._leave_running(terminal)
            finally:
                if not stays:
                    terminal.scope.cancel()
            await terminal.over.wait()
            return terminal.exited()

    def _has_room(self) -> bool:
        running = sum(not terminal.over.is_set() for terminal in self._background.values())
        return running < _MAX_RUNNING and len(self._background) < _MAX_BACKGROUND

    def _leave_running(self, terminal: Terminal) -> Backgrounded:
        shell_id = len(self._background) + 1
        self._background[shell_id] = terminal
        log = self._workspace.terminals / f"{shell_id}.txt"
        terminal.leave_running(log)
        said = f"{terminal.output}\n[Running in the background as {shell_id}. Output: {log}]"
        return Backgrounded(
            whole_unicode(said.lstrip("\n")), shell_id, whole_unicode(str(log.parent))
        )
