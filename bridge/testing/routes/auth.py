"""Browser logins, the key exchange, and the tokens that they hand out."""

import base64
import hashlib
import secrets
import time

import trio

from bridge.testing import wire
from bridge.testing.http.exchange import Exchange
from bridge.testing.options import Auth
from bridge.testing.report import remember
from bridge.testing.routes.common import SMALL_BODY, Routes, fail_if_due

_COUNTS = ("login_pages", "polls", "logins", "exchanges", "tokens_issued", "tokens_refused")


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def bearer(exchange: Exchange) -> str:
    scheme, _, credential = exchange.headers.get("authorization", "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""


class AuthRoutes:
    def __init__(self, options: Auth) -> None:
        self.counts = dict.fromkeys(_COUNTS, 0)
        self._options = options
        self._expiries: dict[str, float] = {}
        self._refresh_tokens: dict[str, None] = {}
        self._challenges: dict[str, str] = {}
        self._polls: dict[str, int] = {}

    def routes(self) -> Routes:
        return {
            ("GET", "/loginDeepControl"): self._login_page,
            ("GET", "/auth/poll"): self._poll,
            ("POST", "/auth/exchange_user_api_key"): self._exchange,
        }

    def admits(self, exchange: Exchange) -> bool:
        token = bearer(exchange)
        fresh = token in self._expiries and trio.current_time() < self._expiries[token]
        admitted = fresh if self._options.check_tokens else bool(token)
        self.counts["tokens_refused"] += not admitted
        return admitted

    def expire_tokens(self) -> None:
        self._expiries.clear()

    def _token(self, lifetime: float) -> str:
        # The claim is for the client, which reads the wall clock. We go by trio's.
        claims = {"sub": "fake|user", "exp": int(time.time() + lifetime)}
        parts = [wire.json_bytes({"alg": "HS256", "typ": "JWT"}), wire.json_bytes(claims)]
        return ".".join(map(_base64url, [*parts, secrets.token_bytes(32)]))

    async def _issue(self, exchange: Exchange) -> None:
        lifetime = self._options.token_lifetime
        access, refresh = self._token(lifetime), self._token(lifetime * 24)
        remember(self._expiries, access, trio.current_time() + lifetime)
        remember(self._refresh_tokens, refresh, None)
        self.counts["tokens_issued"] += 1
        await exchange.reply_json(200, {"accessToken": access, "refreshToken": refresh})

    async def _login_page(self, exchange: Exchange) -> None:
        self.counts["login_pages"] += 1
        login, challenge = exchange.query.get("uuid"), exchange.query.get("challenge")
        if not (login and challenge):
            await exchange.reply_json(400, {"error": "uuid and challenge are required"})
            return
        remember(self._challenges, login, challenge)
        page = b"<!doctype html><title>Fake login</title><p>This fake login is done."
        await exchange.reply(200, {"content-type": "text/html"}, page)

    async def _poll(self, exchange: Exchange) -> None:
        self.counts["polls"] += 1
        options, count = self._options, self.counts["polls"]
        await exchange.pause(options.delay)
        if await fail_if_due(exchange, options.poll_failure, count):
            return
        login, verifier = exchange.query.get("uuid"), exchange.query.get("verifier")
        if not (login and verifier):
            await exchange.reply_json(400, {"error": "uuid and verifier are required"})
            return
        remember(self._polls, login, self._polls.get(login, 0) + 1)
        challenge = self._challenges.get(login)
        if not challenge and (
            options.login == "browser" or self._polls[login] <= options.pending_polls
        ):
            await exchange.reply_json(404, {"error": "pending"})
        elif options.login == "deny":
            await exchange.reply_json(403, {"error": "The login was denied"})
        elif challenge not in (None, _base64url(hashlib.sha256(verifier.encode()).digest())):
            await exchange.reply_json(401, {"error": "The verifier does not fit the challenge"})
        else:
            self.counts["logins"] += 1
            await self._issue(exchange)

    async def _exchange(self, exchange: Exchange) -> None:
        self.counts["exchanges"] += 1
        options, count = self._options, self.counts["exchanges"]
        await exchange.body(SMALL_BODY)
        await exchange.pause(options.delay)
        if await fail_if_due(exchange, options.exchange_failure, count):
            return
        key = bearer(exchange)
        if key.count(".") == 2:
            # The service is reported to take only API keys here, and no JWT.
            accepted = options.refresh_tokens and key in self._refresh_tokens
        else:
            accepted = bool(key) and (options.api_keys is None or key in options.api_keys)
        if accepted:
            await self._issue(exchange)
        else:
            await exchange.reply_json(
                401, {"code": "unauthenticated", "message": "Invalid API key"}
            )
