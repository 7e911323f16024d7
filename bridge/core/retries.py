"""The attempts of one run: which model is next, and what the host is told of each change.

Runs are not idempotent, so a runtime asks only while nothing has been output or run.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from attrs import evolve

from bridge.model.events import Notice, NoticeCode
from bridge.model.failure import TRY_NEXT_MODEL, Failure
from bridge.model.quirks import PROBE_ADVICE

MAX_ATTEMPTS_PER_MODEL = 3


class _Named(Protocol):
    @property
    def model(self) -> str: ...


W = TypeVar("W", bound=_Named)


class Retry(NamedTuple):
    notice: Notice
    delay: float = 0


class Attempts(Generic[W]):
    """Which model is next, and which remedies are left. It lasts for one run."""

    def __init__(self, wishes: Sequence[W], limit: int = MAX_ATTEMPTS_PER_MODEL) -> None:
        self.wishes = list(wishes)
        self.wish, *self._fallbacks = wishes
        self._limit = limit
        self._attempts = 1
        self._remedies_used: set[str] = set()
        self._first: Failure | None = None

    def may_use(self, remedy: str) -> bool:
        """Whether this remedy is still unused in the run, and the model has an attempt left."""
        return remedy not in self._remedies_used and self._attempts < self._limit

    def use(self, remedy: str, code: NoticeCode, what: str, failure: Failure) -> Retry:
        self._remedies_used.add(remedy)
        self._attempts += 1
        return self._retry(code, what, failure)

    def next_model(self, failure: Failure) -> Retry | None:
        if failure.code not in TRY_NEXT_MODEL or not self._fallbacks:
            return None
        before, self.wish = self.wish.model, self._fallbacks.pop(0)
        self._attempts = 1
        return self._retry("model_fallback", f"Trying {self.wish.model} for {before}", failure)

    def ending_in(self, last: Failure) -> Failure:
        """Return the run's failure. It adds the first attempt's reason, if that was another."""
        first = self._first
        if first is None or (first.code, first.message) == (last.code, last.message):
            return last
        earlier = f"The first attempt failed as {first.code}: {first.message}"
        return evolve(last, message=f"{last.message} {earlier.replace(PROBE_ADVICE, '')}".strip())

    def _retry(self, code: NoticeCode, what: str, failure: Failure, delay: float = 0) -> Retry:
        self._first = self._first or failure
        return Retry(Notice(code, f"{what}, after {failure.code}: {failure.message}"), delay)
