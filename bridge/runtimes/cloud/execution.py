"""A run on one of Cursor's hosted agents, or an attach to one.

Two tasks race, and the first to return gives the outcome. `_begin_and_follow` starts or finds the
run, and follows it to its end. `_stop_when_due` waits for a cancel or the timeout, asks the service
to stop the run, and gives it time to say how the run ended. A cloud run continues after the bridge
exits, so only a shutdown ends the job at once, as `detached`.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial

import trio
from attrs import evolve

from bridge.core.backlog import Backlog
from bridge.core.runtime import Notify, Progress, RunContext, StopReason, Summary
from bridge.model.cloud import Attach
from bridge.model.content import Content
from bridge.model.events import (
    CANCELLED,
    COMPLETED,
    End,
    Event,
    Notice,
    Started,
    Status,
    Steered,
    Text,
    Usage,
    with_earlier,
)
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.requests import AUTO_MODEL, Run, RunRequest
from bridge.model.results import Branch, CloudRunResult
from bridge.runtimes.cloud.api import Api
from bridge.runtimes.cloud.binding import Binding
from bridge.runtimes.cloud.errors import run_failure
from bridge.runtimes.cloud.follower import Follower, late_usage, with_details
from bridge.runtimes.cloud.launch import Launch
from bridge.runtimes.cloud.objects import RunRef, RunState, agent_url
from bridge.runtimes.cloud.submission import STOP_SECONDS, Submission, wait_until_stopped

OpenApi = Callable[[Notify], AbstractAsyncContextManager[Api]]

_DETACHED = End(Status.DETACHED)
_NOTICE_SECONDS = 15
# At a shutdown, a cancel that has not reached the service gets one more try, for this long.
_LAST_CANCEL_SECONDS = 0.3
_UNCONFIRMED = "The service has not confirmed it, and may still start it: see cloud_list."
_GOES_ON = "The run may go on in the cloud: attach to it, or cancel it with cloud_cancel."
_NO_LOCAL_SERVERS = Notice(
    "mcp_unavailable",
    "The servers of --mcp-config, and their secrets, stay on this machine. "
    "A cloud run has only its own mcp_servers.",
)
_NOT_RECORDED = Notice("not_recorded", "--record saves nothing of a cloud run.")


class CloudExecution:
    """One cloud run as this process sees it. Its RunJob owns it, until the run's End."""

    def __init__(self, open_api: OpenApi, request: RunRequest, request_id: str) -> None:
        self.request_id = request_id
        self._open_api = open_api
        self._is_attach = isinstance(request, Attach)
        self._submission = Submission()
        self._launch: Launch | None = None
        self._last_news = trio.current_time()
        self._run: RunRef | None = None
        self._is_started = trio.Event()
        self._cancel_asked = trio.Event()
        # The End to report if the run stops at our request, and whether the service took that.
        self._stop_outcome: End | None = None
        self._is_stopping = False
        # The run's end, as the service reported it.
        self._verdict: End | None = None
        # The first outcome of the task that follows the run and the one that stops it.
        self._outcome: End | None = None
        self._branches: tuple[Branch, ...] = ()
        self._usage: Usage | None = None
        # The last of the runs whose JSON answers were rejected, and the usage of each.
        self._rejected: RunRef | None = None
        self._earlier_usages: list[Usage | None] = []

    @property
    def _may_be_running(self) -> bool:
        return self._is_attach or self._run is not None or self._submission.in_doubt

    def stop(self, why: StopReason) -> End | None:
        if why is StopReason.CANCEL:
            self._stop_outcome = self._stop_outcome or CANCELLED
            self._submission.withdrawn = True
            self._cancel_asked.set()
        if known := self._outcome or self._verdict:
            return known
        if why is StopReason.CANCEL:
            return None if self._may_be_running else CANCELLED
        is_stopped = self._is_stopping or not self._may_be_running
        return (self._stop_outcome or CANCELLED) if is_stopped else _DETACHED

    def steer(self, context: RunContext, text: str) -> None:
        if context.backlog.full:
            raise failed(Code.LIMIT_EXCEEDED, "Read the run's events before steering it again.")
        # The API documents no way to reach a busy agent.
        context.backlog.put(Steered(text, "undelivered"))

    def progress(self, context: RunContext) -> Progress:
        usage = with_earlier(self._usage, self._earlier_usages)
        return Progress(accepted=bool(self._run or self._rejected), usage=usage, link="HTTPS")

    def _emit(self, context: RunContext, event: Event) -> None:
        self._last_news = trio.current_time()
        if isinstance(event, Text):
            context.conversation.transcript.said(event.text)
        elif isinstance(event, Notice) and event.code == "answer_corrected":
            context.conversation.transcript.retract()
        context.backlog.put(event)

    async def run(self, context: RunContext) -> End:
        async with self._open_api(context.backlog.put) as api, trio.open_nursery() as tasks:

            async def decide_by(task: Callable[[RunContext, Api], Awaitable[End]]) -> None:
                outcome = await task(context, api)
                self._outcome = self._outcome or outcome
                tasks.cancel_scope.cancel()

            tasks.start_soon(decide_by, self._stop_when_due)
            tasks.start_soon(self._say_when_waiting, context.backlog)
            await decide_by(self._begin_and_follow)
        assert self._outcome
        return self._outcome

    async def _begin_and_follow(self, context: RunContext, api: Api) -> End:
        try:
            end = await self._follow(context, api, await self._begin(context, api))
            while end is COMPLETED and (again := await context.review()):
                end = await self._follow(context, api, await self._ask_again(context, api, again))
            return end
        except FailureError as error:
            if self._verdict:
                return End.failed(error.failure)
            is_moot = self._is_stopping or not self._may_be_running
            return (
                self._stop_outcome
                if self._stop_outcome and is_moot
                else self._give_up(error.failure)
            )

    async def _ask_again(self, context: RunContext, api: Api, message: Content) -> RunRef:
        """Start the next try. Until it has begun, a stop finds things as before the first."""
        request, launch, rejected = context.request, self._launch, self._run
        assert isinstance(request, Run)
        assert launch
        assert rejected
        self._earlier_usages.append(self._usage)
        self._rejected, self._run, self._verdict, self._usage = rejected, None, None, None
        self._submission.in_doubt, self._is_started = False, trio.Event()
        run = self._run = await launch.ask_again(api, request, rejected.agent, message)
        self._is_started.set()
        return run

    async def _begin(self, context: RunContext, api: Api) -> RunRef:
        request = context.request
        launch = self._launch = Launch(Binding(context.conversation), self._submission)
        if isinstance(request, Run):
            run = self._run = await launch.submit(api, request)
        else:
            run = self._run = await launch.attach(api, request)
        self._is_started.set()
        if isinstance(request, Run):
            # Before `started`, so that a host which has seen that can attach by conversation.
            await launch.binding.started(run, launch.model or AUTO_MODEL)
        self._emit(context, Started(self.request_id, run.agent, run.url))
        if isinstance(request, Run) and api.settings.mcp_config:
            self._emit(context, _NO_LOCAL_SERVERS)
        if api.settings.record:
            self._emit(context, _NOT_RECORDED)
        context.log.write("info", "started", kind="cloud")
        return run

    async def _follow(self, context: RunContext, api: Api, run: RunRef) -> End:
        follower = Follower(api, run, partial(self._emit, context), context.backlog.wait_for_room)
        try:
            ending = await follower.follow()
        finally:
            self._branches = follower.state.branches
        self._verdict = self._judge(api, run, ending)
        if not follower.state.ended:
            self._verdict = self._judge(api, run, await with_details(api, run, ending))
        self._usage = await late_usage(api, run, patient=self._stop_outcome is None)
        return self._verdict

    def _judge(self, api: Api, run: RunRef, ending: RunState) -> End:
        self._branches = ending.branches or self._branches
        # A cancelled run's status frame says FINISHED too.
        if ending.status == "CANCELLED" or (ending.presumed and self._is_stopping):
            return self._stop_outcome or CANCELLED
        if ending.status == "FINISHED":
            return COMPLETED
        return End.failed(run_failure(ending, run.url, api.secrets))

    def _give_up(self, failure: Failure) -> End:
        """Return the End for a failure that leaves the remote run's own outcome unknown."""
        if self._run is None or failure.code is Code.NOT_FOUND:
            return End.failed(failure)
        return End.failed(evolve(failure, message=f"{failure.message} {_GOES_ON}"))

    async def _stop_when_due(self, context: RunContext, api: Api) -> End:
        with trio.move_on_at(context.deadline):
            await self._cancel_asked.wait()
        late = context.timed_out.error
        assert late
        if self._stop_outcome is None and self._is_attach:
            # Whoever started the run set its timeout. Ours only ends the watching.
            return self._verdict or self._give_up(late)
        stop = self._stop_outcome = self._stop_outcome or context.timed_out
        self._submission.withdrawn = True
        if self._may_be_running and not self._verdict:
            # A create cannot be called back, so the cancel waits for the run's id.
            with trio.move_on_after(math.inf if stop is CANCELLED else STOP_SECONDS):
                await self._is_started.wait()
            if self._run is None:
                stop = End.failed(evolve(late, message=f"{late.message} {_UNCONFIRMED}"))
            elif trouble := await self._cancel(api, self._run):
                stop = self._give_up(trouble)
        return self._verdict or stop

    async def _cancel(self, api: Api, run: RunRef) -> Failure | None:
        trouble = Failure(Code.STALLED, f"It gave no answer within {STOP_SECONDS} s.")
        try:
            with trio.fail_after(STOP_SECONDS):
                self._is_stopping = await api.cancel(run)
        except FailureError as error:
            trouble = error.failure
        except trio.TooSlowError:
            pass
        else:
            if self._is_stopping:
                await wait_until_stopped(api, run)
            else:
                # It had ended already, so the follower is about to have its answer.
                await trio.sleep(STOP_SECONDS)
            return None
        return evolve(trouble, message=f"The service did not take the cancel. {trouble.message}")

    async def _say_when_waiting(self, backlog: Backlog) -> None:
        while True:
            since = self._last_news
            for waited in range(_NOTICE_SECONDS, 2**31, _NOTICE_SECONDS):
                await trio.sleep_until(since + waited)
                if self._last_news != since:
                    break
                if not backlog.full and trio.current_time() < since + waited + _NOTICE_SECONDS:
                    backlog.put(Notice("waiting", f"No news for {waited} s. Still waiting."))

    async def close(self, context: RunContext, outcome: End) -> Summary:
        if not (launch := self._launch):
            return Summary(outcome)
        if (run := self._run) and outcome is _DETACHED and self._stop_outcome:
            with context.time_limit(_LAST_CANCEL_SECONDS), suppress(FailureError):
                async with self._open_api(context.backlog.put) as api:
                    self._is_stopping = await api.cancel(run)
            outcome = self._stop_outcome if self._is_stopping else outcome
        end = evolve(
            outcome,
            result=self._result(launch),
            model=launch.model,
            model_params=launch.params or None,
            usage=self.progress(context).usage,
        )
        has_ended = self._verdict or self._is_stopping or not self._may_be_running
        run = run or self._rejected
        return Summary(end, turn=launch.binding.answered(run) if run and has_ended else None)

    def _result(self, launch: Launch) -> CloudRunResult | None:
        if run := self._run or self._rejected:
            return CloudRunResult(agent=run.agent, url=run.url, branches=list(self._branches))
        if (agent := launch.agent) and self._submission.in_doubt:
            return CloudRunResult(agent=agent, url=agent_url(agent), branches=[])
        return None
