"""The service edits a file by reading it and then writing all of it, under one id."""

from pathlib import Path

from bridge.model.outcomes import ToolError

_REMEMBERED_READS = 256


class EditReads:
    """Refuses a write that would lose what its read did not see. No `data` means no file."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, Path], tuple[int, bool]] = {}

    def note(self, edit_id: str, path: Path, data: bytes | None, *, is_whole: bool = True) -> None:
        if edit_id:
            self._seen[edit_id, path] = hash((data,)), is_whole
            if len(self._seen) > _REMEMBERED_READS:
                del self._seen[next(iter(self._seen))]

    def forget(self, edit_id: str, path: Path) -> None:
        self._seen.pop((edit_id, path), None)

    def check(self, edit_id: str, path: Path, data: bytes | None) -> None:
        if (edit_id, path) not in self._seen:
            return
        fingerprint, is_whole = self._seen[edit_id, path]
        if not is_whole:
            raise ToolError("Only a part of the file was read, so this edit would lose the rest.")
        if fingerprint != hash((data,)):
            raise ToolError("The file changed after this edit had read it. Make the edit again.")
