"""The runtime on Cursor's SDK Bridge, and its answers. Nothing here calls the private endpoint."""

from collections.abc import Mapping
from functools import partial

from attrs import evolve

from bridge.auth.sources import find_source
from bridge.auth.tokens import account_of
from bridge.core.run_job import RunJob
from bridge.core.runtime import Notify
from bridge.core.services import Services
from bridge.model.advice import on_route
from bridge.model.choosing import stale_models, wishes_of
from bridge.model.events import End, Status
from bridge.model.failure import Code, FailureError, failed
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
from bridge.model.results import AccountResult, Diagnosed, ModelsResult, PrewarmResult, Result
from bridge.runtimes.sdk.catalog import REFUSALS, Catalog
from bridge.runtimes.sdk.child import Children
from bridge.runtimes.sdk.execution import SdkExecution, SdkRuns, check
from bridge.runtimes.sdk.program import check_route

_NO_QUOTA = (
    "The sdk runtime has no quota request, as Cursor's SDK Bridge reports none. "
    "See the account's usage page."
)


class SdkRuntime:
    """Opens the runs on the child, and answers for the account. The Bridge has one."""

    def __init__(self, services: Services, environ: Mapping[str, str]) -> None:
        self._services = services
        self._environ = environ
        self._children = Children(services, environ)
        self._catalog = Catalog(services.settings)
        self._runs = SdkRuns(services, self._children, self._catalog, environ)

    def check(self, request: RunRequest) -> None:
        assert isinstance(request, Run)
        settings = self._services.settings
        check_route(settings, self._environ)
        wishes_of(request, settings)
        check(request, settings)

    def open(self, request: RunRequest, request_id: str) -> SdkExecution:
        assert isinstance(request, Run)
        return SdkExecution(self._runs, request, request_id)

    async def answer(self, query: RuntimeQuery, notify: Notify) -> Result | End:
        services, children, catalog = self._services, self._children, self._catalog
        match query:
            case Account():
                return await self._describe_account()
            case CheckKey():
                return AccountResult(logged_in=True, account=await self._owner_of(query.key))
            case ListModels():
                return await self._list_models(notify, refresh=query.refresh)
            case Quota():
                raise failed(Code.INVALID_REQUEST, _NO_QUOTA)
            case Prewarm():
                key = await services.credentials.api_key()
                await catalog.fetch(await children.current(), key)
                return PrewarmResult(warmed=True)
            case Diagnose():
                from bridge.runtimes.sdk.diagnosis import diagnose

                can_run = await diagnose(services, self._environ, children, catalog, query.report)
                return Diagnosed(can_run=can_run)
            case Probe():
                from bridge.runtimes.sdk.diagnosis import Prober

                new_run = partial(RunJob, services, self, transient=True)
                return await Prober(query, await children.current(), new_run).run()
        raise failed(Code.INVALID_REQUEST, "That request is for the cloud runtime.")

    def counts(self) -> Mapping[str, int]:
        child = self._children.running
        streams = child.stream_count if child else 0
        return {"streams": streams, "connections": self._children.connection_count}

    async def _owner_of(self, key: str) -> str:
        """Return a digest that is the same for each key of a user. Raises if it is refused."""
        child = await self._children.current()
        user = (await child.call("Me", {"options": {"apiKey": key}})).get("user")
        user_id = user.get("userId") if isinstance(user, dict) else None
        return account_of("", f"user {user_id}" if user_id else key)

    async def _describe_account(self) -> Result | End:
        credentials = self._services.credentials
        try:
            source = await find_source(self._environ, credentials.stored, keys_only=True)
            source = source or await credentials.source()
        except FailureError as error:
            raise failed(error.failure.code, on_route(error.failure.message, "sdk")) from None
        if source is None:
            return AccountResult(logged_in=False)
        found = AccountResult(logged_in=False, source=source.name, kind=source.kind)
        try:
            account = await self._owner_of(await credentials.api_key())
        except FailureError as error:
            return End(Status.FAILED, error.failure, found)
        return evolve(found, logged_in=True, account=account)

    async def _list_models(self, notify: Notify, *, refresh: bool) -> Result | End:
        key, child = "", None
        try:
            key = await self._services.credentials.api_key()
            child = await self._children.current()
            await self._catalog.fetch(child, key, refresh=refresh)
        except FailureError as error:
            stale = ModelsResult(models=self._catalog.rows(key), stale=True)
            # No run would work either, so this must not pass for a success.
            if child is None or error.failure.code in REFUSALS:
                return End(Status.FAILED, error.failure, stale)
            notify(stale_models(error.failure))
            return stale
        return ModelsResult(models=self._catalog.rows(key))
