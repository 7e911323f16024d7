"""Decides whether a failed attempt gets another, and what changes for it.

Runs are not idempotent, so the caller asks only while nothing has been output or run. Each model
gets a few attempts, which go to a remedy for a named cause, a rebuilt history, a plain retry or the
model's other form. After those comes the next fallback model.
"""

import time
from collections.abc import Sequence

from attrs import frozen

from bridge.agent.causes import explain, required_tool
from bridge.agent.errors import classify, is_unexplained
from bridge.agent.tools import ToolSet
from bridge.connect.causes import Cause, cause_of
from bridge.connect.errors import ServiceError
from bridge.core.retries import Attempts, Retry
from bridge.model.choosing import Selection, Spelling, Wish
from bridge.model.failure import Code, Failure

# A longer Retry-After is left to the host, which can tell its user.
_LONGEST_WAIT_SECONDS = 5

_TRANSIENT = {Code.CONNECT_FAILED, Code.CONNECTION_LOST, Code.UNAVAILABLE}
_ABOUT_FORM = ("resource_exhausted", "invalid_argument")


@frozen
class Setback:
    """How one attempt failed. All but `failure` is known only of an error that the service sent."""

    failure: Failure
    cause: Cause | None = None
    # The service refused the form of the run, or gave no reason.
    is_unexplained: bool = False
    # For Cause.HIDDEN_TOOL.
    tool: str = ""

    @classmethod
    def of(cls, outcome: Failure | ServiceError, secrets: list[str], tools: ToolSet) -> "Setback":
        """Explain an attempt's outcome, without quoting any of `secrets`."""
        if isinstance(outcome, Failure):
            return cls(outcome)
        failure = classify(outcome, now=time.time(), secrets=secrets, tools=tools)
        said = explain(outcome)
        cause = cause_of(outcome, said)
        return cls(failure, cause, is_unexplained(outcome, cause, said), required_tool(said))

    def blames_state(self, *, is_known: bool) -> bool:
        """Whether a history rebuilt under a new id may cure it.

        `is_known` says that the service has seen the conversation's id before. Reported: an id
        that is stuck or stale draws a bare error, and a bad state an invalid_argument.
        """
        return self.cause is Cause.LOST_BLOB or (is_known and self.is_unexplained)


class Retries(Attempts[Wish]):
    """Adds plain retries, and a model's two forms, to the attempts of one run."""

    def __init__(self, wishes: list[Wish], first_delay: float, limit: int) -> None:
        super().__init__(wishes, limit)
        # Whether the wish is tried in its second form.
        self.is_other_form = False
        self._first_delay = first_delay
        self._of_first_form: Failure | None = None

    def rebuild(self, setback: Setback, *, is_known: bool) -> Retry | None:
        if not (self.may_use("rebuild") and setback.blames_state(is_known=is_known)):
            return None
        what = "The history is sent again, since the service refused the conversation's state"
        return self.use("rebuild", "history_rebuilt", what, setback.failure)

    def after(self, setback: Setback, forms: Sequence[Selection]) -> Retry | None:
        """Return a plain retry, or one with the other of `forms`, or one with the next model."""
        failure = self._reason(setback)
        return self._again(failure) or self._other_form(setback, forms) or self._next(failure)

    def final(self, setback: Setback) -> Failure:
        return self.ending_in(self._reason(setback))

    def _reason(self, setback: Setback) -> Failure:
        """Return the failure to report: the first form's, if the second form is just unknown."""
        if self._of_first_form and setback.cause is Cause.UNKNOWN_MODEL:
            return self._of_first_form
        return setback.failure

    def _again(self, failure: Failure) -> Retry | None:
        if failure.code not in _TRANSIENT or self._attempts >= self._limit:
            return None
        if (failure.retry_after or 0) > _LONGEST_WAIT_SECONDS:
            return None
        delay = max(self._first_delay * self._attempts, failure.retry_after or 0)
        self._attempts += 1
        return self._retry("retrying", f"Attempt {self._attempts} of {self._limit}", failure, delay)

    def _other_form(self, setback: Setback, forms: Sequence[Selection]) -> Retry | None:
        first = forms[0]
        has_effort = first.parameters or Spelling.of(first.model_id).effort
        # Reported: the wrong form draws a bare resource_exhausted, or an invalid_argument.
        suspected = setback.cause is Cause.UNKNOWN_MODEL or (
            setback.is_unexplained and setback.failure.upstream_code in _ABOUT_FORM and has_effort
        )
        if not suspected or self.is_other_form or len(forms) < 2 or self._attempts >= self._limit:
            return None
        self._attempts += 1
        self.is_other_form, self._of_first_form = True, setback.failure
        what = f"Trying {first.name} as {forms[1].model_id}, at the same effort"
        return self._retry("retrying", what, setback.failure)

    def _next(self, failure: Failure) -> Retry | None:
        if retry := self.next_model(failure):
            self.is_other_form, self._of_first_form = False, None
        return retry
