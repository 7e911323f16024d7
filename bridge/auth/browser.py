"""A login in the user's browser. Only we know the verifier, so only we can collect the tokens."""

import base64
import hashlib
import secrets
import uuid
from collections.abc import Callable
from urllib.parse import urlencode

import trio

from bridge.auth.api import AuthApi, Grant
from bridge.auth.stored import BrowserLogin
from bridge.auth.tokens import account_of
from bridge.model.endpoint import Endpoint, is_loopback
from bridge.model.failure import Code, FailureError, failed

LOGIN_MINUTES = 15
_SITE = "https://cursor.com"
_MAX_ERRORS_IN_A_ROW = 3
# With the default --retry-delay, polls start 1 s apart, and slow down to 10 s.
_FIRST_POLL_IN_RETRY_DELAYS = 4
_SLOWDOWN, _MOST_SLOWDOWN = 1.2, 10
_AGAIN = "Run `caret-bridge login` again."


def _page(endpoint: Endpoint, login_id: str, verifier: str) -> str:
    # The digest is of the verifier's text, not of its random bytes.
    digest = hashlib.sha256(verifier.encode()).digest()
    challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
    query = {"challenge": challenge, "uuid": login_id, "mode": "login", "redirectTarget": "cli"}
    # A backend on loopback is a fake, and has a page of its own.
    return (
        f"{endpoint if is_loopback(endpoint.host) else _SITE}/loginDeepControl?{urlencode(query)}"
    )


async def _poll(api: AuthApi, login_id: str, verifier: str) -> Grant:
    first_delay = _FIRST_POLL_IN_RETRY_DELAYS * api.settings.retry_delay
    delay, errors, asked = first_delay, 0, 0.0
    query = {"uuid": login_id, "verifier": verifier}
    async with api.session() as session:
        while True:
            await trio.sleep(max(delay, asked))
            delay = min(delay * _SLOWDOWN, first_delay * _MOST_SLOWDOWN)
            try:
                reply = await session.request("GET", "/auth/poll", params=query)
                # 404 means "not yet", unless it is some server's page for an unknown path.
                if reply.status != 404 or reply.is_web_page:
                    return reply.grant("the login", verifier, _AGAIN)
                errors, asked = 0, 0
            except FailureError as error:
                errors, asked = errors + 1, error.failure.retry_after or 0
                if not error.failure.retryable or errors == _MAX_ERRORS_IN_A_ROW:
                    raise


async def log_in(api: AuthApi, show: Callable[[str], None]) -> BrowserLogin:
    """`show` is given the page for the user to open. Raises FailureError."""
    login_id, verifier = str(uuid.uuid4()), secrets.token_urlsafe(96)
    show(_page(api.settings.endpoint, login_id, verifier))
    with trio.move_on_after(60 * LOGIN_MINUTES):
        grant = await _poll(api, login_id, verifier)
        account = account_of(grant.token.text, login_id)
        return BrowserLogin(grant.token, grant.refresh_token, account)
    late = f"The login was not finished in the browser within {LOGIN_MINUTES} minutes."
    raise failed(Code.DEADLINE_EXCEEDED, f"{late} {_AGAIN}")
