"""Finds the access token for a call, and logs in and out."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import trio
from attrs import evolve, field, frozen

from bridge.auth.api import AuthApi, log_in
from bridge.auth.renewer import Renewer
from bridge.auth.sources import AccessToken, Source, find_source, first_variable
from bridge.auth.stored import ApiKey, BrowserLogin, StoredLogin
from bridge.auth.tokens import account_of, shown_time, stated_expiry
from bridge.model.advice import on_route
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.settings import Settings
from bridge.net.dial import Dialler

NO_CREDENTIAL = (
    "There is no credential. Run `caret-bridge login`, "
    "or set CURSOR_API_KEY or CURSOR_ACCESS_TOKEN."
)
NO_KEY = (
    "This needs an API key, which an access token or a browser login cannot replace. "
    "Run `caret-bridge login --api-key`, or set CURSOR_API_KEY."
)


@frozen
class Credential:
    token: str = field(repr=False)
    # A digest that is the same for every token of one account. It is no secret.
    account: str
    expires_at: float | None = None


def _as_given(name: str, token: str) -> Credential:
    expiry = stated_expiry(token)
    if expiry is not None and expiry <= time.time():
        raise failed(
            Code.UNAUTHENTICATED,
            f"{name} expired at {shown_time(expiry)}, and cannot be renewed. "
            "Unset it, then run `caret-bridge login` or set CURSOR_API_KEY.",
        )
    return Credential(token, account_of(token, token), expiry)


class Credentials:
    """The one source of tokens in a process. The Bridge's Services hold it.

    Each call looks the source up anew, to follow another process's login, and may raise
    FailureError. `refreshed` does neither.
    """

    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        dialler: Dialler,
        background: trio.Nursery,
    ) -> None:
        self._environ = environ
        self._background = background
        self._api = AuthApi(settings, dialler)
        self._renewer: Renewer | None = None
        self.stored = StoredLogin(settings)

    @property
    def overriding_variable(self) -> str | None:
        """The variable that is used in place of the stored login."""
        return first_variable(self._environ)

    async def source(self) -> Source | None:
        return await find_source(self._environ, self.stored)

    async def current(self) -> Credential:
        return await self.credential_of(await self.source())

    async def renew(self, refused: Credential) -> bool:
        """Note that the service refused this token, and return whether there is now another."""
        if self._renewer:
            self._renewer.refuse(refused.token)
        return (await self.current()).token != refused.token

    async def refreshed(self, token: str) -> str:
        """Return the token that a run under way should use now. It is never another login's."""
        if self._renewer and self._renewer.has_issued(token):
            with suppress(FailureError):
                return (await self._renewer.fresh_token()).text
        return token

    async def api_key(self, runtime: str = "sdk") -> str:
        """Return the key itself, for the cloud API and the SDK, which take no access token."""
        try:
            source = await find_source(self._environ, self.stored, keys_only=True)
            if source and isinstance(source.secret, ApiKey):
                return source.secret.key
            failure = Failure(Code.UNAUTHENTICATED, NO_KEY)
        except FailureError as error:
            failure = error.failure
        raise FailureError(evolve(failure, message=on_route(failure.message, runtime)))

    async def credential_of(self, source: Source | None) -> Credential:
        if source is None:
            self._renewer = None
            raise failed(Code.UNAUTHENTICATED, NO_CREDENTIAL)
        secret = source.secret
        if isinstance(secret, AccessToken):
            return _as_given(source.name, secret.text)
        renewer = self._renewer
        if not (renewer and renewer.continues_with(secret)):
            renewer = Renewer(source.name, secret, self._api, self.stored, self._background)
            self._renewer = renewer
        token = await renewer.fresh_token()
        return Credential(token.text, renewer.account, token.expires_at)

    async def log_in_with_browser(self, show: Callable[[str], None]) -> BrowserLogin:
        await self.stored.check_replaceable()
        login = await log_in(self._api, show)
        await self.stored.save(login)
        return login

    async def try_key(self, key: str) -> None:
        """Raise FailureError if the agent endpoint's service refuses the key."""
        await self._api.exchange("the API key", key, "Check the key, or make a new one.")
