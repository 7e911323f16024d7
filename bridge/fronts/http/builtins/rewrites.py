"""Turns the agent's rewrite of a file into a change, for clients whose read hides line endings.

The agent edits by reading a file and writing it back. Written whole, the file would lose its
line endings and its BOM, which a client's edit tool keeps.
"""

from cachetools import FIFOCache

from bridge.fronts.http.builtins.relays import UnmappableError

_REMEMBERED_READS = 32


def _shared(one: list[str], other: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def as_edit(old: str, new: str) -> tuple[str, str]:
    """Return a few whole lines that are found once in `old`, and what they become in `new`."""
    before, after = old.split("\n"), new.split("\n")
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    # Lines that are only added or removed need an unchanged one on each side.
    context = int(head + tail == min(len(before), len(after)))
    while True:
        head, tail, context = max(head - context, 0), max(tail - context, 0), 2 * context or 1
        found, put = ("\n".join(lines[head : len(lines) - tail]) for lines in (before, after))
        if not (head or tail) or (found.strip() and old.find(found) == old.rfind(found)):
            return found, put


class Reads:
    """What one run has read. Its Translator owns it."""

    def __init__(self) -> None:
        # By path, the text of the latest whole reads, while it is sure to be current.
        self.current = FIFOCache[str, str](_REMEMBERED_READS)
        # Every path whose text the model has had without its line endings.
        self._seen: set[str] = set()

    def forget(self, path: str, *, is_missing: bool = False) -> None:
        self.current.pop(path, None)
        if is_missing:
            self._seen.discard(path)

    def note(self, path: str, text: str, *, is_whole: bool) -> None:
        self._seen.add(path)
        if is_whole:
            self.current[path] = text

    def replaced_by(self, path: str, content: str) -> str | None:
        """Return the text that a write changes, or None if it is to be written whole."""
        old = self.current.pop(path, None)
        # A CR did not come from a read, so the model has chosen the line endings.
        keeps_nothing = not content or "\r" in content or (old is not None and not old.strip())
        if path not in self._seen or keeps_nothing:
            return None
        if old is None:
            raise UnmappableError("The file was read in part, or may have changed since.")
        return old
