"""Subagents: child runs under their parent's policy, whose calls go to their parent's host."""

import io
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import trio
from attrs import evolve, frozen

from bridge.core.backlog import Backlog
from bridge.core.job import Job
from bridge.core.tools.calls import OpenCalls
from bridge.model import events
from bridge.model.content import TextPart
from bridge.model.editor import Buffers
from bridge.model.limits import MIB
from bridge.model.operations import Acting, Delegate, Proposal
from bridge.model.outcomes import Delegated, Problem, ToolError, ToolOutcome
from bridge.model.policy import Policy
from bridge.model.requests import AUTO_MODEL, WIRE_AUTO, Answer, PlacedRun, Run, ToolResult
from bridge.model.workspace import ProjectSubagent, Subagent

_MAX_AT_ONCE = 4
_MAX_ANSWER_CHARACTERS = MIB
# Cursor's words for a model that the client is to choose. Here it is the parent's.
_NO_MODEL = (None, "", "inherit", "fast")


@frozen(kw_only=True)
class _ChildRun(PlacedRun):
    """A subagent's run. It has no subagents, so the tree of runs is bounded."""


class _Relay:
    """Passes on what a child needs of the host, and keeps its answer. It lasts for one call."""

    def __init__(self, child: Job, backlog: Backlog, calls: OpenCalls, acting: Acting) -> None:
        self._child = child
        self._backlog = backlog
        self._calls = calls
        self._acting = acting
        self._open: set[str] = set()
        self._running: dict[str, str] = {}
        self._answer = io.StringIO()
        self._call_count = 0
        self._answer_is_stale = False
        self._end: events.End | None = None

    async def until_end(self) -> ToolOutcome:
        try:
            while True:
                await self._backlog.wait_for_room()
                for event in await self._child.backlog.next_batch():
                    if isinstance(event, events.End):
                        self._end = event
                        return self._outcome(event)
                    self._pass_on(event)
        finally:
            for call in self._open:
                self._calls.withdraw(call)
            for call, name in self._running.items():
                self._backlog.put(
                    events.Activity(call, name, "failed", text="Cancelled.", reason="cancelled")
                )

    def usage(self) -> events.Usage | None:
        """Return an ended child's usage. One that was cancelled ends after `until_end` has."""
        ends = [self._end, *self._child.backlog.take()]
        return next((end.usage for end in ends if isinstance(end, events.End)), None)

    def _outcome(self, end: events.End) -> ToolOutcome:
        if end.status is not events.Status.COMPLETED:
            return Problem(f"The subagent failed. {end.error.message if end.error else ''}".strip())
        if self._answer.tell() > _MAX_ANSWER_CHARACTERS:
            limit = f"{_MAX_ANSWER_CHARACTERS:,} characters, the limit"
            return Problem(f"The subagent's answer is longer than {limit}. Ask it for less.")
        return Delegated(self._answer.getvalue(), self._acting.call, self._call_count)

    def _hear(self, text: str) -> None:
        """Take the child's text. Its answer is what it says after its last call."""
        if self._answer_is_stale:
            self._answer, self._answer_is_stale = io.StringIO(), False
        if self._answer.tell() <= _MAX_ANSWER_CHARACTERS:
            self._answer.write(text)
        self._acting.on_output(text, False)

    def _reply(self, reply: ToolResult | Answer) -> None:
        self._open.discard(reply.call)
        # The parent does the remembering.
        self._child.follow_up(evolve(reply, remember=None) if isinstance(reply, Answer) else reply)

    def _pass_on(self, event: events.Event) -> None:
        if isinstance(event, events.Text):
            self._hear(event.text)
        elif isinstance(event, events.Notice) and event.answer:
            self._hear(event.answer)
        elif isinstance(event, events.HostCall):
            self._open.add(event.call)
            self._calls.open(event, self._reply)
        elif isinstance(event, events.CallCancelled):
            self._open.discard(event.call)
            self._calls.withdraw(event.call)
        elif isinstance(event, events.Activity):
            self._backlog.put(event)
            if event.status == "started":
                self._running[event.call] = event.name
            elif event.status != "output":
                self._running.pop(event.call, None)
        if isinstance(event, events.ToolCall) or (
            isinstance(event, events.Activity) and event.status == "started"
        ):
            self._call_count += 1
            self._answer_is_stale = True


class Subagents:
    """The subagents of one run, and their usage. Its Toolbox owns it."""

    def __init__(
        self,
        run: Run,
        policy: Policy,
        backlog: Backlog,
        calls: OpenCalls,
        buffers: Buffers,
        new_run: Callable[[Run], Job],
    ) -> None:
        self._run = run
        self._policy = policy
        self._backlog = backlog
        self._calls = calls
        self._buffers = buffers
        self._new_run = new_run
        self._declared: dict[str, Subagent] = {agent.name: agent for agent in run.subagents}
        self._room = trio.Semaphore(_MAX_AT_ONCE)
        # The usage of each child that has ended.
        self.usages: list[events.Usage] = []

    def adopt(self, agents: Iterable[Subagent]) -> list[Subagent]:
        """Declare the project's subagents, and return those whose names the host has left free."""
        is_listed = self._policy.lists("subagent", "builtin/subagent")
        if isinstance(self._run, _ChildRun) or not is_listed:
            return []
        new = [agent for agent in agents if self._declared.setdefault(agent.name, agent) is agent]
        self._policy.has_subagents |= bool(new)
        return [evolve(agent, model=None) if agent.model in _NO_MODEL else agent for agent in new]

    def propose(self, task: Delegate) -> Proposal:
        if (agent := self._declared.get(task.subagent)) is None:
            raise ToolError(f"There is no such subagent. There are: {', '.join(self._declared)}.")
        if not task.prompt:
            raise ToolError("The subagent needs a prompt.")
        changes: dict[str, Any] = {"mode": self._policy.mode}
        # The model that was declared wins, since the user pays for the one that runs.
        model = next((name for name in (agent.model, task.model) if name not in _NO_MODEL), None)
        model = AUTO_MODEL if model == WIRE_AUTO else model
        if model and (model == agent.model or model != self._run.model):
            changes |= {"model": model, "model_params": {}, "fallback_models": ()}
        if task.readonly or (isinstance(agent, ProjectSubagent) and agent.readonly):
            # It cannot switch modes, and nothing says which of the host's own tools only read.
            groups = self._run.builtin_tools | {"plan": "deny"}
            changes |= {"mode": "ask", "builtin_tools": groups, "tools": ()}
        child = _ChildRun.of(
            self._run,
            prompt=(TextPart(task.prompt),),
            system=agent.prompt,
            output_schema=None,
            history=None,
            conversation=None,
            preempt=False,
            after_turn=None,
            track_changes=False,
            compacts=False,
            buffers=(),
            parents_buffers=self._buffers,
            subagents=(),
            **changes,
        )
        return Proposal(f"Delegate to {agent.name}", task.prompt, partial(self._delegate, child))

    async def _delegate(self, run: Run, acting: Acting) -> ToolOutcome:
        async with self._room:
            child = self._new_run(run)
            relay = _Relay(child, self._backlog, self._calls, acting)
            try:
                async with trio.open_nursery() as tasks:
                    tasks.start_soon(child.supervise, lambda: None)
                    return await relay.until_end()
            finally:
                if usage := relay.usage():
                    self.usages.append(usage)
