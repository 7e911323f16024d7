"""`run.track_changes`: tells a turn's Journal when a tool or a command begins, and when it ends."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from bridge.builtin_tools.changes.journal import Journal, recover
from bridge.builtin_tools.changes.records import Record, Shelf
from bridge.builtin_tools.changes.trash import expire_trash
from bridge.builtin_tools.paths import Workspace
from bridge.builtin_tools.workbench import find_workspace
from bridge.core.changes import folder_of, named
from bridge.core.job import Job
from bridge.model import operations as ops
from bridge.model.events import ChangedFile, Notice
from bridge.model.failure import Code, failed
from bridge.model.json_text import whole_unicode
from bridge.model.operations import Acting, Proposal
from bridge.model.outcomes import Backgrounded, Changed, ToolError, ToolOutcome
from bridge.model.requests import PlacedRun, Run
from bridge.model.settings import Settings
from bridge.system.files import cause, on_disk, state_folder

# The first look at a workspace copies all of it.
STEP_SECONDS = 300
_FINISH_SECONDS = 60
_CLOSE_SECONDS = 10
# For a command that was cut off to be gone.
_KILL_SECONDS = 1
# These can change any file.
_COMMANDS = ops.Shell | ops.ShellInput | ops.McpCall | ops.Computer

_Act = Callable[[Acting], Awaitable[ToolOutcome]]


def shelf_for(settings: Settings, conversation: str, folder: str) -> tuple[Shelf, Workspace]:
    """Return a conversation's shelf, not yet open. It blocks, and raises FailureError."""
    if (workspace := find_workspace(folder, settings)) is None:
        raise failed(Code.INVALID_REQUEST, "workspace: not a folder on the bridge's machine.")
    if (git := workspace.program("git")) is None:
        problem = "track_changes and undo need Git, which is not on PATH. Install it."
        raise failed(Code.INVALID_REQUEST, problem)
    return Shelf(folder_of(settings, conversation), git), workspace


def unknown_changes(record: Record) -> list[str]:
    """Return a sentence on why the changes of a turn's commands are not known, or none."""
    return [f"What its commands changed is not known: {record.gap}."] if record.gap else []


def shortfall(record: Record) -> str:
    """Return in words what of a turn cannot be undone, if anything."""
    said = unknown_changes(record)
    if record.lost:
        said.append(f"There is no copy of {named(record.lost)} (ignored, too large or unreadable).")
    return " ".join(said)


class Tracker:
    """Tracks the changes of one run and its subagents. The RunJob owns it, and must `close` it."""

    def __init__(self, settings: Settings, run: Run, began: str) -> None:
        self._settings = settings
        self._run = run
        self._began = began
        self._shelf: Shelf | None = None
        self._journal: Journal | None = None
        self._tasks: trio.Nursery | None = None
        # How many commands may be running.
        self._running = 0
        self._turnstile = trio.StrictFIFOLock()
        # A cancelled step goes on in its thread, and the next must wait for it there.
        self._in_step = threading.Lock()
        self._is_closed = False

    async def _step(self, work: Callable[[], object], seconds: float = STEP_SECONDS) -> None:
        def alone() -> None:
            with self._in_step:
                if not self._is_closed:
                    work()

        await on_disk(alone, seconds)

    def _open(self) -> None:
        run = self._run
        assert run.conversation
        assert run.workspace
        shelf, workspace = shelf_for(self._settings, run.conversation, run.workspace)
        self._shelf = shelf
        shelf.open()
        recover(shelf, workspace)
        shelf.save(record := Record(self._began, str(workspace.root)))
        self._journal = Journal(shelf, workspace, record)

    async def open(self) -> None:
        """Begin the turn's record. Raises FailureError if its changes cannot be tracked."""
        try:
            await self._step(self._open)
        except OSError as error:
            raise failed(
                Code.STORAGE_ERROR, f"Changes cannot be tracked: {cause(error)}."
            ) from None

    @asynccontextmanager
    async def tracking(self) -> AsyncIterator[None]:
        """Enclose the run's work."""
        async with trio.open_nursery() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    def watch(self, operation: ops.Operation, proposal: Proposal) -> Proposal:
        """Return the proposal, with what it does tracked."""
        if isinstance(operation, _COMMANDS):
            return evolve(proposal, act=partial(self._command, proposal.act))
        if isinstance(operation, ops.Write | ops.Edit | ops.Delete):
            return evolve(proposal, act=partial(self._write, operation, proposal.act))
        return proposal

    async def _prepare(self, work: Callable[[], None]) -> None:
        try:
            await self._step(work)
        except OSError as error:
            problem = f"This was not done, since it could not have been undone: {cause(error)}."
            raise ToolError(problem) from None

    async def _write(
        self, change: ops.Write | ops.Edit | ops.Delete, act: _Act, acting: Acting
    ) -> ToolOutcome:
        assert self._journal
        journal, follow = self._journal, not isinstance(change, ops.Delete)
        async with self._turnstile:
            await self._prepare(partial(journal.before_write, change.path, follow=follow))
            has_failed = by_editor = False
            try:
                outcome = await act(acting)
                if isinstance(outcome, Changed) and outcome.diff and outcome.written is not None:
                    editor = self._run.editor if isinstance(self._run, PlacedRun) else None
                    by_editor = bool(editor and editor.write_text)
                return outcome
            except Exception:
                has_failed = True
                raise
            finally:
                # After a cancel or a failure, the journal's next step does this.
                with suppress(OSError):
                    await self._step(
                        partial(journal.after_write, has_failed=has_failed, by_editor=by_editor)
                    )

    async def keep_unsaved(self, path: Path, data: bytes) -> None:
        """Copy an editor's unsaved text, which the write under way is about to replace."""
        assert self._journal
        await self._prepare(partial(self._journal.keep_unsaved, path, data))

    async def _command(self, act: _Act, acting: Acting) -> ToolOutcome:
        assert self._journal
        assert self._tasks
        async with self._turnstile:
            await self._prepare(self._journal.before_commands)
            self._running += 1
        try:
            outcome = await act(acting)
        except trio.Cancelled:
            # The run may go on, as when the service withdraws a call.
            self._tasks.start_soon(self._command_ended, partial(trio.sleep, _KILL_SECONDS))
            raise
        except Exception:
            await self._command_ended()
            raise
        if not isinstance(outcome, Backgrounded):
            await self._command_ended()
        elif outcome.ended:
            self._tasks.start_soon(self._command_ended, outcome.ended)
        return outcome

    async def _command_ended(self, ended: Callable[[], Awaitable[None]] | None = None) -> None:
        assert self._journal
        if ended:
            await ended()
        self._running -= 1
        async with self._turnstile:
            if not self._running:
                with suppress(OSError):
                    await self._step(self._journal.after_commands)

    async def _changes(self, job: Job) -> tuple[ChangedFile, ...] | None:
        if not (journal := self._journal):
            return None
        record, problem = journal.record, "The turn's changes were not listed in time."
        with job.time_limit(_FINISH_SECONDS):
            try:
                await self._step(journal.after_commands)
                problem = ""
            except OSError as error:
                problem = f"The turn's changes could not be saved: {cause(error)}."
        said = [problem] if problem else [shortfall(record)]
        if record.left and not problem:
            said.append(f"An undo will leave these untracked folders: {named(record.left)}.")
        if any(said):
            job.backlog.put(Notice("undo_incomplete", " ".join(said).strip()))
        if problem or record.gap:
            return None
        entries = sorted(record.entries.items())
        return tuple(ChangedFile(whole_unicode(it), each.kind) for it, each in entries if each.kind)

    def _close(self) -> None:
        try:
            if self._journal:
                self._journal.close()
                self._journal.tidy()
                expire_trash(state_folder(self._settings))
        finally:
            self._is_closed = True
            if self._shelf:
                self._shelf.close()

    async def close(self, job: Job) -> tuple[ChangedFile, ...] | None:
        """Complete the record, once no tool runs. Return the changes, if they are known."""
        self._tasks = None
        try:
            return await self._changes(job)
        finally:
            with job.time_limit(_CLOSE_SECONDS), suppress(OSError):
                await self._step(self._close)
