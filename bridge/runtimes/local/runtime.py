"""The runtime on Cursor's agent endpoint, and its answers to `models`, `quota` and `prewarm`."""

from collections.abc import Mapping

from attrs import evolve

from bridge.agent import rpc
from bridge.auth.credentials import Credential
from bridge.core.run_job import RunJob
from bridge.core.runtime import Notify
from bridge.core.services import Services
from bridge.model.choosing import stale_models, wishes_of
from bridge.model.events import End, Notice, Status
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.requests import (
    Account,
    CheckKey,
    Diagnose,
    ListModels,
    Prewarm,
    Probe,
    Quota,
    Run,
    RunRequest,
    RuntimeQuery,
)
from bridge.model.results import (
    AccountResult,
    Diagnosed,
    ModelsResult,
    PrewarmResult,
    QuotaResult,
    Result,
)
from bridge.model.settings import Settings
from bridge.runtimes.local.catalog import Catalog, no_catalogue
from bridge.runtimes.local.client import Client
from bridge.runtimes.local.execution import LocalExecution
from bridge.runtimes.local.lookup import Caller
from bridge.runtimes.local.routing import Routing
from bridge.runtimes.local.services import LocalServices
from bridge.system.machine import this_machine


def _without(failure: Failure, notice: Notice, notify: Notify, result: Result) -> End:
    """Return the End of a query whose lookup failed: a notice, unless access was refused."""
    # No run would work either, so this must not pass for a success.
    if failure.code in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED):
        return End(Status.FAILED, failure, result)
    notify(notice)
    return End(Status.COMPLETED, result=result)


async def _list_models(services: LocalServices, notify: Notify, *, refresh: bool) -> End:
    catalog, models = services.catalog, None
    try:
        models = await catalog.of((await services.credentials.current()).account)
        if refresh or not models.listing.is_fresh:
            await services.with_renewal(models.listing.fetch)
    except FailureError as error:
        failure = error.failure
        stale = ModelsResult(models=catalog.rows(models), stale=True)
        return _without(failure, stale_models(failure), notify, stale)
    try:
        if refresh or not models.catalogue.is_fresh:
            await models.catalogue.fetch(await services.credentials.current())
    except FailureError as error:
        notify(no_catalogue(error.failure))
    await catalog.save()
    return End(Status.COMPLETED, result=ModelsResult(models=catalog.rows(models)))


async def _quota(services: LocalServices, notify: Notify) -> End:
    async def fetch(credential: Credential) -> QuotaResult:
        return rpc.parse_quota(await services.caller.call(credential, rpc.QUOTA, None))

    try:
        return End(Status.COMPLETED, result=await services.with_renewal(fetch))
    except FailureError as error:
        failure = error.failure
        notice = Notice("no_quota", f"The quota is not known ({failure.code}). {failure.message}")
        return _without(failure, notice, notify, QuotaResult(known=False))


async def _prewarm(services: LocalServices) -> PrewarmResult:
    """Fetch all that a first run would wait for, and connect to its host. Raises FailureError."""
    credential = await services.credentials.current()
    quirks = await services.routing.quirks(credential.account, services.settings.quirk)
    models = await services.catalog.of(credential.account)
    # One after another, they share a connection.
    for lookup in (services.routing.hosts(credential, quirks), models.catalogue, models.listing):
        if lookup:
            await lookup.warm(credential)
    await services.catalog.save()
    await services.client.warm(services.routing.host(credential, quirks))
    return PrewarmResult(warmed=True)


class LocalRuntime:
    """Opens the runs on the agent endpoint, and answers for the account. The Bridge has one."""

    def __init__(self, shared: Services, services: LocalServices) -> None:
        self._shared = shared
        self._services = services

    @classmethod
    def of(cls, shared: Services, environ: Mapping[str, str]) -> "LocalRuntime":
        settings, recorder = shared.settings, None
        if settings.record:
            from bridge.runtimes.local.recorder import Recorder

            recorder = Recorder(settings.record)
        client = Client(shared.background, settings, shared.dialler)
        caller = Caller(client, settings, shared.background)
        services = LocalServices(
            settings=settings,
            credentials=shared.credentials,
            client=client,
            caller=caller,
            catalog=Catalog(caller),
            routing=Routing(caller),
            recorder=recorder,
            machine=this_machine(environ),
        )
        return cls(shared, services)

    def check(self, request: RunRequest) -> None:
        assert isinstance(request, Run)
        wishes_of(request, self._services.settings)

    def open(self, request: RunRequest, request_id: str) -> LocalExecution:
        assert isinstance(request, Run)
        return LocalExecution(self._services, request, request_id)

    async def answer(self, query: RuntimeQuery, notify: Notify) -> Result | End:
        services = self._services
        match query:
            case Account():
                from bridge.core.account import describe_account

                return await describe_account(self._shared)
            case CheckKey():
                await services.credentials.try_key(query.key)
                return AccountResult(logged_in=True, kind="api_key")
            case ListModels():
                return await _list_models(services, notify, refresh=query.refresh)
            case Quota():
                return await _quota(services, notify)
            case Prewarm():
                return await _prewarm(services)
            case Diagnose():
                from bridge.runtimes.local.diagnosis import Diagnosis

                return Diagnosed(can_run=await Diagnosis(services, query.report).run())
            case Probe():
                from bridge.runtimes.local.prober import Prober

                return await Prober(services, query, self._single_try).run()
        raise failed(Code.INVALID_REQUEST, "That request is for the cloud runtime.")

    def counts(self) -> Mapping[str, int]:
        client = self._services.client
        return {"streams": client.stream_count, "connections": client.connection_count}

    def _single_try(self, run: Run, settings: Settings) -> RunJob:
        services = evolve(self._services, settings=settings, attempts_per_model=1)
        return RunJob(self._shared, LocalRuntime(self._shared, services), run, transient=True)
