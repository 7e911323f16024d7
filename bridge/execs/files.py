"""The read, write, edit and delete tools."""

import base64
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from bridge.execs import disk
from bridge.execs.diffs import unified_diff
from bridge.execs.edit_reads import EditReads
from bridge.execs.git_guard import GitFiles
from bridge.execs.paths import Workspace
from bridge.execs.reading import Loaded, binary_of, page_of
from bridge.execs.text import Document
from bridge.execs.threads import in_thread, to_its_end
from bridge.model.editor import Editor
from bridge.model.events import FileChange
from bridge.model.frozen import frozen
from bridge.model.json_text import whole_unicode
from bridge.model.operations import Delete, Edit, Read, Write
from bridge.model.outcomes import Changed, Outcome, ToolError
from bridge.model.proposal import Acting, Proposal


@frozen
class _Step:
    """One change to one file. `data` is None for a deletion, and `text` also for binary data."""

    path: Path
    before: Loaded | None
    data: bytes | None
    text: str | None
    is_guarded: bool = False
    diff: str = ""

    @property
    def old_text(self) -> str | None:
        return self.before.document.text if self.before and self.before.document else None


def _new_content(change: Write | Edit, before: Loaded | None) -> tuple[bytes, str | None]:
    document = before.document if before else None
    if isinstance(change, Write) and change.encoding:
        return base64.b64decode(change.content), None
    if isinstance(change, Write):
        document = document or Document("")
        text = document.conform(change.content)
    elif before and before.is_whole and document:
        text = document.edited(change.edits)
    else:
        raise ToolError("The file is binary, or too large to edit.")
    return document.encode(text), text


class Files:
    def __init__(self, workspace: Workspace, editor: Editor) -> None:
        self._workspace = workspace
        self._editor = editor
        self._changing = trio.StrictFIFOLock()
        self._reads = EditReads()

    async def propose_read(self, read: Read) -> Proposal:
        path = await in_thread(partial(self._workspace.locate, read.path, to_read=True))
        where = whole_unicode(str(path))
        return Proposal(
            f"Read {self._workspace.shown(path)}", where, partial(self._read, read, path), where
        )

    async def propose_change(self, change: Write | Edit | Delete) -> Proposal:
        step = await self._work_out(change)
        title = f"{change.name.capitalize()} {self._workspace.shown(step.path)}"
        return Proposal(
            f"{title}, which can make Git run programs" if step.is_guarded else title,
            step.diff,
            partial(self._change, change, step),
            whole_unicode(str(step.path)),
            FileChange(step.old_text, step.text),
            must_ask=step.is_guarded,
        )

    async def _load(self, path: Path) -> Loaded:
        loaded, missing = None, None
        try:
            loaded = await in_thread(Loaded.from_disk, path)
        except FileNotFoundError as error:
            missing = error
        is_text = not loaded or loaded.document
        if self._editor.read_text and is_text and path.is_relative_to(self._workspace.root):
            # A buffer that was never saved has no file yet, and an editor may fail for either.
            with suppress(*[ToolError] * bool(missing)):
                text = await self._editor.read_text(str(path))
                if text is not None and (text or loaded):
                    document = (
                        evolve(loaded.document, text=text)
                        if loaded and loaded.document
                        else Document(text)
                    )
                    return Loaded(text.encode(), len(text.encode()), document)
        if loaded is None:
            raise missing or FileNotFoundError
        return loaded

    async def _read(self, read: Read, path: Path, _: Acting) -> Outcome:
        self._reads.note(read.edit_id, path, None)
        loaded = await self._load(path)
        if loaded.document is None:
            self._reads.forget(read.edit_id, path)
            return await in_thread(binary_of, path, loaded)
        page = await in_thread(page_of, read, loaded, loaded.document)
        is_whole = not page.truncated and page.text == loaded.document.text
        self._reads.note(read.edit_id, path, loaded.data, is_whole=is_whole)
        return page

    async def _work_out(self, change: Write | Edit | Delete) -> _Step:
        is_delete = isinstance(change, Delete)
        path = await in_thread(partial(self._workspace.locate, change.path, follow=not is_delete))
        if change.path.endswith("/") and not is_delete:
            raise ToolError(f"{change.path} names a folder, not a file.")
        before = None
        if not (is_delete and await in_thread(path.is_symlink)):
            with suppress(*[FileNotFoundError] * isinstance(change, Write)):
                before = await self._load(path)
        if isinstance(change, Write):
            self._reads.check(change.edit_id, path, before.data if before else None)
        return await in_thread(self._step, change, path, before)

    def _step(self, change: Write | Edit | Delete, path: Path, before: Loaded | None) -> _Step:
        data, text = (None, None) if isinstance(change, Delete) else _new_content(change, before)
        step = _Step(path, before, data, text, GitFiles.of(self._workspace).guards(path))
        name = self._workspace.shown(path)
        if (before and not before.document) or (data is not None and text is None):
            sizes = f"{before.size if before else 0:,} bytes before, {len(data or b''):,} after"
            shown = unified_diff(name, None, text) if text else ""
            return evolve(step, diff=f"Binary file {name}: {sizes}\n{shown}")
        return evolve(step, diff=unified_diff(name, step.old_text, text))

    async def _change(self, change: Write | Edit | Delete, shown: _Step, acting: Acting) -> Outcome:
        async with self._changing:
            # The user, or a parallel call, may have changed the file since it was proposed.
            step = await self._work_out(change)
            is_stale = (
                acting.was_shown and not isinstance(change, Edit) and step.before != shown.before
            )
            if is_stale or (step.path, step.is_guarded) != (shown.path, shown.is_guarded):
                raise ToolError("The file changed while this call waited. Read it again.")
            await self._carry_out(step)
            if isinstance(change, Write):
                self._reads.forget(change.edit_id, step.path)
        verb = {"write": "Wrote", "edit": "Edited", "delete": "Deleted"}[change.name]
        size = len(step.data) if step.data is not None else step.before.size if step.before else 0
        return Changed(f"{verb} {self._workspace.shown(step.path)}.", size, step.diff)

    async def _carry_out(self, step: _Step) -> None:
        if step.data is None:
            await to_its_end(disk.delete_file, step.path)
        elif self._editor.write_text and step.text is not None:
            await to_its_end(disk.make_parents, step.path)
            await self._editor.write_text(str(step.path), step.text)
        else:
            await to_its_end(disk.write_file, step.path, step.data)
