"""A run on Cursor's SDK Bridge, from its first attempt to its outcome.

An attempt is a create or a resume, and a Send that is read to its end. The child retries faults of
the network by itself, so we add no plain retry. While nothing has been shown or run, an agent that
cannot be resumed is replaced, and then come the fallback models.
"""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from bridge.core.conversations.view import TurnSummary
from bridge.core.documents import documents_as_text
from bridge.core.overflow import unless_compacted
from bridge.core.retries import Attempts, Retry
from bridge.core.runtime import Progress, RunContext, StopReason, Summary
from bridge.core.services import Services
from bridge.model.briefing import Briefing
from bridge.model.choosing import Selection, Wish, unused_effort, wishes_of
from bridge.model.content import (
    Content,
    JsonObject,
    Tool,
    UserMessage,
    secrets_in,
    weight_of,
)
from bridge.model.events import (
    CANCELLED,
    COMPLETED,
    End,
    Started,
    Status,
    Steered,
    Usage,
    with_earlier,
    with_subagents,
)
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.requests import Run
from bridge.model.run_fields import SDK_REFUSES
from bridge.model.settings import Settings
from bridge.model.tool_names import tools_weight
from bridge.runtimes.sdk.agent import Agent, delete_agent
from bridge.runtimes.sdk.attempt import Attempt
from bridge.runtimes.sdk.callbacks import Callbacks
from bridge.runtimes.sdk.catalog import Catalog, model_option
from bridge.runtimes.sdk.child import Children
from bridge.runtimes.sdk.message import Instructions, instructions_for, user_message
from bridge.runtimes.sdk.options import Offer, agent_options, web_tools
from bridge.runtimes.sdk.reading import Reading
from bridge.runtimes.sdk.resuming import Resumer
from bridge.system.machine import this_machine
from bridge.system.threads import aside

_NOTE_SECONDS = 10
# How long an End waits for its agent to be stopped and closed. The rest happens after it.
_CLOSE_SECONDS = 0.5
# A shutdown's little time is for saving the conversation, and it ends the child anyway.
_SHUTDOWN_SECONDS = 0.1


class SdkRuns:
    """What all the runs on the child share. The SdkRuntime owns it until the process ends."""

    def __init__(
        self, services: Services, children: Children, catalog: Catalog, environ: Mapping[str, str]
    ) -> None:
        self.services = services
        self.children = children
        self.catalog = catalog
        self.machine = this_machine(environ)
        self.callbacks = Callbacks(services.background, services.log)
        # By its id, the latest use of each agent that is not closed yet.
        self._agents: dict[str, Agent] = {}

    def start(self, agent: Agent) -> None:
        earlier, self._agents[agent.id] = self._agents.get(agent.id), agent
        self.services.background.start_soon(self._attend, agent, earlier)

    async def _attend(self, agent: Agent, earlier: Agent | None) -> None:
        await agent.live(earlier, self.services.log)
        if self._agents.get(agent.id) is agent:
            del self._agents[agent.id]
            self.callbacks.stopping.pop(agent.id, None)

    def discard(self, agent_id: str) -> None:
        """Delete an agent that the child's own store has kept for a transient conversation."""
        # At a shutdown the nursery may be closed, and the store goes with the child.
        with suppress(RuntimeError):
            self.services.background.start_soon(self._delete, agent_id)

    async def _delete(self, agent_id: str) -> None:
        if closing := self._agents.get(agent_id):
            await closing.gone.wait()
        if child := self.children.running:
            await delete_agent(child, agent_id)


def check(run: Run, settings: Settings) -> None:
    """Raise a FailureError that names what the SDK runtime cannot honour."""
    asked = {
        "builtin_tools.web": run.builtin_tools.get("web") == "ask",
        "--record": settings.record,
    }
    for name, advice in SDK_REFUSES.items():
        if asked[name]:
            raise failed(Code.INVALID_REQUEST, f"{name}: {advice}")


async def _message(content: Content, context: RunContext) -> JsonObject:
    content = await documents_as_text(content, context.backlog.put)
    return await aside(partial(user_message, content), weight_of([UserMessage(content)]))


async def _offer(context: RunContext, briefing: Briefing) -> Offer:
    tools = context.tools
    policy, builtins = tools.policy, tuple[Tool, ...]()
    if policy.has_builtins or policy.has_servers:
        from bridge.runtimes.sdk.builtins import declared

        builtins = declared(policy, briefing.subagents)
    web = web_tools(policy)
    if web and (guard := await tools.guard_of_web(web)):
        problem = f"The SDK runtime cannot check the calls of Cursor's own web tools, and {guard}."
        advice = "Use builtin_tools.fetch, or put that tool in disallowed_tools."
        raise failed(Code.INVALID_REQUEST, f"builtin_tools.web: {problem} {advice}")
    return Offer(tools.offered, builtins, tools.served, web)


class SdkExecution:
    """What all the attempts of one run share. Its RunJob owns it."""

    def __init__(self, runs: SdkRuns, run: Run, request_id: str) -> None:
        self._runs = runs
        self._settings = runs.services.settings
        self._run = run
        self.request_id = request_id
        self._key = ""
        self._offer = Offer()
        self._instructions: Instructions = {}
        self._resumer: Resumer | None = None
        # The model, agent and Sends of the latest attempt. An answer that is sent back adds a Send.
        self._selection: Selection | None = None
        self._agent: Agent | None = None
        self._readings: list[Reading] = []
        self._close_seconds = _CLOSE_SECONDS

    @property
    def _has_acted(self) -> bool:
        """Whether another attempt would repeat output or a side effect."""
        return any(reading.has_output for reading in self._readings)

    def stop(self, why: StopReason) -> End:
        if why is StopReason.SHUTDOWN:
            self._close_seconds = _SHUTDOWN_SECONDS
        return CANCELLED

    def steer(self, context: RunContext, text: str) -> None:
        context.backlog.put(Steered(text, "undelivered"))

    def progress(self, context: RunContext) -> Progress:
        if not self._readings:
            return Progress(link="the SDK Bridge")
        batch = self._readings[-1].batch
        return Progress(
            accepted=any(reading.accepted for reading in self._readings),
            announced_calls=batch.expected(trio.current_time()),
            has_made_all_calls=batch.is_whole,
            usage=self._usage(context),
            link="the SDK Bridge",
        )

    async def run(self, context: RunContext) -> End:
        assert isinstance(context.request, Run)
        conversation, tools = context.conversation, context.tools
        run = conversation.choose_model(context.request)
        run = self._run = evolve(run, model=run.choices[0].model)
        wishes = wishes_of(run, self._settings)
        context.backlog.put(Started(self.request_id))
        context.log.write("info", "started", count=len(run.tools))
        with trio.move_on_at(context.deadline):
            # An agent's tools are fixed, so one that a server adds is offered in the next run.
            opened = tools.opened(run, lambda _: None)
            async with opened, conversation.drafting(lambda: tools.policy.mode):
                return await self._play(context, wishes)
        return context.timed_out

    async def _play(self, context: RunContext, wishes: Sequence[Wish]) -> End:
        """Make the attempts, and make them again if the conversation is compacted to fit."""
        while True:
            attempts = Attempts(wishes)
            self._resumer = Resumer(context.conversation, self._settings, context.backlog.put)
            try:
                await self._prepare(context)
                failure = await self._try_each(context, self._resumer, attempts)
            except FailureError as error:
                failure = error.failure
            end = End.failed(attempts.ending_in(failure)) if failure else COMPLETED
            if self._has_acted:
                return end
            if outcome := await unless_compacted(end, self._run, context):
                return outcome
            self._release(keep=False)
            self.request_id = str(uuid.uuid4())

    async def _prepare(self, context: RunContext) -> None:
        self._key = await self._runs.services.credentials.api_key()
        briefing = context.tools.context.with_run(self._run)
        offer = self._offer = await _offer(context, briefing)
        write = partial(instructions_for, self._run, briefing, offer, self._runs.machine)
        weight = tools_weight([each.tool for each in offer.tools.values()])
        self._instructions = await aside(write, weight)

    async def _try_each(
        self, context: RunContext, resumer: Resumer, attempts: Attempts[Wish]
    ) -> Failure | None:
        while failure := await self._attempt(context, resumer, attempts):
            if self._has_acted:
                break
            retry = self._remedy(failure, resumer, attempts) or attempts.next_model(failure)
            if not retry:
                break
            self._release(keep=False)
            context.log.write("warning", retry.notice.code, code=failure.code)
            context.backlog.put(retry.notice)
            self.request_id = str(uuid.uuid4())
        return failure

    def _remedy(self, failure: Failure, resumer: Resumer, attempts: Attempts[Wish]) -> Retry | None:
        """Return a retry with a new agent, if the fault may be the agent's own."""
        agent = self._agent
        if not (agent and attempts.may_use("agent")):
            return None
        # Reported: an agent that has been idle can be refused, though the key is good.
        is_stale = failure.code is Code.UNAUTHENTICATED and (
            agent.resumes or bool(self._readings[-1].run_id)
        )
        is_refused = failure.code is Code.UPSTREAM_ERROR and not self._readings[-1].run_id
        if agent.resumes and agent.is_unusable:
            resumer.refuse()
        elif not (is_stale or (agent.resumes and is_refused)):
            return None
        if not agent.resumes:
            return attempts.use("agent", "retrying", "Trying with a new agent", failure)
        what = "The history is sent again, since the conversation's agent cannot be resumed"
        return attempts.use("agent", "history_rebuilt", what, failure)

    async def _attempt(
        self, context: RunContext, resumer: Resumer, attempts: Attempts[Wish]
    ) -> Failure | None:
        runs, key, notify = self._runs, self._key, context.backlog.put
        child, is_first = await runs.children.current(), self._selection is None
        # A fallback that cannot be selected is refused now, and not when it is needed.
        for wish in attempts.wishes[1:] if is_first else ():
            await runs.catalog.select(child, key, wish, notify)
        selection = self._selection = await runs.catalog.select(child, key, attempts.wish, notify)
        if is_first and (notice := unused_effort(attempts.wish, selection)):
            notify(notice)
        if self._offer.tools:
            await runs.callbacks.serve(child)
        start = await resumer.start_for(self._run, key, self._instructions)
        message = await _message(start.content, context)
        await resumer.take(start)
        options = agent_options(self._offer, key, model_option(selection), child.cwd, start.store)
        agent = self._agent = Agent(child, start.agent, options, start.store, resumes=start.resumes)
        runs.start(agent)
        context.log.write("info", "dialling", attempt_id=self.request_id)
        self._readings = []
        while True:
            self._readings.append(reading := Reading(self._offer, selection.model_id))
            attempt = Attempt(context, self._settings, agent, reading)
            secrets = [key, *secrets_in(self._run.prompt), self._run.system, message["text"]]
            if failure := await attempt.run(message, secrets, self._offer, runs.callbacks):
                return failure
            if (again := await context.review()) is None:
                return None
            message = await _message(again, context)

    def _release(self, *, keep: bool) -> None:
        agent, self._agent = self._agent, None
        if agent:
            agent.release(keep=keep or bool(self._resumer and self._resumer.holds(agent.id)))

    def _usage(self, context: RunContext) -> Usage | None:
        own, *earlier = [each.usage for each in reversed(self._readings)] or [None]
        return with_subagents(with_earlier(own, earlier), context.tools.subagent_usages)

    async def close(self, context: RunContext, outcome: End) -> Summary:
        agent, turn = self._agent, None
        try:
            turn = await self._turn_summary(context, outcome)
        finally:
            self._release(keep=bool(turn and (turn.upstream or turn.extras)))
        resumer = self._resumer or Resumer(
            context.conversation, self._settings, context.backlog.put
        )
        if resumer.unused:
            self._runs.discard(resumer.unused)
        if agent:
            with context.time_limit(self._close_seconds):
                await agent.gone.wait()
        asked = self._settings.real_model(self._run.choices[0].model)
        selection, error = self._selection or Selection(asked), outcome.error
        if usage := self._usage(context):
            limit = self._runs.catalog.limit_of(selection.name, selection.window)
            usage = evolve(usage, context_limit=limit)
        if error and self._readings:
            error = evolve(error, request_id=error.request_id or self.request_id)
        params = selection.reported_params or None
        end = evolve(outcome, error=error, model=selection.name, model_params=params, usage=usage)
        return Summary(end, turn=turn)

    async def _turn_summary(self, context: RunContext, outcome: End) -> TurnSummary | None:
        agent, resumer, conversation = self._agent, self._resumer, context.conversation
        # A turn that failed before any output is left out, so that to retry does not repeat it.
        took_place = outcome.status is not Status.FAILED or self._has_acted
        if not (took_place and self._readings and resumer and conversation.record.name):
            return None
        turn = TurnSummary(mode=context.tools.policy.mode)
        if outcome.status is Status.COMPLETED and agent:
            # Without its note the agent is not resumed, and nothing else is lost.
            with context.time_limit(_NOTE_SECONDS), suppress(FailureError):
                upstream, extras = await resumer.keep(
                    agent.id, self._run, self._key, self._instructions
                )
                discard = partial(self._runs.discard, agent.id) if extras else None
                return evolve(turn, upstream=upstream, extras=extras, discard=discard)
        return turn
