"""Proposes and runs the commands of one run, in the foreground and the background.

A proposal settles a command's terms: in the sandbox, with the network, or unconfined. The command
then runs in a task of the workbench, so that it can outlive its call, but never its run.
"""

import math
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from attrs import evolve, frozen

from bridge.builtin_tools.disk import in_thread, to_its_end
from bridge.builtin_tools.paths import Workspace, real
from bridge.builtin_tools.sandbox.backends import find_backend
from bridge.builtin_tools.sandbox.confinement import Confined, Sandbox, blocked_note, sandbox_rule
from bridge.builtin_tools.sandbox.environment import Launch, user_shell, user_variables
from bridge.builtin_tools.sandbox.git import GitIdentity
from bridge.builtin_tools.shell.terminal import (
    Clipped,
    FolderReport,
    Terminal,
    can_carry,
    may_change_folder,
)
from bridge.model.briefing import Briefing, Rule, ShellEnvironment
from bridge.model.commands import UNATTENDED, NoSandboxError
from bridge.model.editor import RunCommand
from bridge.model.json_text import whole_unicode
from bridge.model.operations import Acting, Proposal, Shell, ShellInput
from bridge.model.outcomes import Backgrounded, Exited, InputSent, ToolError, ToolOutcome
from bridge.model.settings import Settings
from bridge.model.workspace import SandboxMode
from bridge.system.awake import move_on_after_awake

if sys.platform == "win32":
    from bridge.builtin_tools.shell import on_windows

_MAX_RUNNING = 16
_MAX_BACKGROUND = 64
# For a command that goes to the background at its timeout, and has none.
_GLANCE_SECONDS = 1
_WATCH_SECONDS = 0.2
_CARRIED = (
    "Each shell command starts a new shell. The working directory carries over from one command "
    "to the next, and is the workspace's root again after each message from the user."
)
_NOT_CARRIED = (
    "Each shell command starts a new shell in the workspace's root. The working directory does "
    "not carry over."
)
_ALWAYS = (
    "Variables, functions, aliases and activated environments do not persist, whatever a tool's "
    "result says: set them in the command that needs them. Processes end with their command, "
    "unless it runs in the background. Nobody can type into a prompt, and EDITOR changes nothing."
)


@frozen
class _Terms:
    """How one command is to run."""

    # The terms as the permission's title puts them.
    words: str
    sandbox: Sandbox | None = None
    network: bool = False
    # It gets more than the run's sandbox gives.
    unconfined: bool = False
    guarded: bool = True


@frozen
class _Command:
    shell: Shell
    cwd: Path
    terms: _Terms
    report: FolderReport


class Shells:
    """Proposes and runs the commands of one run. Its Workbench owns it, and `tasks` ends them.

    `named_as` is the workspace's path as the host gave it. `delegate` is the editor's terminal,
    which gets only the commands that are to run with no sandbox.
    """

    def __init__(
        self,
        workspace: Workspace,
        named_as: Path,
        settings: Settings,
        tasks: trio.Nursery,
        delegate: RunCommand | None,
        sandbox: SandboxMode,
    ) -> None:
        self._workspace = workspace
        self._named_as = named_as
        self._settings = settings
        self._tasks = tasks
        self._confined = sandbox != "off"
        self._has_network = sandbox == "network"
        self._delegate = delegate
        self._foreground = trio.Semaphore(_MAX_RUNNING)
        self._background: dict[int, tuple[Terminal, _Terms]] = {}
        self._opening = trio.Lock()
        self._sandbox: Sandbox | None = None
        # Where the next command starts. It can be outside the workspace, or in the private /tmp.
        self._cwd = workspace.root

    def describe(self, briefing: Briefing) -> None:
        """Add to the briefing how commands are run."""
        program, terminals = user_shell(), whole_unicode(str(self._workspace.terminals))
        is_confined = self._confined and sys.platform == "linux"
        briefing.shell = ShellEnvironment(whole_unicode(program), is_confined, terminals)
        rule = f"{_CARRIED if can_carry(program) else _NOT_CARRIED} {_ALWAYS}"
        if is_confined:
            rule += f"\n\n{sandbox_rule(network=self._has_network)}"
        briefing.rules.append(Rule.built_in("shell", rule))

    async def propose(self, shell: Shell) -> Proposal:
        if not shell.command.strip() or "\0" in shell.command:
            raise ToolError("The command is empty, or holds a NUL character.")
        in_editor = self._delegate if not shell.background else None
        terms = await self._terms(shell)
        cwd = await self._folder_for(shell, terms.sandbox)
        command = _Command(shell, cwd, terms, FolderReport.within(self._workspace.temporary))
        title, act = f"Run a command in {self._workspace.named(cwd)}", partial(self._run, command)
        if in_editor and not terms.sandbox:
            title += ", in the editor's terminal"
            act = partial(self._run_in_editor, in_editor, command)
        title, where = f"{title}, {terms.words}", whole_unicode(str(cwd))
        return Proposal(title, shell.command, act, where, unconfined=terms.unconfined)

    def propose_input(self, given: ShellInput) -> Proposal:
        if given.shell_id not in self._background:
            raise ToolError(f"This run has no background command with the id {given.shell_id}.")
        terminal, terms = self._background[given.shell_id]

        async def act(_: Acting) -> ToolOutcome:
            before = terminal.logged_bytes
            await terminal.type(given.text)
            return InputSent("Sent.", before)

        # Input is as good as a command to a shell, so it is asked about if that was.
        title = f"Type into background command {given.shell_id}"
        title += f", which runs {terms.words}" if terms.unconfined else ""
        return Proposal(title, given.text, act, unconfined=terms.unconfined)

    async def _terms(self, shell: Shell) -> _Terms:
        needs, has_network = shell.needs, self._has_network
        if not self._confined:
            return _Terms("with no sandbox")
        asked_for = _Terms("with no sandbox, as the model asks", unconfined=True)
        if needs.no_sandbox:
            return asked_for
        try:
            sandbox = await self._open_sandbox()
        except NoSandboxError as error:
            return _Terms(f"with no sandbox. {error.causes}", unconfined=True)
        if (needs.writable or needs.readable) and not await in_thread(sandbox.gives, needs):
            return asked_for
        words, is_wider = "in the sandbox", needs.network and not has_network
        words += " but with the network, as the model asks" if is_wider else ""
        if weakness := await in_thread(sandbox.weakness):
            words += f", which is weaker here. {weakness}"
        unconfined = is_wider or bool(weakness)
        return _Terms(words, sandbox, has_network or is_wider, unconfined, guarded=not weakness)

    async def _open_sandbox(self) -> Sandbox:
        workspace, settings = self._workspace, self._settings
        async with self._opening:
            if self._sandbox is None:
                backend = await find_backend(settings.sandbox_backend, workspace.program)
                variables = await self._variables()
                identity = await GitIdentity.read(workspace, variables)
                self._sandbox = await in_thread(
                    Sandbox, workspace, self._named_as, settings, backend, variables, identity
                )
                self._tasks.start_soon(self._tidy, self._sandbox)
        return self._sandbox

    async def _tidy(self, sandbox: Sandbox) -> None:
        with suppress(ToolError, OSError):
            await in_thread(sandbox.private.remove_retired)

    async def _variables(self) -> dict[str, str]:
        writable = [self._workspace.root, *self._settings.sandbox_allow]
        return await user_variables(map(real, writable), self._settings.sandbox_env)

    async def _folder_for(self, shell: Shell, sandbox: Sandbox | None) -> Path:
        """Return where the command starts. One that is meant for another folder never runs."""
        cwd, root = self._cwd, self._workspace.root
        if shell.cwd and shell.cwd != str(cwd):
            cwd = await in_thread(self._workspace.locate, shell.cwd)
        if await in_thread(sandbox.has_folder if sandbox else os.path.isdir, cwd):
            return cwd
        problem = f"The working directory {shell.cwd or whole_unicode(str(cwd))} is not a folder."
        if cwd == self._cwd != root:
            self._cwd = root
            problem += " The command did not run. The next one starts in the workspace's root."
        raise ToolError(problem)

    def _time_for(self, shell: Shell) -> float:
        """Return the seconds that a command may stay in the foreground."""
        return min(shell.timeout or self._settings.shell_timeout, shell.hard_timeout or math.inf)

    def _make_folders(self) -> None:
        workspace = self._workspace
        for folder in (workspace.scratch, workspace.terminals, workspace.temporary):
            folder.mkdir(mode=0o700, exist_ok=True)

    async def _with_folder(self, command: _Command, exited: Exited) -> Exited:
        """Move on to the folder in which the command ended, and report that."""
        ended_in = await in_thread(command.report.take) or command.cwd
        # A command that stayed where it was must not undo the `cd` of one that ran beside it.
        if can_carry(user_shell()) and (command.shell.cwd or ended_in != command.cwd):
            self._cwd = ended_in
        return evolve(exited, cwd=whole_unicode(str(self._cwd)))

    async def _run_in_editor(
        self, run: RunCommand, command: _Command, acting: Acting
    ) -> ToolOutcome:
        text, program = command.shell.command, user_shell()
        # The user may see this command line, so it is added to only where that matters.
        if can_carry(program) and may_change_folder(text):
            await to_its_end(self._make_folders)
            text = command.report.added_to(text, program)
        launch = Launch([program, "-c", text], command.cwd, UNATTENDED)
        if sys.platform == "win32":
            await to_its_end(self._make_folders)
            launch = await to_its_end(on_windows.for_editor, text, launch, self._workspace)
        exited = await run(
            call=acting.call,
            command=list(launch.command),
            cwd=str(launch.cwd),
            variables=launch.variables,
            seconds=self._time_for(command.shell),
        )
        output = Clipped()
        output.add(exited.text)
        exited = evolve(exited, text=str(output), truncated=exited.truncated or output.is_cut)
        return await self._with_folder(command, exited)

    async def _supervise(
        self, terminal: Terminal, command: _Command, task_status: trio.TaskStatus[None]
    ) -> None:
        """Start a command, wait for its end, and then undo what the sandbox could not prevent."""
        shell, terms, program = command.shell, command.terms, user_shell()
        await to_its_end(self._make_folders)
        is_carried = can_carry(program) and not shell.background
        text = command.report.added_to(shell.command, program) if is_carried else shell.command
        line, confined = [program, "-c", text], None
        if terms.sandbox:
            await terms.sandbox.prepare()
            confine = partial(terms.sandbox.confine, network=terms.network, guarded=terms.guarded)
            confined = await to_its_end(
                partial(confine, line, command.cwd, background=shell.background)
            )
            launch = confined.launch
        else:
            launch = Launch(line, command.cwd, await self._variables())
            if sys.platform == "win32":
                launch = await to_its_end(on_windows.for_bridge, text, launch, self._workspace)
        added = UNATTENDED | {"TERM": "dumb", "PWD": str(command.cwd)}
        launch = evolve(launch, variables={**launch.variables, **added})
        try:
            if confined:
                self._tasks.start_soon(self._watch, confined, terminal)
            await terminal.run(launch, shell.background, task_status)
        finally:
            terminal.scope.cancel()
            if confined:
                await self._finish(confined, command, terminal)
            await terminal.write_log()
            terminal.over.set()

    async def _watch(self, confined: Confined, terminal: Terminal) -> None:
        """Put back the guard files that no mount protects, for as long as the command runs."""
        await trio.sleep(_WATCH_SECONDS)
        while not terminal.scope.cancel_called:
            with suppress(ToolError):
                await to_its_end(confined.guards.put_back)
            await trio.sleep(_WATCH_SECONDS)

    async def _finish(self, confined: Confined, command: _Command, terminal: Terminal) -> None:
        note = blocked_note(
            command.shell.command,
            terminal.output,
            has_failed=terminal.has_failed,
            network=command.terms.network,
        )
        with trio.CancelScope(shield=True), suppress(ToolError, OSError):
            terminal.note(*filter(None, [*await to_its_end(confined.finish), note]))

    async def _run(self, command: _Command, acting: Acting) -> ToolOutcome:
        shell, hard_timeout = command.shell, command.shell.hard_timeout or math.inf
        if shell.background and not self._has_room():
            raise ToolError("Too many commands have been started in the background.")
        seconds = self._time_for(shell)
        if shell.outlives_timeout and not shell.timeout:
            seconds = min(seconds, _GLANCE_SECONDS)
        may_stay = shell.background or (shell.outlives_timeout and seconds < hard_timeout)
        async with self._foreground:
            terminal, stays = Terminal(acting.on_output, hard_timeout), False
            try:
                await self._tasks.start(self._supervise, terminal, command)
                if not shell.background:
                    async with move_on_after_awake(seconds):
                        await terminal.over.wait()
                stays = may_stay and self._has_room()
                if stays and not terminal.scope.cancel_called:
                    return await self._leave_running(terminal, command)
            finally:
                if not stays:
                    terminal.scope.cancel()
            await terminal.over.wait()
            return await self._with_folder(command, terminal.exited())

    def _has_room(self) -> bool:
        running = sum(not terminal.over.is_set() for terminal, _ in self._background.values())
        return running < _MAX_RUNNING and len(self._background) < _MAX_BACKGROUND

    async def _leave_running(self, terminal: Terminal, command: _Command) -> Backgrounded:
        shell_id = len(self._background) + 1
        self._background[shell_id] = terminal, command.terms
        log = self._workspace.terminals / f"{shell_id}.txt"
        said = f"{terminal.output}\n[Running in the background as {shell_id}. Output: {log}]"
        await terminal.leave_running(log)
        folder, cwd = whole_unicode(str(log.parent)), whole_unicode(str(command.cwd))
        return Backgrounded(
            whole_unicode(said.lstrip("\n")), shell_id, folder, cwd, terminal.over.wait
        )
