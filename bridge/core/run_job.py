"""One run, on any runtime: the steps that all runs share, around the runtime's Execution."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from bridge.core.conversations.lease import ConversationLease
from bridge.core.conversations.view import ConversationView
from bridge.core.images import load_run_files, names_files
from bridge.core.job import Job
from bridge.core.runtime import Progress, Runtime, StopReason, Summary
from bridge.core.services import Services
from bridge.core.tools.session import ToolSession, has_context
from bridge.model.content import Content, Message
from bridge.model.events import CANCELLED, End, Status
from bridge.model.failure import Code, Failure, FailureError, failed, failure_from
from bridge.model.requests import Cancel, FollowUp, Run, RunRequest, Steer
from bridge.system.threads import import_in_thread

if TYPE_CHECKING:
    from bridge.core.json_answer import JsonAnswer
    from bridge.core.tracking import Tracker
    from bridge.model.operations import Operation, Proposal


def _check_tracking(request: RunRequest) -> None:
    if isinstance(request, Run) and request.track_changes:
        for group in ("write", "shell"):
            if request.builtin_tools.get(group) == "host":
                problem = f'track_changes: cannot see what builtin_tools.{group} "host" changes.'
                raise failed(Code.INVALID_REQUEST, f'{problem} Use "ask" or "allow".')


class _Subagents:
    """Makes the jobs of one run's subagents, whose changes are their parent's."""

    def __init__(self, services: Services, runtime: Runtime) -> None:
        self._services = services
        self._runtime = runtime
        self.watch: Callable[[Operation, Proposal], Proposal] | None = None

    def __call__(self, run: Run) -> "RunJob":
        job = RunJob(self._services, self._runtime, run)
        job.tools.watch = self.watch
        return job


class RunJob(Job):
    """A run or an attach, from its admission to its End. It is also the runtime's RunContext.

    The Bridge owns it, or the parent run if it is a subagent's. A `transient` run's conversation
    is only a cache key, for a host that keeps the transcript itself.
    """

    def __init__(
        self, services: Services, runtime: Runtime, request: RunRequest, *, transient: bool = False
    ) -> None:
        super().__init__()
        self._answer: JsonAnswer | None = None
        if isinstance(request, Run) and request.output_schema is not None:
            from bridge.core import json_answer

            self._answer = json_answer.JsonAnswer(request.output_schema)
            self.backlog = self._answer.backlog
        self._services = services
        self._runtime = runtime
        self._transient = transient
        self._began = trio.current_time()
        own_timeout = request.timeout if isinstance(request, Run) else None
        self._timeout = own_timeout or services.settings.run_timeout
        request_id = str(uuid.uuid4())
        self._execution = runtime.open(request, request_id)
        self.request = request
        self.log = services.log.for_request(request_id)
        self.deadline = self._began + self._timeout
        self._tracker: Tracker | None = None
        self._subagents = _Subagents(services, runtime)
        self.tools = ToolSession(services, self.backlog, self._subagents)

    @property
    def request_id(self) -> str:
        """The id by which the service knows the latest attempt."""
        return self._execution.request_id

    @property
    def progress(self) -> Progress:
        return self._execution.progress(self)

    @property
    def timed_out(self) -> End:
        problem = f"The run did not end within its timeout of {self._timeout:g} s."
        return End.failed(Failure(Code.DEADLINE_EXCEEDED, f"{problem} Raise it, or ask less."))

    async def review(self) -> Content | None:
        return await self._answer.review() if self._answer else None

    @property
    def exchange(self) -> Sequence[Message]:
        return self._answer.exchange if self._answer else ()

    def helper(self, run: Run) -> Job:
        """Return a job, not yet started, for a run on the same runtime."""
        return RunJob(self._services, self._runtime, run)

    def awaits(self, call: str) -> bool:
        """Whether a reply to this call can still be taken."""
        return not self.finished and call in self.tools.calls

    def follow_up(self, message: FollowUp) -> None:
        if isinstance(message, Cancel):
            self._stop(StopReason.CANCEL)
        elif self.finished:
            raise failed(Code.NOT_FOUND, "That run has ended.")
        elif isinstance(message, Steer):
            self._execution.steer(self, message.text)
        else:
            self.tools.calls.answer(message)

    def shut_down(self, more_seconds: float = 0) -> None:
        self._stop(StopReason.SHUTDOWN)
        super().shut_down(more_seconds)

    def host_left(self) -> None:
        """Cancel the run as soon as it needs its host, now or later."""
        if self.tools.calls:
            self.finish(CANCELLED)
        elif not self.finished:
            self.tools.calls.on_open = self.host_left

    def _stop(self, why: StopReason) -> None:
        if outcome := self._execution.stop(why):
            self.finish(outcome)

    def _admit(self) -> None:
        name = self.request.conversation
        try:
            self._runtime.check(self.request)
            self.tools.check(self.request)
            _check_tracking(self.request)
        except FailureError as error:
            self.finish(End.failed(error.failure))
            # An invalid run must not preempt another.
            name = None
        settings = self._services.settings
        self.conversation = ConversationView(self._lease(name), settings, self.backlog.put)
        if self._answer:
            self.conversation.transcript = self._answer.transcript

    def _lease(self, name: str | None) -> ConversationLease:
        conversations, request = self._services.conversations, self.request
        if name is None:
            return conversations.no_lease(self)
        if self._transient:
            return conversations.cached_lease(name, self)
        if not isinstance(request, Run):
            return conversations.lease(name, self)
        needs_reading = names_files(request) or has_context(request)
        is_vetted = not (needs_reading or self._answer or request.after_turn)
        return conversations.lease(name, self, preempt=request.preempt, is_vetted=is_vetted)

    async def _work(self) -> End:
        with trio.move_on_at(self.deadline) as preparing:
            if self._answer:
                await self._answer.vet()
            if isinstance(given := self.request, Run):
                ready = await self.tools.prepare(given, self.conversation)
                self.request = await load_run_files(ready) if names_files(ready) else ready
                if self.request is not given:
                    self._runtime.check(self.request)
            await self.conversation.take(self.request)
        if self._answer and isinstance(self.request, Run):
            self.request = self._answer.shown_in(self.request)
        if preparing.cancelled_caught:
            return self.timed_out
        run = self.request
        if self._transient or not (isinstance(run, Run) and run.conversation):
            return await self._execution.run(self)
        from bridge.core.changes import Reminders

        began, services = self.conversation.began, self._services
        reminders = Reminders(services.conversations, services.settings, run.conversation)
        with trio.move_on_at(self.deadline) as preparing:
            self.conversation.notes = await reminders.load(run.after_turn)
            self.request = await reminders.told_in(run, began)
            if run.track_changes:
                module = await import_in_thread("bridge.core.tracking")
                self._tracker = module.Tracker(services.settings, run, began)
                await self._track(self._tracker)
        if preparing.cancelled_caught:
            return self.timed_out
        async with self._tracker.tracking() if self._tracker else nullcontext():
            return await self._execution.run(self)

    async def _track(self, tracker: "Tracker") -> None:
        await tracker.open()
        self.tools.watch = self._subagents.watch = tracker.watch
        self.tools.buffers.on_replace = tracker.keep_unsaved

    async def _wrap_up(self, outcome: End) -> End:
        self.tools.calls.on_open = None
        if self._answer and outcome.status is Status.COMPLETED:
            if self._answer.is_accepted:
                self._answer.record()
            else:
                # A cloud run that has ended stays completed when it is stopped before its review.
                outcome = self.timed_out if trio.current_time() >= self.deadline else CANCELLED
        try:
            summary = await self._execution.close(self, outcome)
        except Exception as error:
            summary = Summary(End.failed(failure_from(error)))
        changes = None
        try:
            changes = await self._tracker.close(self) if self._tracker else None
        finally:
            end = await self.conversation.close(summary.end, summary.turn)
        end = evolve(end, changes=changes)
        if self._answer and end.status is Status.COMPLETED:
            end = self._answer.deliver(end)
        self.log.end(end, trio.current_time() - self._began)
        return end
