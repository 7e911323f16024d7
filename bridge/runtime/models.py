"""Answers a request for the account's models."""

import time
import uuid

from bridge.agent import rpc
from bridge.agent.errors import classify
from bridge.agent.listing import ListedModel, parse_listing
from bridge.auth.credentials import Credential
from bridge.connect.errors import ServiceError
from bridge.model.events import End, Notice, Status
from bridge.model.failure import Code, FailureError
from bridge.runtime.backlog import Backlog
from bridge.runtime.services import Services


async def _fetch(services: Services, credential: Credential) -> list[ListedModel]:
    headers = rpc.call_headers(services.settings, credential.token, str(uuid.uuid4()))
    try:
        body = await services.client.unary(
            services.settings.endpoint, rpc.LIST_MODELS, headers, b""
        )
    except ServiceError as error:
        raise FailureError(classify(error, now=time.time(), secrets=[credential.token])) from None
    return parse_listing(body)


async def fetch_listing(services: Services, credential: Credential) -> list[ListedModel]:
    try:
        return await _fetch(services, credential)
    except FailureError as error:
        refused = error.failure.code is Code.UNAUTHENTICATED
        if not (refused and await services.credentials.renew(credential)):
            raise
    return await _fetch(services, await services.credentials.current())


async def list_models(services: Services, backlog: Backlog, *, refresh: bool) -> End:
    catalog, account = services.catalog, None
    await catalog.load()
    try:
        credential = await services.credentials.current()
        account = credential.account
        if refresh or not catalog.is_fresh(account):
            await catalog.keep_listing(account, await fetch_listing(services, credential))
    except FailureError as error:
        failure, result = error.failure, {"models": catalog.rows(account), "stale": True}
        # No run would work either, so this must not pass for a success.
        if failure.code in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED):
            return End(Status.FAILED, failure, result)
        backlog.put(
            Notice("stale_models", f"The listing failed ({failure.code}). {failure.message}")
        )
        return End(Status.COMPLETED, result=result)
    return End(Status.COMPLETED, result={"models": catalog.rows(account)})
