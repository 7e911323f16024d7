"""Tells when a model's step has made all its calls. It does no I/O.

The stream announces each call, and the call itself comes as a callback on another connection,
sooner or later than that. Reported: the calls of one step can be 1.2 s apart, and the number that
the stream gives for them also counts look-ups of schemas, which never become calls. So that number
can show that a batch is whole, and otherwise a short quiet does.
"""

from cachetools import FIFOCache

QUIET_SECONDS = 1.5
_REMEMBERED_CALLS = 1024


class Batch:
    """The calls of the model's current step. The Reading of one Send owns it."""

    def __init__(self) -> None:
        # By the child's id: whether its announcement is complete, and its callback now due.
        self._awaited = FIFOCache[str, bool](_REMEMBERED_CALLS)
        # Those that have been made, until the stream shows their end.
        self._taken = FIFOCache[str, None](_REMEMBERED_CALLS)
        self._listed: int | None = None
        self._made = 0
        self.open_count = 0
        # Until then, another call of this step is to be expected.
        self.quiet_at = 0.0

    @property
    def is_whole(self) -> bool:
        return self._listed is not None and self._made >= self._listed and not self._awaited

    def expected(self, now: float) -> int:
        """Return how many more calls are worth waiting for."""
        may_grow = self.open_count and not self.is_whole and now < self.quiet_at
        return len(self._awaited) or int(may_grow)

    def stir(self, now: float) -> None:
        """Note that the model is still writing."""
        self.quiet_at = now + QUIET_SECONDS

    def announce(self, its_id: str, *, is_due: bool) -> None:
        if its_id not in self._taken:
            self._awaited[its_id] = is_due or self._awaited.get(its_id, False)

    def take_count(self, count: int) -> None:
        # Otherwise it is about look-ups alone, or about calls that have had their answers.
        if self._made or self._awaited:
            self._listed = count

    def announcement_of(self, its_id: str, *, exactly: bool) -> str | None:
        """Return the id under which a call is due. Unless `exactly`, the oldest stands in."""
        if its_id in self._awaited or exactly:
            return its_id if self._awaited.get(its_id) else None
        return next((other for other, is_due in self._awaited.items() if is_due), None)

    def begin(self, its_id: str, now: float) -> None:
        self._awaited.pop(its_id, None)
        self._taken[its_id] = None
        self._made += 1
        self.open_count += 1
        self.stir(now)

    def settle(self) -> None:
        self.open_count -= 1
        if not (self.open_count or self._awaited):
            self.end_step()

    def complete(self, its_id: str) -> None:
        """Note the end of a call, which the child may have refused without a callback."""
        self._awaited.pop(its_id, None)
        self._taken.pop(its_id, None)

    def end_step(self) -> None:
        self._awaited.clear()
        self._listed, self._made = None, 0
