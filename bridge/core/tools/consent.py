"""Takes one operation from its proposal, through any permission, to its outcome.

The host sees each step as an `activity` event.
"""

from collections.abc import Awaitable, Callable

from attrs import frozen

from bridge.core.backlog import Backlog
from bridge.core.tools.calls import OpenCalls
from bridge.model.events import Activity, FileChange, Permission, Question
from bridge.model.failure import first_error
from bridge.model.grants import Scope
from bridge.model.json_text import encode_json
from bridge.model.limits import KIB
from bridge.model.operations import (
    Acting,
    Ask,
    OnOutput,
    Operation,
    Plan,
    Proposal,
    SwitchMode,
    WebFetch,
    WebSearch,
)
from bridge.model.outcomes import Changed, Chosen, Exited, Problem, ToolError, ToolOutcome
from bridge.model.policy import Policy
from bridge.model.requests import Answer
from bridge.model.workspace import mode_named
from bridge.system.files import strerror

_MAX_SHOWN_CHARACTERS = 4 * KIB
_CANCELLED = Problem("Cancelled.")
_NO_SIDES = FileChange(None, None)


def refusal(answer: Answer) -> Problem:
    return Problem(f"The user refused this. {answer.reason}".strip(), "refused")


def _problem(error: BaseException, operation: Operation) -> Problem:
    error = first_error(error)
    if isinstance(error, ToolError):
        return error.problem
    if not isinstance(error, OSError) or not error.errno:
        return Problem(f"The arguments of {operation.name} are not valid.")
    about = getattr(operation, "path", None) or operation.name
    text = f"{about}: {strerror(error.errno)}."
    return Problem(text, "missing" if isinstance(error, FileNotFoundError) else "failed")


def _summary(outcome: ToolOutcome) -> str:
    text = outcome.text
    if isinstance(outcome, Exited):
        # The output itself has gone out piece by piece.
        return outcome.verdict
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}\n[Cut.]"


@frozen
class Consent:
    """Asks the host where the policy or the proposal demands it. A Toolbox makes one per call."""

    policy: Policy
    backlog: Backlog
    calls: OpenCalls
    propose: Callable[[Operation], Awaitable[Proposal]]
    scope_of: Callable[[Operation, Proposal], Scope | None]

    async def perform(self, call: str, operation: Operation, on_output: OnOutput) -> ToolOutcome:
        await self.backlog.wait_for_room()
        if isinstance(operation, Ask):
            answer = await self.calls.ask(Question(call, operation.questions))
            chosen = Chosen(encode_json(answer.answers), answer.answers)
            return chosen if answer.allow else refusal(answer)
        outcome: ToolOutcome = _CANCELLED
        proposal, has_started = None, False
        try:
            proposal = await self.propose(operation)
            must_ask = proposal.must_ask or proposal.unconfined
            was_shown = must_ask or self.policy.access(operation) == "ask"
            if was_shown:
                await self._ask(call, operation, proposal)
            self.backlog.put(
                Activity(call, operation.name, "started", operation.arguments, path=proposal.path)
            )
            has_started = True
            outcome = await proposal.act(
                Acting(call, self._showing(call, operation, on_output), was_shown)
            )
        except* (ToolError, OSError, ValueError) as errors:
            outcome = _problem(errors, operation)
        finally:
            self._show_end(call, operation, proposal, outcome, has_started)
        return outcome

    async def _ask(self, call: str, operation: Operation, proposal: Proposal) -> None:
        scope, sides = self.scope_of(operation, proposal), proposal.change or _NO_SIDES
        permission = Permission(
            call,
            operation.group,
            proposal.title,
            proposal.detail,
            operation.name,
            operation.arguments,
            proposal.path,
            proposal.must_ask or proposal.unconfined,
            unconfined=proposal.unconfined or None,
            old_text=sides.old_text,
            new_text=sides.new_text,
            covers=scope.words if scope else None,
            scope=scope.key if scope else "",
        )
        answer = await self.calls.ask(permission)
        if not answer.allow:
            # The model cannot know why it was asked about, and the title says so.
            why = f" They were asked: {proposal.title}" if proposal.unconfined else ""
            raise ToolError(refusal(answer).text + why, "refused")

    def _showing(self, call: str, operation: Operation, on_output: OnOutput) -> OnOutput:
        def show(text: str, is_stderr: bool) -> None:
            on_output(text, is_stderr)
            # Escaped, a piece stays under the 64 KiB at which some line readers give up.
            for start in range(0, len(text), _MAX_SHOWN_CHARACTERS):
                piece = text[start : start + _MAX_SHOWN_CHARACTERS]
                self.backlog.put(Activity(call, operation.name, "output", text=piece))

        return show

    def _show_end(
        self,
        call: str,
        operation: Operation,
        proposal: Proposal | None,
        outcome: ToolOutcome,
        has_started: bool,
    ) -> None:
        sides = (isinstance(outcome, Changed) and outcome.change) or _NO_SIDES
        has_code = isinstance(outcome, Exited) and not (outcome.signal or outcome.timed_out)
        self.backlog.put(
            Activity(
                call,
                operation.name,
                "failed" if outcome.is_error else "completed",
                None if has_started else operation.arguments,
                _summary(outcome) or None,
                proposal.path if proposal else None,
                outcome.diff if isinstance(outcome, Changed) else None,
                exit_code=outcome.code if isinstance(outcome, Exited) and has_code else None,
                reason="cancelled" if outcome is _CANCELLED else outcome.reason,
                old_text=sides.old_text,
                new_text=sides.new_text,
            )
        )


async def _approve(_: Acting) -> ToolOutcome:
    return ToolOutcome("Approved.")


def propose_query(query: Operation, policy: Policy) -> Proposal:
    """Propose what the service only asks leave for: the web, a plan or another mode."""
    match query:
        case WebSearch():
            return Proposal("Search the web", query.query, _approve)
        case WebFetch():
            return Proposal("Let the service fetch from the web", "\n".join(query.urls), _approve)
        case Plan():
            todos = "\n".join(f"- [ ] {todo}" for todo in query.todos)
            text = "\n\n".join(filter(None, [query.overview, query.plan, todos]))
            return Proposal(f"Accept the plan {query.title}".strip(), text, _approve)
    assert isinstance(query, SwitchMode)
    mode = mode_named(query.mode)
    if mode == "agent" and policy.is_held_read_only and policy.of_group("plan") != "ask":
        raise ToolError("The user chose a read-only mode, and only the user can end it.", "refused")
    return Proposal(f"Switch to {mode} mode", query.explanation, _approve)
