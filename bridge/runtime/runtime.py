"""The one door that every front uses: a Request goes in, and a Job's events come out."""

import os
import platform
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import assert_never

import trio

from bridge.auth.credentials import Credentials
from bridge.model.content import JsonObject
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import MAX_OPEN_QUERIES, MAX_OPEN_RUNS
from bridge.model.log import Log
from bridge.model.requests import Environment, ListModels, Prewarm, Request, Run, Stats
from bridge.model.settings import Settings
from bridge.runtime.backlog import Backlog
from bridge.runtime.catalog import Catalog
from bridge.runtime.job import Job, Query
from bridge.runtime.local_run import LocalRun
from bridge.runtime.models import list_models
from bridge.runtime.services import Services
from bridge.transport.client import Client
from bridge.transport.dial import Dialler


def _count_tasks(nursery: trio.Nursery) -> int:
    tasks = nursery.child_tasks
    return len(tasks) + sum(_count_tasks(inner) for task in tasks for inner in task.child_nurseries)


class Runtime:
    def __init__(self, services: Services, jobs: trio.Nursery, links: trio.Nursery) -> None:
        self.services = services
        self._jobs = jobs
        self._links = links
        self._runs: set[Job] = set()
        self._queries: set[Job] = set()

    def start(self, request: Request) -> Job:
        """Raises FailureError if too many are open. Else the job's backlog will get one End."""
        is_run = isinstance(request, Run)
        peers, limit = (self._runs, MAX_OPEN_RUNS) if is_run else (self._queries, MAX_OPEN_QUERIES)
        if len(peers) >= limit:
            what = "runs" if is_run else "requests"
            raise failed(Code.LIMIT_EXCEEDED, f"{limit} {what} are open. Wait for one to end.")
        job = self._job_for(request)
        peers.add(job)
        self._jobs.start_soon(job.supervise, partial(peers.discard, job))
        return job

    def shut_down(self) -> None:
        for job in self._runs | self._queries:
            job.shut_down()

    def _job_for(self, request: Request) -> Job:
        match request:
            case Run():
                return LocalRun(self.services, request)
            case ListModels():
                return Query(partial(list_models, self.services, refresh=request.refresh))
            case Stats():
                return Query(self._stats)
            case Prewarm():
                return Query(self._prewarm)
            case _:
                assert_never(request)

    async def _stats(self, _: Backlog) -> JsonObject:
        return {
            "runs": len(self._runs),
            "streams": self.services.client.stream_count,
            "connections": self.services.client.connection_count,
            # Less the one that is counting.
            "tasks": _count_tasks(self._jobs) + _count_tasks(self._links) - 1,
        }

    async def _prewarm(self, _: Backlog) -> JsonObject:
        services = self.services
        try:
            await services.catalog.load()
            await services.credentials.current()
            await services.client.warm(services.settings.run_endpoint)
        except FailureError as error:
            return {"warmed": False, "reason": error.failure.message}
        return {"warmed": True}


def _this_machine(environ: Mapping[str, str]) -> Environment:
    shell = environ.get("COMSPEC" if os.name == "nt" else "SHELL", "")
    return Environment(
        f"{platform.system().lower()} {platform.release()}", shell.encode(errors="replace").decode()
    )


@asynccontextmanager
async def open_runtime(
    settings: Settings,
    environ: Mapping[str, str],
    log: Log | None = None,
    dialler: Dialler | None = None,
) -> AsyncIterator[Runtime]:
    """On the way out, every open job gets its End, and then the connections close."""
    async with trio.open_nursery() as links:
        async with trio.open_nursery() as jobs:
            services = Services(
                settings=settings,
                log=log or Log(),
                client=Client(links, settings, dialler or Dialler()),
                credentials=Credentials(environ),
                catalog=Catalog(settings),
                machine=_this_machine(environ),
            )
            runtime = Runtime(services, jobs, links)
            try:
                yield runtime
            finally:
                runtime.shut_down()
        links.cancel_scope.cancel()
