"""The user's account: its models, `authenticate`, `auth/status` and `logout`."""

import uuid
from collections.abc import Awaitable, Callable

import trio
from attrs import define, field

from bridge.core.bridge import Bridge
from bridge.core.job import Job, follow
from bridge.fronts.acp.rpc import Peer, RpcCode, RpcError, RpcRequest, completed
from bridge.fronts.acp.setup import ClientOffers
from bridge.model.content import JsonObject
from bridge.model.events import CANCELLED, End, Event, LoginUrl, Notice
from bridge.model.failure import Code, FailureError, failed
from bridge.model.requests import Account, ListModels, Login, Logout
from bridge.model.results import AccountResult, ModelsResult

# Opens a page on the user's screen, and returns whether it could.
OpenBrowser = Callable[[str], Awaitable[bool]]

# A run depends neither on the model listing nor on the account, so nothing waits long for them.
_QUERY_SECONDS = 10
# A launcher can report success though no page opened. After this long, the user gets the link.
_BROWSER_SECONDS = 60
NO_LISTING = ModelsResult(models=[], stale=True)
_IN_BROWSER = {
    "id": "browser",
    "name": "Log in to Cursor",
    "description": "Approve the login in a browser",
}
_LINK_IN_TERMINAL = {
    "type": "terminal",
    "id": "link",
    "name": "Log in to Cursor with a link",
    "args": ["--login", "--no-browser"],
}
_KEY_IN_TERMINAL = {
    "type": "terminal",
    "id": "api-key",
    "name": "Enter a Cursor API key",
    "args": ["--login", "--api-key"],
}
_NEEDS_KEY = (
    "The SDK runtime needs an API key. Run `caret-bridge login --api-key --runtime sdk` "
    "in a terminal, or set CURSOR_API_KEY."
)
_STORED_KEY = {"id": "stored-key", "name": "Use a Cursor API key", "description": _NEEDS_KEY}
_LABELS = {
    "access_token": "Cursor access token",
    "api_key": "Cursor API key",
    "browser": "Cursor login",
}


async def list_models(bridge: Bridge, *, refresh: bool = False) -> ModelsResult:
    """Return the account's models, or NO_LISTING. Raises FailureError if a login is needed."""
    try:
        with trio.move_on_after(_QUERY_SECONDS):
            end = await follow(bridge.start(ListModels(refresh=refresh)))
            return completed(end).result_as(ModelsResult)
    except FailureError as error:
        if error.failure.code is Code.UNAUTHENTICATED:
            raise
    return NO_LISTING


def _overrides(events: list[Event]) -> list[str]:
    """Return the notices about a variable that takes precedence over the stored login."""
    notices = (event for event in events if isinstance(event, Notice))
    return [notice.message for notice in notices if notice.code == "credential_override"]


@define
class _BrowserLogin:
    """One login's page, until it is approved or expires. It can outlive its `authenticate`."""

    scope: trio.CancelScope = field(factory=trio.CancelScope)
    url: str = ""
    # Also set if the login ends with no page.
    has_url: trio.Event = field(factory=trio.Event)
    over: trio.Event = field(factory=trio.Event)
    end: End = CANCELLED
    overrides: list[str] = field(factory=list)

    def note(self, events: list[Event]) -> None:
        self.overrides += _overrides(events)
        for event in events:
            if isinstance(event, LoginUrl):
                self.url = event.url
                self.has_url.set()


class Logins:
    """Logs the user in and out. The Agent owns it."""

    def __init__(
        self, bridge: Bridge, peer: Peer, browser: OpenBrowser | None, background: trio.Nursery
    ) -> None:
        self._bridge = bridge
        self._peer = peer
        self._browser = browser
        self._background = background
        self._needs_key = bridge.services.settings.runtime == "sdk"
        self._login: _BrowserLogin | None = None
        # The account when a run was refused for its credential, which the listing may still take.
        self._refused: End | None = None
        # None until the client asks for it: older clients report an update as an error.
        self._status: JsonObject | None = None

    def methods(self, offers: ClientOffers) -> list[JsonObject]:
        if self._needs_key:
            return [_KEY_IN_TERMINAL if offers.terminal_login else _STORED_KEY]
        if not offers.terminal_login:
            return [_IN_BROWSER]
        if offers.urls or self._browser:
            return [_IN_BROWSER, _KEY_IN_TERMINAL]
        return [_IN_BROWSER, _LINK_IN_TERMINAL, _KEY_IN_TERMINAL]

    async def authenticate(self, rpc: RpcRequest, offers: ClientOffers) -> JsonObject:
        # A client may have kept `browser` from another runtime, and is then told what to run.
        rpc.params["methodId"].one_of(["browser", *(["stored-key"] if self._needs_key else [])])
        # Some clients authenticate at every start, and must not get a browser each time.
        if not await self._has_credential():
            if self._needs_key:
                raise failed(Code.UNAUTHENTICATED, _NEEDS_KEY)
            await self._log_in(rpc, offers)
        return {}

    async def _has_credential(self) -> bool:
        """Whether the service takes our credential. The spec promises a session after this."""
        if self._refused and self._refused == await self._account():
            return False
        try:
            await list_models(self._bridge, refresh=True)
        except FailureError:
            return False
        return True

    async def _log_in(self, rpc: RpcRequest, offers: ClientOffers) -> None:
        if not (login := self._login) or login.scope.cancel_called:
            job = self._bridge.start(Login())
            login = self._login = _BrowserLogin()
            self._background.start_soon(self._await_approval, login, job)
        try:
            await login.has_url.wait()
            if login.url and not (offers.urls and await self._elicit(rpc, login)):
                with trio.move_on_after(_BROWSER_SECONDS):
                    if self._browser and await self._browser(login.url):
                        await login.over.wait()
        except BaseException:
            login.scope.cancel()
            raise
        if not login.over.is_set():
            # While a request is open, clients show only a spinner. They do show an error.
            raise failed(
                Code.UNAUTHENTICATED,
                f"Open {login.url} on any device, approve the login, and then try again. "
                "Or run `caret-bridge login` in a terminal.",
            )
        completed(login.end)
        if login.overrides:
            raise failed(Code.UNAUTHENTICATED, login.overrides[0])

    async def _await_approval(self, login: _BrowserLogin, job: Job) -> None:
        with login.scope:
            login.end = await follow(job, login.note)
        if self._login is login:
            self._login = None
        if login.end.result and not login.overrides:
            self._refused = None
        await self._tell_status()
        login.has_url.set()
        login.over.set()

    async def _elicit(self, rpc: RpcRequest, login: _BrowserLogin) -> bool:
        """Have the client open the page, and wait for the login's end. False if it cannot."""
        named = {"elicitationId": str(uuid.uuid4())}
        params = {"mode": "url", "requestId": rpc.id, "url": login.url, **named}
        is_accepted = False

        async def ask() -> None:
            nonlocal is_accepted
            try:
                answer = await self._peer.ask(
                    "elicitation/create", params | {"message": "Approve the login to Cursor."}
                )
                is_accepted = answer["action"].value == "accept"
            except (RpcError, FailureError) as error:
                if not isinstance(error, RpcError) or error.code != RpcCode.CANCELLED:
                    tasks.cancel_scope.cancel()
                    return
            if not is_accepted:
                login.scope.cancel()

        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(ask)
                await login.over.wait()
                tasks.cancel_scope.cancel()
        finally:
            if is_accepted:
                self._peer.notify("elicitation/complete", named)
        return login.over.is_set()

    async def logout(self, _: RpcRequest) -> JsonObject:
        if login := self._login:
            login.scope.cancel()
            await login.over.wait()
        overrides: list[str] = []
        job = self._bridge.start(Logout())
        completed(await follow(job, lambda events: overrides.extend(_overrides(events))))
        await self._tell_status()
        # The spec: after a logout that succeeds, a new session needs a login.
        if overrides:
            raise RpcError(RpcCode.INTERNAL_ERROR, overrides[0])
        return {}

    async def note_run(self, *, is_refused: bool) -> None:
        """Record whether the service took a run's credential."""
        if is_refused or self._refused:
            self._refused = await self._account() if is_refused else None
            await self._tell_status()

    async def status(self, _: RpcRequest) -> JsonObject:
        self._status = await self._current_status()
        return self._status

    async def _tell_status(self) -> None:
        if self._status and (status := await self._current_status()) != self._status:
            self._status = status
            self._peer.notify("auth/status_update", status)

    async def _account(self) -> End:
        """Return the End of an `account` request. It counts as cancelled if it takes too long."""
        with trio.move_on_after(_QUERY_SECONDS):
            try:
                return await follow(self._bridge.start(Account()))
            except FailureError as error:
                return End.failed(error.failure)
        return CANCELLED

    async def _current_status(self) -> JsonObject:
        end = await self._account()
        found = end.result if isinstance(end.result, AccountResult) else None
        if found and not end.error:
            is_usable = found.logged_in and end != self._refused
            state = "authenticated" if is_usable else "unauthenticated"
        else:
            is_refused = end.error and end.error.code is Code.UNAUTHENTICATED
            state = "unauthenticated" if is_refused else "unknown"
        if not (found and found.kind):
            return {"state": state}
        account = {"label": _LABELS[found.kind], "description": found.source, "active": True}
        return {"state": state, "accounts": [account]}
