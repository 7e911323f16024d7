"""The runtime on Cursor's hosted agents, and its answers about agents and their artifacts."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import assert_never

import trio
from attrs import asdict

from bridge.core.runtime import Notify
from bridge.core.services import Services
from bridge.model import cloud as requests
from bridge.model import results
from bridge.model.cloud import AgentRequest
from bridge.model.content import present
from bridge.model.events import Notice
from bridge.model.failure import Code, failed
from bridge.model.requests import CheckKey, Run, RunRequest, RuntimeQuery
from bridge.model.results import Result
from bridge.runtimes.cloud import artifacts, bodies
from bridge.runtimes.cloud.api import Api, SharedApiState
from bridge.runtimes.cloud.execution import CloudExecution
from bridge.runtimes.cloud.objects import RunRef, RunState
from bridge.runtimes.cloud.submission import wait_until_stopped
from bridge.system.threads import import_in_thread

_MAX_AGENTS = 10_000
_NO_ARTIFACTS = Notice(
    "no_artifacts",
    "The service lists no artifact. It is reported to miss some: have the agent commit the file.",
)


class CloudRuntime:
    """Opens cloud runs, and answers about agents. The Bridge has one, from its first use."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._shared = SharedApiState(services.settings.cloud_poll_interval)

    def check(self, request: RunRequest) -> None:
        if isinstance(request, Run):
            bodies.check(request)

    def open(self, request: RunRequest, request_id: str) -> CloudExecution:
        return CloudExecution(self._api, request, request_id)

    async def answer(self, query: RuntimeQuery, notify: Notify) -> Result:
        if isinstance(query, CheckKey):
            async with self._api(notify, query.key) as api:
                await api.call("GET", "/v1/me")
            return results.AccountResult(logged_in=True)
        if not isinstance(query, AgentRequest):
            raise failed(Code.INVALID_REQUEST, "The cloud runtime does not answer that request.")
        timeout = self._services.settings.run_timeout
        with trio.move_on_after(timeout):
            async with self._api(notify) as api:
                return await _answer(api, query)
        problem = f"It did not end within {timeout:g} s (--run-timeout)."
        raise failed(Code.DEADLINE_EXCEEDED, problem)

    def counts(self) -> Mapping[str, int]:
        """Return no counts, as no connection outlives its request."""
        return {}

    @asynccontextmanager
    async def _api(self, notify: Notify, key: str = "") -> AsyncIterator[Api]:
        """Open an Api with connections of its own, so that a request's end leaves none open."""
        services = self._services
        key = key or await services.credentials.api_key("cloud")
        await import_in_thread("bridge.net.web")
        headers = {"accept-encoding": "identity"}
        async with services.dialler.web_client(headers=headers, timeout=None) as web:
            yield Api(web, key, services.settings, self._shared, notify)


async def _answer(api: Api, request: requests.AgentRequest) -> results.Result:
    if isinstance(request, requests.CloudList):
        return await _list(api, request)
    agent, path = request.agent, f"/v1/agents/{request.agent}"
    match request:
        case requests.CloudGet():
            return await _get(api, agent)
        case requests.CloudCancel():
            run = RunRef.latest_of(await api.agent(agent))
            if cancelled := await api.cancel(run):
                await wait_until_stopped(api, run)
            return results.CloudCancelResult(agent=agent, cancelled=cancelled)
        case requests.CloudArtifacts():
            return await _artifacts(api, agent)
        case requests.CloudDownload():
            return await _download(api, request)
        case requests.CloudArchive():
            await api.call("POST", f"{path}/archive")
        case requests.CloudUnarchive():
            await api.call("POST", f"{path}/unarchive")
        case requests.CloudDelete():
            await api.call("DELETE", path)
        case _:
            assert_never(request)
    return results.NamedAgent(agent=agent)


async def _list(api: Api, request: requests.CloudList) -> results.Result:
    query = present(
        includeArchived=None if request.include_archived else "false", prUrl=request.pr_url
    )
    agents, more = await api.agents(min(request.limit or _MAX_AGENTS, _MAX_AGENTS), **query)
    return results.CloudListResult(agents=[agent.shown for agent in agents], truncated=more or None)


async def _get(api: Api, agent_id: str) -> results.Result:
    agent = await api.agent(agent_id)
    if not agent.latest_run:
        return results.CloudGetResult(**asdict(agent.shown))
    # An agent's own status does not say how its work went.
    state = RunState.read(await api.call("GET", RunRef.latest_of(agent).path))
    run = results.LatestRun(id=agent.latest_run, status=state.status.lower(), text=state.text)
    return results.CloudGetResult(**asdict(agent.shown), run=run, branches=list(state.branches))


async def _artifacts(api: Api, agent: str) -> results.CloudArtifactsResult:
    if not (listed := await artifacts.list_artifacts(api, agent)):
        api.notify(_NO_ARTIFACTS)
    return results.CloudArtifactsResult(
        artifacts=listed, truncated=len(listed) == artifacts.MAX_LISTED or None
    )


async def _download(api: Api, request: requests.CloudDownload) -> results.Result:
    listed = results.CloudArtifactsResult(artifacts=[results.Artifact(path=request.path or "")])
    if request.path is None:
        listed = await _artifacts(api, request.agent)
    paths, folder = [row.path for row in listed.artifacts], Path(request.folder)
    files = await artifacts.download(api, request.agent, paths, folder, overwrite=request.overwrite)
    return results.CloudDownloadResult(files=files, truncated=listed.truncated)
