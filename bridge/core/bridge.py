"""The one door that every front uses: a Request goes in, and a Job's events come out."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

import trio

from bridge.auth.credentials import Credentials
from bridge.core.conversations.registry import open_conversations
from bridge.core.job import Job, Query
from bridge.core.run_job import RunJob
from bridge.core.runtime import Notify, Runtime
from bridge.core.services import Services
from bridge.model.editor import Editor
from bridge.model.events import End
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import MAX_OPEN_QUERIES, MAX_OPEN_RUNS
from bridge.model.log import Log
from bridge.model.requests import (
    ConversationChoose,
    ConversationEdit,
    ConversationRename,
    LoginRequest,
    PlacedRun,
    Prewarm,
    Request,
    Run,
    RunRequest,
    RuntimeQuery,
    Stats,
    Undo,
    runtime_of,
)
from bridge.model.results import PrewarmResult, Result, StatsResult
from bridge.model.settings import Settings
from bridge.model.workspace import QUERY_GROUPS
from bridge.net.dial import Connect, Dialler

if TYPE_CHECKING:
    from bridge.mcp.pool import ServerPool

# The factory of each runtime, by its name.
Runtimes = Mapping[str, Callable[[Services], Runtime]]
J = TypeVar("J", bound=Job)


def _count_tasks(nursery: trio.Nursery) -> int:
    tasks = nursery.child_tasks
    return len(tasks) + sum(_count_tasks(inner) for task in tasks for inner in task.child_nurseries)


class Bridge:
    """Starts and supervises the jobs of one process. It lives as long as `bridge_with`."""

    def __init__(self, services: Services, runtimes: Runtimes, jobs: trio.Nursery) -> None:
        self.services = services
        self._makers = runtimes
        self._runtimes: dict[str, Runtime] = {}
        self._jobs = jobs
        self._runs: set[Job] = set()
        self._queries: set[Job] = set()

    def start(self, request: Request, editor: Editor | None = None) -> Job:
        """Start a job, which will get exactly one End. Raises FailureError if too many are open."""
        if isinstance(request, RunRequest):
            return self.start_run(request, editor)
        return self._supervised(self._query_for(request), self._queries, MAX_OPEN_QUERIES)

    def start_run(self, request: RunRequest, editor: Editor | None = None) -> RunJob:
        if editor and isinstance(request, Run):
            request = PlacedRun.of(request, editor=editor)
        job = RunJob(self.services, self._runtime(request), request)
        return self._supervised(job, self._runs, MAX_OPEN_RUNS)

    def start_transient(self, run: Run) -> RunJob:
        """Start a run for a host that keeps its own transcript and never names a conversation.

        `run.conversation` is then only a cache key, apart from the stored conversations.
        Nothing is read, written or started on this machine for it, whatever it asks for.
        """
        kept = {
            group: access
            for group, access in run.builtin_tools.items()
            if access == "host" or group in QUERY_GROUPS
        }
        run = PlacedRun.of(
            run, builtin_tools=kept, mcp_servers={}, hands_off=True, effort_is_hint=True
        )
        job = RunJob(self.services, self._runtime(run), run, transient=True)
        return self._supervised(job, self._runs, MAX_OPEN_RUNS)

    def shut_down(self) -> None:
        for job in self._runs | self._queries:
            job.shut_down(self.services.conversations.seconds_to_save)

    def _supervised(self, job: J, peers: set[Job], limit: int) -> J:
        if len(peers) >= limit:
            what = "runs" if peers is self._runs else "requests"
            raise failed(Code.LIMIT_EXCEEDED, f"{limit} {what} are open. Wait for one to end.")
        peers.add(job)
        self._jobs.start_soon(job.supervise, partial(peers.discard, job))
        return job

    def _runtime(self, request: RunRequest | RuntimeQuery) -> Runtime:
        name = runtime_of(request, self.services.settings.runtime)
        if name not in self._runtimes:
            self._runtimes[name] = self._makers[name](self.services)
        return self._runtimes[name]

    def _query_for(self, request: Request) -> Job:
        assert not isinstance(request, RunRequest)
        services = self.services
        if isinstance(request, ConversationEdit):
            return self._edit_job(request)
        if isinstance(request, Stats):
            return Query(self._stats)
        if isinstance(request, Prewarm):
            return Query(partial(self._prewarm, request))
        if isinstance(request, RuntimeQuery):
            return Query(partial(self._runtime(request).answer, request))
        if isinstance(request, LoginRequest):
            from bridge.core.account import login_job

            return login_job(services, request)
        if isinstance(request, Undo):
            from bridge.core.undo import UndoJob

            return UndoJob(services, request)
        from bridge.core.conversations.requests import ChooseJob, ConversationJob

        if isinstance(request, ConversationChoose):
            return ChooseJob(services.conversations, request, services.settings)
        return ConversationJob(services.conversations, request)

    def _edit_job(self, request: ConversationEdit) -> Job:
        from bridge.core.compaction import CompactJob
        from bridge.core.conversations.requests import ConversationJob

        services = self.services
        if isinstance(request, ConversationRename):
            return ConversationJob(services.conversations, request)

        def helper(run: Run) -> Job:
            return RunJob(services, self._runtime(run), run)

        return CompactJob(services.conversations, request, services.settings, helper)

    async def _stats(self, _: Notify) -> StatsResult:
        counts = Counter[str]()
        for runtime in self._runtimes.values():
            counts.update(runtime.counts())
        return StatsResult(
            runs=len(self._runs),
            streams=counts["streams"],
            connections=counts["connections"],
            # The task that counts is left out.
            tasks=_count_tasks(self._jobs) + _count_tasks(self.services.background) - 1,
            blobs=await self.services.conversations.blob_stats(),
        )

    async def _prewarm(self, request: Prewarm, notify: Notify) -> Result | End:
        services = self.services
        try:
            if request.workspace or request.mcp_servers or services.settings.mcp_config:
                from bridge.core.tools.toolbox import warm_tools

                await warm_tools(services, request)
            return await self._runtime(request).answer(request, notify)
        except FailureError as error:
            return PrewarmResult(warmed=False, reason=error.failure.message)


def _server_pool(tasks: trio.Nursery, settings: Settings, dialler: Dialler) -> ServerPool:
    from bridge.mcp.pool import ServerPool

    return ServerPool(tasks, settings, dialler)


@asynccontextmanager
async def bridge_with(
    runtimes: Runtimes,
    settings: Settings,
    environ: Mapping[str, str],
    log: Log | None = None,
    connect: Connect = trio.open_tcp_stream,
) -> AsyncIterator[Bridge]:
    """Yield a Bridge. On the way out every open job gets its End, and then connections close."""
    log, dialler = log or Log(), Dialler(settings, environ, connect)
    async with trio.open_nursery() as links:
        async with (
            open_conversations(settings) as conversations,
            trio.open_nursery() as jobs,
        ):
            services = Services(
                settings=settings,
                log=log,
                dialler=dialler,
                credentials=Credentials(settings, environ, dialler, links),
                conversations=conversations,
                background=links,
                mcp=cache(partial(_server_pool, links, settings, dialler)),
            )
            bridge = Bridge(services, runtimes, jobs)
            try:
                yield bridge
            finally:
                bridge.shut_down()
        links.cancel_scope.cancel()
