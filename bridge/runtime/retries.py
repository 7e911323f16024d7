"""Decides whether a failed attempt gets another, and what changes for it.

Runs are not idempotent, so the caller asks only while nothing has been output or run.
"""

from collections.abc import Sequence

from bridge.agent.selection import Selection
from bridge.model.events import Notice
from bridge.model.failure import Code, Failure
from bridge.model.frozen import frozen

MAX_ATTEMPTS_PER_MODEL = 3
# A longer Retry-After is left to the host, which can tell its user.
_LONGEST_WAIT_SECONDS = 5

_TRANSIENT = {Code.CONNECT_FAILED, Code.CONNECTION_LOST, Code.UNAVAILABLE}
TRY_NEXT_MODEL = {
    Code.MODEL_UNAVAILABLE,
    Code.UNAVAILABLE,
    Code.RATE_LIMITED,
    Code.RESOURCE_EXHAUSTED,
}


def blames_state(failure: Failure, said: str, *, is_known: bool) -> bool:
    """Whether a history rebuilt under a new id may cure a service error with these words.

    `is_known` says that the service has seen the conversation's id before.
    """
    if "blob not found" in said.lower():
        return True
    if not is_known or failure.http_status:
        return False
    # Reported: an id that is stuck draws a bare error, and a bad state an invalid_argument.
    if failure.code is Code.RESOURCE_EXHAUSTED:
        return not said
    is_about_state = not said or failure.upstream_code == "invalid_argument"
    return failure.code is Code.UPSTREAM_ERROR and is_about_state


@frozen
class Retry:
    notice: Notice
    delay: float = 0


class Retries:
    def __init__(self, selections: Sequence[Selection], first_delay: float) -> None:
        self.chosen, *self._fallbacks = selections
        # `chosen`, or its other form.
        self.selection = self.chosen
        self._first_delay = first_delay
        self._attempts = 1
        self._remedies_used: set[str] = set()

    def may_use(self, remedy: str) -> bool:
        """Each remedy works once in a run, and counts as one of the model's attempts."""
        return remedy not in self._remedies_used and self._attempts < MAX_ATTEMPTS_PER_MODEL

    def use(self, remedy: str, notice: Notice) -> Retry:
        self._remedies_used.add(remedy)
        self._attempts += 1
        return Retry(notice)

    def after(self, failure: Failure, *, unexplained: bool) -> Retry | None:
        """`unexplained` says that the service gave a code and no words."""
        return self._again(failure) or self._other_form(failure, unexplained) or self._next(failure)

    def _again(self, failure: Failure) -> Retry | None:
        if failure.code not in _TRANSIENT or self._attempts >= MAX_ATTEMPTS_PER_MODEL:
            return None
        if (failure.retry_after or 0) > _LONGEST_WAIT_SECONDS:
            return None
        delay = max(self._first_delay * self._attempts, failure.retry_after or 0)
        self._attempts += 1
        count = f"Attempt {self._attempts} of {MAX_ATTEMPTS_PER_MODEL}"
        return Retry(Notice("retrying", f"{count}, after {failure.code}: {failure.message}"), delay)

    def _other_form(self, failure: Failure, unexplained: bool) -> Retry | None:
        # Reported: a suffixed id on the wrong kind of account draws a bare resource_exhausted.
        suspected = failure.code is Code.MODEL_UNAVAILABLE or (
            failure.code is Code.RESOURCE_EXHAUSTED
            and unexplained
            and self.selection.has_effort_suffix
        )
        remedy, other = f"other form of {self.chosen}", self.chosen.other_form()
        if not (suspected and other and self.may_use(remedy)):
            return None
        self.selection = other
        said = f"{self.chosen.name} was refused. Trying it as {other.name}, at the same effort."
        return self.use(remedy, Notice("retrying", said))

    def _next(self, failure: Failure) -> Retry | None:
        if failure.code not in TRY_NEXT_MODEL or not self._fallbacks:
            return None
        before = self.chosen.name
        self.chosen = self.selection = self._fallbacks.pop(0)
        self._attempts = 1
        said = (
            f"Trying {self.chosen.name}, as {before} failed with {failure.code}: {failure.message}"
        )
        return Retry(Notice("model_fallback", said))
