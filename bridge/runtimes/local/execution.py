"""A run on the agent endpoint, from its first attempt to its outcome.

Each attempt gets a plan (credential, host, form of the model), a starting point (checkpoint or
rebuilt history) and a stream of its own. A failed attempt is followed by another only while
nothing has been shown or run. Then a cause that the service named is cured first, a refused state
is rebuilt next, and plain retries and fallback models come last. If the core rejects a completed
attempt's JSON answer, the next attempt goes on from where that one ended.
"""

import uuid
from functools import partial

import trio
from attrs import evolve

from bridge.agent import rpc, tool_filter
from bridge.agent.coalescing import Flow
from bridge.agent.request_context import request_context, tools_in_words, tools_rule
from bridge.agent.run_request import run_request
from bridge.agent.tools import ToolSet
from bridge.agent.turn import Turn
from bridge.connect.causes import Cause
from bridge.core.conversations.view import TurnSummary
from bridge.core.documents import documents_as_text
from bridge.core.overflow import unless_compacted
from bridge.core.retries import Retry
from bridge.core.runtime import Progress, RunContext, StopReason, Summary
from bridge.model.briefing import Briefing
from bridge.model.choosing import Selection, Wish, unused_effort, wishes_of
from bridge.model.content import (
    UserMessage,
    estimate_tokens,
    is_empty,
    secrets_in,
    text_of,
    weight_of,
)
from bridge.model.endpoint import Endpoint
from bridge.model.events import (
    CANCELLED,
    COMPLETED,
    End,
    Notice,
    Started,
    Status,
    Steered,
    Usage,
    with_earlier,
    with_subagents,
)
from bridge.model.failure import Code, FailureError
from bridge.model.quirks import Quirk
from bridge.model.requests import Run
from bridge.model.tool_names import tools_weight
from bridge.pb.conversation_pb2 import ConversationState
from bridge.runtimes.local.attempt import Attempt, AttemptResult, Completed
from bridge.runtimes.local.planning import (
    Plan,
    check_images,
    has_moved,
    plan_attempt,
)
from bridge.runtimes.local.resume_planner import ResumePlanner, StartingPoint
from bridge.runtimes.local.retries import Retries, Setback
from bridge.runtimes.local.services import LocalServices
from bridge.runtimes.local.uplink import Steering
from bridge.system.threads import aside

_CHECK_SECONDS = 10


class LocalExecution:
    """What all the attempts of one run share. Its RunJob owns it."""

    def __init__(self, services: LocalServices, run: Run, request_id: str) -> None:
        self._services = services
        self._run = run
        # `request_id` changes with each attempt. The first is sent as x-original-request-id.
        self._first_request_id = self.request_id = request_id
        self._steering = Steering()
        self._tools = ToolSet(())
        self._briefing = Briefing()
        self._planner: ResumePlanner | None = None
        self._attempts = 0
        # Built-ins without which the service has refused an earlier attempt.
        self._demanded_tools: list[str] = []
        # The model, host and Turn of the latest attempt.
        self._selection: Selection | None = None
        self._host: Endpoint = services.settings.run_endpoint
        self._turn: Turn | None = None
        # The Turns that completed with an answer that was rejected.
        self._rejected: list[Turn] = []

    @property
    def _has_acted(self) -> bool:
        """Whether another attempt would repeat output or a side effect."""
        turn = None if self._turn in self._rejected else self._turn
        return bool(turn and turn.has_output) or self._steering.any_delivered

    def stop(self, why: StopReason) -> End:
        return CANCELLED

    def steer(self, context: RunContext, text: str) -> None:
        self._steering.add(text)

    def progress(self, context: RunContext) -> Progress:
        link = "HTTP/1.1" if self._services.client.uses_http1(self._host) else "HTTP/2"
        if not (turn := self._turn):
            return Progress(link=link)
        return Progress(
            accepted=turn.accepted or bool(self._rejected),
            announced_calls=turn.announced.outstanding,
            has_made_all_calls=turn.announced.is_whole,
            usage=self._usage(context),
            link=link,
        )

    async def run(self, context: RunContext) -> End:
        assert isinstance(context.request, Run)
        tools = context.tools
        run = context.conversation.choose_model(context.request)
        run = self._run = evolve(run, model=run.choices[0].model)
        wishes = wishes_of(run, self._services.settings)
        context.backlog.put(Started(self.request_id))
        context.log.write("info", "started", count=len(run.tools))
        with trio.move_on_at(context.deadline):
            async with tools.opened(run, lambda served: self._tools.serve(served)):
                encode = partial(ToolSet, tools.offered)
                self._tools = await aside(encode, tools_weight(tools.offered))
                self._tools.serve(tools.served)
                if advice := self._tools.oversize():
                    context.backlog.put(Notice("too_many_tools", advice))
                self._briefing = tools.context.with_run(run, tools=tools_rule(self._tools))
                async with context.conversation.drafting(lambda: tools.policy.mode):
                    return await self._play(context, wishes)
        return context.timed_out

    async def _play(self, context: RunContext, wishes: list[Wish]) -> End:
        """Make the attempts, and make them again if the conversation is compacted to fit."""
        services = self._services
        while True:
            retries = Retries(wishes, services.settings.retry_delay, services.attempts_per_model)
            self._planner = ResumePlanner(self._run, context.conversation, context.backlog.put)
            try:
                end = await self._try_each(context, self._planner, retries)
            except FailureError as error:
                end = End.failed(retries.final(Setback(error.failure)))
            if self._has_acted or self._rejected:
                return end
            if outcome := await unless_compacted(end, self._run, context):
                return outcome
            self.request_id = str(uuid.uuid4())

    async def _try_each(self, context: RunContext, planner: ResumePlanner, retries: Retries) -> End:
        run, notify = self._run, context.backlog.put
        while True:
            plan = await plan_attempt(self._services, run, retries.wishes, retries.wish, notify)
            if not self._attempts and (notice := unused_effort(retries.wish, plan.forms[0])):
                notify(notice)
            self._selection, self._host = plan.forms[-1 if retries.is_other_form else 0], plan.host
            # For a conversation in which the service would ignore the rules.
            schemas = tools_in_words(self._tools) if Quirk.HISTORY_AS_ROOTS in plan.quirks else ""
            instructions = self._briefing.in_words() + schemas
            start = planner.start
            if not (start and self._rejected):
                start = await planner.start_for(plan.credential.account, instructions, plan.quirks)
            result = await self._attempt(context, plan, self._selection, start)
            if isinstance(result, Completed):
                for notice in result.notices:
                    notify(notice)
                if not (again := await context.review()):
                    return COMPLETED
                assert self._turn
                self._rejected.append(self._turn)
                checkpoint = self._whole_checkpoint(context)
                await planner.go_on(again, context.exchange, checkpoint, instructions, plan.quirks)
                self.request_id = str(uuid.uuid4())
                continue
            token, history = plan.credential.token, start.replay.prepended
            secrets = [token, *secrets_in(run.prompt), run.system, history]
            if start.replay.prompt != run.prompt:
                secrets.append(text_of(start.replay.prompt))
            explain = partial(Setback.of, result, secrets, self._tools)
            setback = await aside(explain, sum(map(len, secrets)))
            if self._has_acted:
                return End.failed(retries.final(setback))
            retry = await self._remedy(setback, retries, plan)
            # A rebuild starts from the prompt, so it would repeat what a rejected Turn has done.
            may_rebuild = retry is None and not self._rejected
            if may_rebuild and (retry := retries.rebuild(setback, is_known=start.is_known)):
                planner.refuse()
            if not (retry := retry or retries.after(setback, plan.forms)):
                self._selection = plan.forms[0]
                return End.failed(retries.final(setback))
            context.log.write("warning", retry.notice.code, code=setback.failure.code)
            notify(retry.notice)
            await trio.sleep(retry.delay)
            self.request_id = str(uuid.uuid4())

    async def _attempt(
        self, context: RunContext, plan: Plan, selection: Selection, start: StartingPoint
    ) -> AttemptResult:
        check_images(selection, start.replay.prompt)
        replay = start.replay
        if not selection.takes_images:
            # A model that cannot see would not be able to read a PDF's pages.
            text = await documents_as_text(replay.prompt, context.backlog.put)
            replay = evolve(replay, prompt=text)
        self._attempts += 1
        context.log.write("info", "dialling", attempt=self._attempts, attempt_id=self.request_id)
        if plan.unreachable:
            return plan.unreachable
        services, policy, quirks = self._services, context.tools.policy, plan.quirks
        run_id, prefix = str(uuid.uuid4()), ""
        rules = request_context(self._run, self._briefing, services.machine, policy)
        if Quirk.SYSTEM_AS_PREFIX in quirks:
            prefix = self._briefing.in_words()
            rules.ClearField("rules")
        if Quirk.TOOLS_IN_REQUEST not in quirks:
            rules.tools.extend(self._tools.definitions)
        build = partial(
            run_request,
            replay=replay,
            is_continuation=is_empty(self._run.prompt),
            prefix=prefix,
            conversation_id=start.upstream.id,
            run_id=run_id,
            selection=selection,
            tools=self._tools,
            quirks=quirks,
            mode=policy.mode,
            with_builtins=policy.has_builtins,
        )
        size = len(replay.prepended) + weight_of([UserMessage(replay.prompt)])
        request = await aside(build, size)
        self._turn = Turn(self._tools, rules, quirks, policy, selection.model_id)
        self._steering.address(policy, run_id, quirks)
        token = plan.credential.token
        headers = rpc.call_headers(services.settings, token, self.request_id)
        headers["x-original-request-id"] = self._first_request_id
        if Quirk.TOOL_FILTER in quirks:
            allowed = tool_filter.allowed_tools(policy, self._demanded_tools)
            headers.setdefault(tool_filter.HEADER, allowed)
        flow = Flow()
        try:
            call = await services.client.open_call(
                plan.host, rpc.RUN, headers, services.credentials.refreshed, flow.may_wait
            )
        except FailureError as error:
            return error.failure
        if services.recorder:
            call = services.recorder.watch(call, self._run, token, context.backlog.put)
        context.log.write("info", "stream_open", bytes=len(request.message))
        attempt = Attempt(
            context, services.settings, self._turn, self._steering, start.blobs, call, flow
        )
        return await attempt.run(request)

    async def _remedy(self, setback: Setback, retries: Retries, plan: Plan) -> Retry | None:
        """Return a retry that cures the cause which the service named, if there is one."""
        failure, what = setback.failure, None
        remedy = failure.code if setback.cause is None else setback.cause.name
        if not retries.may_use(remedy):
            return None
        if failure.code is Code.UNAUTHENTICATED:
            if await self._services.credentials.renew(plan.credential):
                what = "Trying with a renewed token"
        elif setback.cause is Cause.WRONG_HOST:
            if await has_moved(self._services, plan):
                what = "Trying the host that the service names now"
        elif setback.cause is Cause.HIDDEN_TOOL and tool_filter.may_add(setback.tool):
            self._demanded_tools.append(setback.tool)
            what = f"Trying with the service's {setback.tool} tool"
        return retries.use(remedy, "retrying", what, failure) if what else None

    def _usage(self, context: RunContext) -> Usage | None:
        if not self._turn:
            return None
        start = self._planner and self._planner.start
        carried = start.tokens if start else None
        guess = carried and carried + estimate_tokens(context.conversation.transcript.size)
        earlier = [turn.meter.usage() for turn in self._rejected if turn is not self._turn]
        own = with_earlier(self._turn.meter.usage(guess), earlier)
        return with_subagents(own, context.tools.subagent_usages)

    def _whole_checkpoint(self, context: RunContext) -> ConversationState | None:
        """Return the latest checkpoint, unless the turn has gone on since."""
        turn, additions = self._turn, context.conversation.transcript.additions
        return turn.checkpoint if turn and turn.checkpoint_covers == additions else None

    async def close(self, context: RunContext, outcome: End) -> Summary:
        for text in self._steering.give_up():
            context.backlog.put(Steered(text, "undelivered"))
        catalog, run, usage = self._services.catalog, self._run, self._usage(context)
        asked = self._services.settings.real_model(run.choices[0].model)
        selection = self._selection or Selection(asked)
        if usage:
            # A window that parameters have changed is not the model's own.
            if "context" not in run.model_params and "max_mode" not in run.model_params:
                catalog.learn(selection.name, usage.context_limit)
            limit = catalog.limit_of(selection.name, usage.context_limit or selection.window)
            usage = evolve(usage, context_limit=limit)
        turn = await self._turn_summary(context, outcome)
        # A shutdown's little time is for the conversation, and not for this cache.
        if outcome.status is not Status.CANCELLED:
            with context.time_limit(_CHECK_SECONDS):
                await catalog.save()
        error = outcome.error
        if error and self._attempts:
            error = evolve(error, request_id=self.request_id)
        params = selection.reported_params or None
        end = evolve(outcome, error=error, model=selection.name, model_params=params, usage=usage)
        return Summary(end, turn=turn)

    async def _turn_summary(self, context: RunContext, outcome: End) -> TurnSummary | None:
        planner, turn, conversation = self._planner, self._turn, context.conversation
        # A turn that failed before any output is left out, so that to retry does not repeat it.
        took_place = outcome.status is not Status.FAILED or self._has_acted or self._rejected
        if not (took_place and turn and planner and planner.start and conversation.record.name):
            return None
        checkpoint = None
        if outcome.status is Status.COMPLETED:
            with context.time_limit(_CHECK_SECONDS):
                checkpoint = await planner.usable(self._whole_checkpoint(context))
        upstream = planner.upstream_after(checkpoint, outcome.error)
        return TurnSummary(upstream=upstream, mode=context.tools.policy.mode)
