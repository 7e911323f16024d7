"""Proposes and carries out reads, writes, edits and deletions, on disk or through an editor.

A change is worked out twice: once to show it to the user, and again just before it is made. It
fails if what the user agreed to is no longer what would happen.
"""

import base64
import os
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from attrs import evolve, frozen
from cachetools import FIFOCache

from bridge.builtin_tools import disk
from bridge.builtin_tools.disk import in_thread, to_its_end
from bridge.builtin_tools.files.content import (
    Document,
    Loaded,
    binary_of,
    differ_only_in_ends,
    page_of,
)
from bridge.builtin_tools.files.diffs import unified_diff
from bridge.builtin_tools.paths import Workspace
from bridge.builtin_tools.repositories import GitFiles
from bridge.model.editor import Buffers, Editor
from bridge.model.events import FileChange
from bridge.model.json_text import whole_unicode
from bridge.model.limits import MIB
from bridge.model.operations import Acting, Delete, Edit, Proposal, Read, Write
from bridge.model.outcomes import Changed, ToolError, ToolOutcome

_REMEMBERED_READS = 256
_MAX_SIDE_CHARACTERS = 8 * MIB
_PARTIAL = "Only a part of the file was read, or none of it, so this edit would lose the rest."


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

    @property
    def sides(self) -> FileChange | None:
        """Both sides, unless one is binary or too large, and so would pass for no file."""
        old, new, before = self.old_text, self.text, self.before
        lacks_one = (before and (old is None or not before.is_whole)) or (
            self.data is not None and new is None
        )
        is_large = max(len(old or ""), len(new or "")) > _MAX_SIDE_CHARACTERS
        return None if lacks_one or is_large else FileChange(old, new)


def _was_unsaved(step: _Step) -> bool:
    """Whether what a change starts from is an editor's text, which the disk does not have."""
    data = step.before.data if step.before and step.before.is_whole else None
    try:
        return data is not None and disk.read_file(step.path, len(data) + 1)[0] != data
    except FileNotFoundError:
        return True


def _buffer_of(path: Path, texts: Mapping[Path, str]) -> Path | None:
    """Return the key of a file's buffer. A file system may ignore case, and the form of accents."""
    if path in texts:
        return path
    name = unicodedata.normalize("NFC", str(path)).casefold()
    for key in texts:
        with suppress(OSError):
            if unicodedata.normalize("NFC", str(key)).casefold() == name and key.samefile(path):
                return key
    return None


def with_buffer(workspace: Workspace, path: Path, text: str, known: set[int]) -> Loaded:
    """Return a file with its unsaved text. Raises ToolError if that conflicts with the disk."""
    try:
        saved = Loaded.from_disk(workspace, path)
    except FileNotFoundError:
        return Loaded.from_buffer(text, Document(""))
    name, loaded = workspace.shown(path), Loaded.from_buffer(text, saved.document or Document(""))
    if hash(saved.data) not in known and saved.data != loaded.data:
        # By a command, or by the user. To save either version would lose the other.
        problem = f"{name} has changed on disk, and the editor has other, unsaved text for it."
        raise ToolError(f"{problem} Ask the user to save or reload it.")
    if saved.document:
        return loaded
    # It can be read, but its text cannot be saved in the file's own encoding.
    return evolve(loaded, flaw=saved.flaw or f"{name} is binary on disk.")


def _new_content(change: Write | Edit, before: Loaded | None) -> tuple[bytes, str | None]:
    if isinstance(change, Write) and change.encoding:
        return base64.b64decode(change.content), None
    if before and before.flaw:
        raise ToolError(f"{before.flaw} A change would garble it, so the file is as it was.")
    document = before.document if before else None
    if isinstance(change, Write):
        document = document or Document("")
        text = document.rewritten(change.content)
    elif before and before.is_whole and document:
        text = document.edited(change.edits)
    else:
        raise ToolError("The file is binary, or too large to edit.")
    return document.encode(text), text


def _diff(name: str, step: _Step) -> str:
    before, is_binary = step.before, step.data is not None and step.text is None
    if not is_binary and (before is None or (before.document and before.is_whole)):
        return unified_diff(name, step.old_text, step.text)
    kind = "Large" if before and before.document and not before.is_whole else "Binary"
    sizes = f"{before.size if before else 0:,} bytes before, {len(step.data or b''):,} after"
    shown = unified_diff(name, None, step.text) if step.text else ""
    return f"{kind} file {name}: {sizes}\n{shown}"


class _EditReads:
    """Refuses a write that would lose what its read did not see. One run's Files owns it.

    The service edits a file by reading it and then writing all of it, under one id.
    """

    def __init__(self) -> None:
        # None until the read has given the whole file.
        self._seen = FIFOCache[tuple[str, Path], int | None](_REMEMBERED_READS)
        # The notes with which a read of each file was cut. They show up in a write of any id.
        self._notes = FIFOCache[Path, set[str]](_REMEMBERED_READS)

    def begin(self, edit_id: str, path: Path) -> None:
        if edit_id:
            self._seen[edit_id, path] = None

    def saw(self, edit_id: str, path: Path, data: bytes | None) -> None:
        """Note that a read has given all of the file. No `data` means that there is no file."""
        if (edit_id, path) in self._seen:
            self._seen[edit_id, path] = hash((data,))

    def cut(self, path: Path, note: str) -> None:
        self._notes.setdefault(path, set()).add(note)

    def forget(self, edit_id: str, path: Path) -> None:
        self._seen.pop((edit_id, path), None)

    def check(self, write: Write, path: Path, data: bytes | None) -> None:
        if any(note in write.content for note in self._notes.get(path, ())):
            raise ToolError(_PARTIAL)
        if (write.edit_id, path) not in self._seen:
            return
        if (fingerprint := self._seen[write.edit_id, path]) is None:
            raise ToolError(_PARTIAL)
        if fingerprint != hash((data,)):
            raise ToolError("The file changed after this edit had read it. Make the edit again.")


class Files:
    """The file tools of one run, which its Workbench owns. Changes are made one at a time."""

    def __init__(self, workspace: Workspace, editor: Editor, buffers: Buffers) -> None:
        self._workspace = workspace
        self._editor = editor
        self._buffers = buffers
        self._changing = trio.StrictFIFOLock()
        self._reads = _EditReads()

    async def propose_read(self, read: Read) -> Proposal:
        path = await in_thread(partial(self._workspace.locate, read.path, to_read=True))
        # From here, since a read that the user refuses has seen nothing either.
        self._reads.begin(read.edit_id, path)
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
            step.sides,
            must_ask=step.is_guarded,
        )

    async def _unsaved(self, path: Path) -> tuple[Path, str] | None:
        """Return the key and the text of a file's buffer, if it has one."""
        texts = self._buffers.texts
        key = await in_thread(_buffer_of, path, texts) if texts else None
        return (key, texts[key]) if key else None

    async def load(self, path: Path) -> Loaded:
        """Return a file as the user sees it, with any unsaved changes."""
        known = self._buffers.known
        if unsaved := await self._unsaved(path):
            key, buffer = unsaved
            return await in_thread(with_buffer, self._workspace, path, buffer, known[key])
        read_text = self._editor.read_text if path.is_relative_to(self._workspace.root) else None
        try:
            saved = await in_thread(Loaded.from_disk, self._workspace, path)
        except FileNotFoundError as missing:
            # A buffer that was never saved has no file yet, and an editor may fail for either.
            try:
                text = await read_text(str(path)) if read_text else None
            except ToolError:
                raise missing from None
            if not text:
                raise
            return await in_thread(Loaded.from_buffer, text, Document(""))
        if read_text and saved.document and (text := await read_text(str(path))) is not None:
            return await in_thread(Loaded.from_buffer, text, saved.document)
        return saved

    async def _read(self, read: Read, path: Path, _: Acting) -> ToolOutcome:
        try:
            loaded = await self.load(path)
        except FileNotFoundError:
            self._reads.saw(read.edit_id, path, None)
            raise
        if loaded.flaw and loaded.document is None:
            raise ToolError(f"{loaded.flaw} Only UTF-8, or UTF-16 with its mark, can be read.")
        if loaded.document is None:
            return await in_thread(binary_of, path, loaded)
        page, note = await in_thread(page_of, read, loaded, loaded.document)
        if not note and page.text == loaded.document.text:
            self._reads.saw(read.edit_id, path, loaded.data)
        elif note and read.raw:
            self._reads.cut(path, note)
        return page

    async def _work_out(self, change: Write | Edit | Delete, shown: _Step | None = None) -> _Step:
        is_delete = isinstance(change, Delete)
        path = await in_thread(partial(self._workspace.locate, change.path, follow=not is_delete))
        if change.path.endswith("/") and not is_delete:
            raise ToolError(f"{change.path} names a folder, not a file.")
        before = None
        try:
            if not (is_delete and await in_thread(path.is_symlink)):
                before = await self.load(path)
        except FileNotFoundError:
            if not isinstance(change, Write):
                raise
        if isinstance(change, Write):
            self._reads.check(change, path, before.data if before else None)
        return await in_thread(self._step, change, path, before, shown)

    def _step(
        self, change: Write | Edit | Delete, path: Path, before: Loaded | None, shown: _Step | None
    ) -> _Step:
        is_guarded = GitFiles.of(self._workspace).guards(path)
        if shown and (path, before) == (shown.path, shown.before):
            return evolve(shown, is_guarded=is_guarded)
        data, text = (None, None) if isinstance(change, Delete) else _new_content(change, before)
        step = _Step(path, before, data, text, is_guarded)
        if self._editor.write_text and differ_only_in_ends(step.old_text or "", text or ""):
            raise ToolError("The editor chooses this file's line ends. Change them with a command.")
        return evolve(step, diff=_diff(self._workspace.shown(path), step))

    async def _change(
        self, change: Write | Edit | Delete, shown: _Step, acting: Acting
    ) -> ToolOutcome:
        async with self._changing:
            # Looked up first, so that a buffer which comes later is not taken for saved.
            unsaved = await self._unsaved(shown.path)
            # The user, or a parallel call, may have changed the file since it was proposed.
            step = await self._work_out(change, shown)
            is_stale = (
                acting.was_shown and not isinstance(change, Edit) and step.before != shown.before
            )
            if is_stale or (step.path, step.is_guarded) != (shown.path, shown.is_guarded):
                raise ToolError("The file changed while this call waited. Read it again.")
            tell, may_differ = self._buffers.on_replace, bool(unsaved or self._editor.read_text)
            was_unsaved = await in_thread(_was_unsaved, step) if tell and may_differ else False
            if tell and was_unsaved and step.before:
                await tell(step.path, step.before.data)
            size = await (self._save_over(step, *unsaved) if unsaved else self._carry_out(step))
            if isinstance(change, Write):
                self._reads.forget(change.edit_id, step.path)
        verb = {"write": "Wrote", "edit": "Edited", "delete": "Deleted"}[change.name]
        said = f"{verb} {self._workspace.shown(step.path)}."
        if isinstance(change, Write) and differ_only_in_ends(change.content, step.text or ""):
            said += " It keeps its own line ends. A write that changes only those converts them."
        return Changed(said, size, step.diff, step.text, step.sides)

    async def _save_over(self, step: _Step, key: Path, text: str) -> int:
        """Change a file that has a buffer. The file then has the buffer's place."""
        buffers = self._buffers
        # A parallel call may come upon the new file before the buffer is dropped.
        buffers.known.get(key, set()).add(hash(step.data))
        is_only_a_buffer = step.data is None and not await in_thread(os.path.lexists, step.path)
        size = len(text.encode()) if is_only_a_buffer else await self._carry_out(step)
        # To keep the new text as a buffer would hide what a later command does to the file.
        if buffers.texts.get(key) == text:
            buffers.update({key: None})
        return size

    async def _carry_out(self, step: _Step) -> int:
        """Write or delete the file, and return its size."""
        if step.data is None:
            return await to_its_end(disk.delete_file, step.path)
        if self._editor.write_text and step.text is not None:
            await to_its_end(disk.make_parents, step.path)
            mark = step.before.editors_mark if step.before else ""
            await self._editor.write_text(str(step.path), mark + step.text)
        else:
            await to_its_end(disk.write_file, step.path, step.data)
        return len(step.data)
