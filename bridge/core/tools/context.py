"""Takes in what an editor sends with a prompt: files, selections and unsaved buffers.

A file part goes through the gate like a read, also when the host gives its text.
"""

import os
from pathlib import Path

from attrs import define, evolve

from bridge.builtin_tools.disk import in_thread
from bridge.builtin_tools.files.content import Loaded, lines_between
from bridge.builtin_tools.files.tools import Files
from bridge.builtin_tools.gate.judge import Gate
from bridge.builtin_tools.paths import Workspace
from bridge.builtin_tools.workbench import find_workspace
from bridge.core.tools.calls import OpenCalls, new_call_id
from bridge.model.content import Content, FileContext, FileExcerpt, Part, answered_count
from bridge.model.editor import Buffers, Editor, Unsaved
from bridge.model.events import Permission
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import MAX_IMAGE_FILE_BYTES, MIB
from bridge.model.operations import Read
from bridge.model.outcomes import ToolError, line_count
from bridge.model.requests import Buffer, PlacedRun, Run
from bridge.model.retelling import exceeds_range, excerpt
from bridge.model.settings import Settings
from bridge.system.files import cause


def _invalid(what: str, path: str, error: Exception) -> FailureError:
    why = str(error)
    if isinstance(error, OSError):
        why = f"{cause(error).capitalize()}."
    elif isinstance(error, ValueError):
        why = "That is not a valid path."
    # The gate's last words are for the model.
    why = why.removesuffix(" Do not try another way.")
    return failed(Code.INVALID_REQUEST, f"The {what} {path[:200]!r} cannot be used. {why[:1000]}")


def _place_of(workspace: Workspace, given: str) -> Path:
    """Return a buffer's real path. The gate judges it only when a tool wants it."""
    try:
        path = workspace.names_of(given)[-1]
        if not path.is_relative_to(workspace.root):
            raise ToolError("It is outside the workspace.")
        if given.endswith(("/", os.sep)) or (os.path.lexists(path) and not path.is_file()):
            raise ToolError("It is not a regular file.")
        if not next(filter(os.path.lexists, path.parents)).is_dir():
            raise ToolError("Its folder is a file.")
    except (ToolError, OSError, ValueError) as error:
        raise _invalid("buffer", given, error) from None
    return path


def _unsaved(workspace: Workspace, path: Path, text: str | None) -> Unsaved | None:
    """Return None if the file has that text, so that it does not hide the file's later changes."""
    if text is None:
        return None
    try:
        saved = Loaded.from_disk(workspace, path)
    except (ToolError, OSError):
        # If there is a file, a tool that wants it meets the same error.
        return Unsaved(text, set())
    if saved.document and Loaded.from_buffer(text, saved.document).data == saved.data:
        return None
    return Unsaved(text, {hash(saved.data)})


async def placed(
    buffers: tuple[Buffer, ...], folder: str | None, settings: Settings
) -> dict[Path, Unsaved | None]:
    """Return the buffers by their real paths. Raises FailureError."""

    def place() -> dict[Path, Unsaved | None]:
        if not (workspace := find_workspace(folder, settings) if folder else None):
            problem = "buffers: need a workspace that is a folder on the bridge's machine."
            raise failed(Code.INVALID_REQUEST, problem)
        texts: dict[Path, str | None] = {}
        for each in buffers:
            if texts.setdefault(_place_of(workspace, each.path), each.text) != each.text:
                raise _invalid("buffer", each.path, ToolError("Its file has another buffer too."))
        return {path: _unsaved(workspace, path, text) for path, text in texts.items()}

    try:
        return await in_thread(place)
    except ToolError as error:
        raise failed(Code.STORAGE_ERROR, str(error)) from None


def _selected(file: FileContext, loaded: Loaded) -> str:
    if loaded.document is None:
        raise ToolError(loaded.flaw or "It is not text. Send it as an image or a document.")
    text, first = loaded.document.text, file.start_line or 1
    total = line_count(text)
    if not loaded.is_whole and (file.end_line or total) >= total:
        raise ToolError(f"It is too large. Name a range that ends before line {total}.")
    # To an editor, an empty file has one line.
    if (last := file.end_line or first) > max(total, 1):
        raise ToolError(f"Line {last} is past its end: it has {total} lines.")
    return lines_between(text, first, file.end_line or total)


@define
class FileLoader:
    """Turns the file parts of one run, or of one tool result, into excerpts."""

    _run: Run
    _settings: Settings
    _buffers: Buffers
    _calls: OpenCalls
    # The call of the tool result, under which the user is asked.
    _call: str | None = None
    _room: int = MAX_IMAGE_FILE_BYTES
    # The last folder that was judged in. To find its guards takes longer than to judge a file.
    _last: tuple[str, Workspace | None, Gate] | None = None

    async def load_run(self) -> Run:
        """Return the run with every file part's text. Raises FailureError."""
        past = answered_count(self._run.history or ())
        history = self._run.history and tuple(
            [
                evolve(message, content=await self.load(message.content, is_past=at < past))
                for at, message in enumerate(self._run.history)
            ]
        )
        return evolve(self._run, history=history, prompt=await self.load(self._run.prompt))

    async def load(self, content: Content, *, is_past: bool = False) -> Content:
        """Raises FailureError. The model has read the excerpts of a past message already."""
        parts: list[Part] = []
        for part in content:
            file = part.source if isinstance(part, FileExcerpt) and not is_past else part
            if not isinstance(file, FileContext):
                parts.append(part)
                continue
            try:
                parts.append(excerpt(await self._with_text(file)))
            except (ToolError, OSError, ValueError) as error:
                raise _invalid("file", file.path, error) from None
        return tuple(parts)

    def _guards_of(self, folder: str) -> tuple[Workspace | None, Gate]:
        if not self._last or self._last[0] != folder:
            workspace = find_workspace(folder, self._settings)
            self._last = folder, workspace, Gate(workspace)
        return self._last[1:]

    def _judge(self, file: FileContext) -> tuple[Workspace | None, Path | None, tuple[str, ...]]:
        """Return the workspace, the path if it must be read, and why the user must be asked."""
        # With no workspace, the guards of the file's own folder count.
        folder = self._run.workspace or str(Path(file.path).parent)
        (workspace, gate), path = self._guards_of(folder), None
        if file.text is None:
            if workspace is None:
                raise ToolError(
                    "It has no text, and its workspace or folder is not on this machine."
                )
            path = workspace.locate(file.path)
        elif workspace is None and Path(file.path).is_absolute() and not self._run.workspace:
            workspace, gate = self._guards_of(Path(file.path).anchor)
        names = [file.path]
        if path is None and (bare := file.path.rpartition("#")[0]):
            # An editor may name a part of a file, as in .env#L0:3.
            names.append(bare)
        reasons = (reason for name in names for reason in gate.judge(Read(name)))
        return workspace, path, tuple(dict.fromkeys(reasons))

    async def _with_text(self, file: FileContext) -> FileContext:
        run = self._run
        if file.text is None and not (run.workspace or Path(file.path).is_absolute()):
            raise ToolError("The run has no workspace, so give its text or an absolute path.")
        if exceeds_range(file):
            raise ToolError("Its text has more lines than its range. Send just those lines.")
        workspace, path, reasons = await in_thread(self._judge, file)
        if workspace and path:
            editor = run.editor if isinstance(run, PlacedRun) else None
            loaded = await Files(workspace, editor or Editor(), self._buffers).load(path)
            text = await in_thread(_selected, file, loaded)
            if (room := self._room - len(text)) < 0:
                limit = f"{MAX_IMAGE_FILE_BYTES // MIB} MiB, the limit"
                raise failed(Code.LIMIT_EXCEEDED, f"The attached files hold more than {limit}.")
            file, self._room = evolve(file, text=text), room
        if reasons:
            # The guards may change while the user is asked.
            self._last = None
            title, call = f"Send {file.path} ({'; '.join(reasons)})", self._call or new_call_id()
            arguments = {"path": file.path}
            asked = Permission(call, "read", title, file.path, "read", arguments, must_ask=True)
            if not (await self._calls.ask_within(asked, self._settings.tool_timeout)).allow:
                raise ToolError(f"It was not allowed, and needs that since {reasons[0]}.")
        return file
