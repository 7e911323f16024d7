"""The door to the cloud runtime. The rest of it is imported on first use."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from bridge.cloud.shared import Shared
from bridge.model.cloud import Attach, CloudRequest
from bridge.model.events import Notice
from bridge.model.requests import Run
from bridge.runtime.job import Job
from bridge.runtime.services import Services
from bridge.transport.imports import import_in_thread

if TYPE_CHECKING:
    from bridge.cloud.api import Api


class Cloud:
    def __init__(self, services: Services) -> None:
        self.services = services
        self._shared = Shared(services.settings.cloud_poll_interval)

    def job_for(self, request: Run | CloudRequest) -> Job:
        from bridge.runtime.cloud_agents import agent_job
        from bridge.runtime.cloud_run import CloudRun

        if isinstance(request, Run | Attach):
            return CloudRun(self, request)
        return agent_job(self, request)

    @asynccontextmanager
    async def api(self, notify: Callable[[Notice], None]) -> AsyncIterator["Api"]:
        """With connections of its own, so that a request's end leaves none open."""
        services = self.services
        key = await services.credentials.api_key()
        await import_in_thread("bridge.transport.web")
        from bridge.cloud.api import Api

        headers = {"accept-encoding": "identity"}
        async with services.client.dialler.web_client(headers=headers, timeout=None) as web:
            yield Api(web, key, services.settings, self._shared, notify)
