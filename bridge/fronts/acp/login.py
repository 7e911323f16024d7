"""`authenticate` and `logout`."""

import uuid
from collections.abc import Callable
from contextlib import suppress

import trio

from bridge.fronts.acp.capabilities import ClientOffers
from bridge.fronts.acp.dispatch import Call
from bridge.fronts.acp.errors import RpcError
from bridge.fronts.acp.jobs import follow
from bridge.fronts.acp.peer import Peer
from bridge.model.content import JsonObject
from bridge.model.events import Event, LoginUrl, Notice
from bridge.model.failure import Code, FailureError, failed
from bridge.model.requests import Account, Cancel, Login, Logout
from bridge.runtime.job import Job
from bridge.runtime.runtime import Runtime

_IN_BROWSER = {
    "id": "browser",
    "name": "Log in to Cursor",
    "description": "Approve the login in a browser",
}
_IN_TERMINAL = {
    "type": "terminal",
    "id": "api-key",
    "name": "Enter a Cursor API key",
    "args": ["--login", "--api-key"],
}


def auth_methods(offers: ClientOffers) -> list[JsonObject]:
    return [_IN_BROWSER, _IN_TERMINAL] if offers.terminal_login else [_IN_BROWSER]


class Logins:
    def __init__(self, runtime: Runtime, peer: Peer, open_url: Callable[[str], None]) -> None:
        self._runtime = runtime
        self._peer = peer
        self._open_url = open_url
        # The service has refused the credential that we hold.
        self.is_refused = False

    async def authenticate(self, call: Call, offers: ClientOffers) -> JsonObject:
        call.params["methodId"].one_of([_IN_BROWSER["id"]])
        # Some clients authenticate at every start, and must not get a browser each time.
        if not self.is_refused:
            with suppress(FailureError):
                if (await follow(self._runtime.start(Account())))["logged_in"]:
                    return {}
        job = self._runtime.start(Login())
        overrides: list[str] = []

        def show(events: list[Event]) -> None:
            for event in events:
                if isinstance(event, LoginUrl) and offers.urls:
                    tasks.start_soon(self._elicit, call, job, event.url)
                elif isinstance(event, LoginUrl):
                    self._open_url(event.url)
                elif isinstance(event, Notice) and event.code == "credential_override":
                    overrides.append(event.message)

        async with trio.open_nursery() as tasks:
            await follow(job, show)
            tasks.cancel_scope.cancel()
        if overrides:
            raise failed(Code.UNAUTHENTICATED, overrides[0])
        self.is_refused = False
        return {}

    async def _elicit(self, call: Call, job: Job, url: str) -> None:
        named = {"elicitationId": str(uuid.uuid4())}
        params = {"mode": "url", "requestId": call.id, "url": url, **named}
        try:
            answer = await self._peer.ask(
                "elicitation/create", params | {"message": "Approve the login to Cursor."}
            )
            accepted = answer["action"].value == "accept"
        except (RpcError, FailureError):
            self._open_url(url)
            return
        if not accepted:
            job.follow_up(Cancel())
            return
        try:
            await trio.sleep_forever()
        finally:
            self._peer.notify("elicitation/complete", named)

    async def logout(self, _: Call) -> JsonObject:
        await follow(self._runtime.start(Logout()))
        return {}
