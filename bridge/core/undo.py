"""The request `undo`."""

from collections.abc import Sequence
from pathlib import Path

from bridge.builtin_tools.changes.journal import recover
from bridge.builtin_tools.changes.records import Record, Shelf
from bridge.builtin_tools.changes.restore import Plan, Restoration, RestoreError, changed_unseen
from bridge.builtin_tools.changes.trash import KEPT_DAYS, new_trash
from bridge.builtin_tools.paths import real, with_home
from bridge.core.changes import folder_of, named, remember_undo
from bridge.core.conversations.lease import unknown_conversation
from bridge.core.job import Job
from bridge.core.services import Services
from bridge.core.tracking import STEP_SECONDS, shelf_for, shortfall, unknown_changes
from bridge.model.events import End, Notice, Status
from bridge.model.failure import Code, FailureError, failed
from bridge.model.json_text import whole_unicode
from bridge.model.requests import Undo
from bridge.model.results import StoredTurn, UndoResult
from bridge.system.files import cause, on_disk, state_folder


def _untracked(turn: int) -> FailureError:
    why = "It ran without track_changes, or on another machine, or its copies have expired."
    return failed(Code.INVALID_REQUEST, f"turn: turn {turn} cannot be undone. {why}")


def _where_kept(trash: Path) -> str:
    if trash.is_relative_to(home := real(with_home("~"))):
        trash = "~" / trash.relative_to(home)
    return f"What the undo replaced is kept for {KEPT_DAYS} days in {whole_unicode(str(trash))}."


def _restore(shelf: Shelf, plan: Plan, trash: Path) -> None:
    try:
        Restoration(plan, shelf.objects, trash).run()
    except RestoreError as error:
        after = f"Check {named(error.stuck)}." if error.stuck else "Nothing was changed."
        if error.stuck and trash.exists():
            after += f" {_where_kept(trash)}"
        problem = f"Cannot put back {named([error.path])}: {error.why}. {after}"
        raise failed(Code.STORAGE_ERROR, problem) from None


class UndoJob(Job):
    """One undo. It holds its conversation until its End.

    The files change in its wrap-up, so no cancel can leave them half done, or deny what was done.
    """

    def __init__(self, services: Services, request: Undo) -> None:
        super().__init__()
        self._services = services
        self._request = request
        self._began = ""

    def _admit(self) -> None:
        self._lease = self._services.conversations.lease(self._request.conversation, self)
        self._lease.is_brief = True

    async def _work(self) -> End:
        await self._lease.take()
        store = await self._services.conversations.store()
        if not (stored := await store.newest(self._request.conversation, self.backlog.put)):
            raise unknown_conversation()
        self._began = self._turn(stored.turns).created
        return End(Status.COMPLETED)

    def _turn(self, turns: Sequence[StoredTurn]) -> StoredTurn:
        if (number := self._request.turn) > len(turns):
            raise failed(Code.INVALID_REQUEST, f"turn: the last turn is number {len(turns)}.")
        # The turns that a run's `history` adds have that run's time too.
        if turns[number - 1].status == "unknown":
            raise _untracked(number)
        return turns[number - 1]

    async def _wrap_up(self, outcome: End) -> End:
        try:
            if outcome.status is not Status.COMPLETED:
                return outcome
            restored, trash, left = await on_disk(self._undo, STEP_SECONDS)
        except OSError as error:
            more = "It may still finish." if isinstance(error, TimeoutError) else ""
            problem = f"The undo failed: {cause(error)}. {more or 'Nothing was changed.'}"
            raise failed(Code.STORAGE_ERROR, problem) from None
        finally:
            self._lease.release()
        if left:
            self.backlog.put(Notice("undo_incomplete", left))
        if trash:
            self.backlog.put(Notice("undo_kept", _where_kept(trash)))
        kept = whole_unicode(str(trash)) if trash else None
        result = UndoResult(restored=list(map(whole_unicode, restored)), kept=kept)
        return End(Status.COMPLETED, result=result)

    def _undo(self) -> tuple[list[str], Path | None, str]:
        """Return the paths that were put back, the trash if it was used, and what was left."""
        settings, request = self._services.settings, self._request
        folder = folder_of(settings, request.conversation)
        if not (record := Shelf(folder, "").find(self._began)):
            raise _untracked(request.turn)
        shelf, workspace = shelf_for(settings, request.conversation, record.root)
        if workspace.root != Path(record.root):
            raise failed(Code.CONFLICT, "The turn's workspace has been replaced by a link.")
        shelf.open()
        try:
            recover(shelf, workspace)
            plan = self._plan(shelf.find(self._began) or record)
            plan.left.update(changed_unseen(plan.record))
            _restore(shelf, plan, trash := new_trash(state_folder(settings)))
            said = unknown_changes(plan.record)
            if plan.left:
                said.append(f"These could not be undone, and stay as they are: {named(plan.left)}.")
            try:
                if plan.files:
                    remember_undo(folder, self._began, plan.files)
            except OSError as error:
                said.append(f"The model will not be told of this undo: {cause(error)}.")
            return plan.files, trash if trash.exists() else None, " ".join(said)
        finally:
            shelf.close()

    def _plan(self, record: Record) -> Plan:
        plan, problems = Plan(record), []
        if plan.conflicts:
            problems.append(f"Changed since the turn changed them: {named(plan.conflicts)}.")
        if plan.only_copies:
            names = named(plan.only_copies)
            problems.append(f"A command may have moved the only copies of these here: {names}.")
        if missing := shortfall(record):
            problems.append(f"The turn cannot be undone whole. {missing}")
        if problems and not self._request.force:
            advice = (
                "Nothing was changed. Use force to put back what can be put back. "
                f"The files that it replaces are kept for {KEPT_DAYS} days."
            )
            raise failed(Code.CONFLICT, " ".join([*problems, advice]))
        return plan
