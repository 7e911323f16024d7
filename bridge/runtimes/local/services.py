"""What all the runs on the agent endpoint share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from attrs import frozen

from bridge.auth.credentials import Credential, Credentials
from bridge.core.retries import MAX_ATTEMPTS_PER_MODEL
from bridge.model.failure import Code, FailureError
from bridge.model.requests import Environment
from bridge.model.settings import Settings
from bridge.runtimes.local.catalog import Catalog
from bridge.runtimes.local.client import Client
from bridge.runtimes.local.lookup import Caller
from bridge.runtimes.local.routing import Routing

if TYPE_CHECKING:
    from bridge.runtimes.local.recorder import Recorder

T = TypeVar("T")


@frozen(kw_only=True)
class LocalServices:
    """The parts that local runs share. The LocalRuntime owns them until the process ends."""

    settings: Settings
    credentials: Credentials
    client: Client
    caller: Caller
    catalog: Catalog
    routing: Routing
    recorder: Recorder | None
    machine: Environment
    # Only the probe lowers it: a retry would hide what it looks for.
    attempts_per_model: int = MAX_ATTEMPTS_PER_MODEL

    async def with_renewal(self, call: Callable[[Credential], Awaitable[T]]) -> T:
        """Make the call, and once more if its token is refused and can be renewed."""
        credential = await self.credentials.current()
        try:
            return await call(credential)
        except FailureError as error:
            refused = error.failure.code is Code.UNAUTHENTICATED
            if not (refused and await self.credentials.renew(credential)):
                raise
        return await call(await self.credentials.current())
