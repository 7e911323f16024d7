"""The fake backend: accepts connections, routes requests, and reports what it saw."""

import contextlib
import fnmatch
import functools
import socket
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import h2.errors
import trio

from bridge.testing import wire
from bridge.testing.account_routes import AuthRoutes, ListingRoutes, Routes
from bridge.testing.agent_routes import AgentRoutes
from bridge.testing.cloud.routes import CloudRoutes
from bridge.testing.http import http2
from bridge.testing.http.exchange import Changes, Exchange, GoneError, Handler, Link
from bridge.testing.report import Ledger, RefusalError, clip, public_headers
from bridge.testing.scenario import Director, Scenario

_LOOPBACK = "127.0.0.1"
_FLUSH_SECONDS = 1
_HTTP1_ONLY = b"HTTP/1.1 505 HTTP Version Not Supported\r\nconnection: close\r\n\r\n"


class FakeBackend:
    """One fake service, with its routes and its records.

    A command or a test owns it. It runs tasks only inside `listen` or `serve_connection`, and its
    report can be read afterwards. `seed` is the first seed of the scenario chaos. A marker may also
    name the files in `scenario_dir`.
    """

    def __init__(
        self, scenario: Scenario, *, seed: int = 0, scenario_dir: Path | None = None
    ) -> None:
        self._options = scenario.connections
        self._ledger = Ledger()
        self._changes = Changes()
        self._auth = AuthRoutes(scenario.auth)
        director = Director(scenario, seed, scenario_dir)
        self._cloud = CloudRoutes(director, self._ledger)
        self.agent = AgentRoutes(director, self._ledger, self._auth)
        self.routes: Routes = {
            **self.agent.routes(),
            **ListingRoutes(scenario, self._ledger, self._auth).routes(),
            **self._auth.routes(),
            **self._cloud.routes(),
            ("GET", "/fake/report"): self._serve_report,
            ("POST", "/fake/expire-tokens"): self._serve_expiry,
        }

    def report(self) -> dict[str, Any]:
        parts = {"auth": dict(self._auth.counts), "cloud": self._cloud.service.report()}
        return self._ledger.snapshot() | parts

    def forget_runs(self) -> None:
        """Drop the records of the runs so far, which make a report slow. The counts stay."""
        self._ledger.runs.clear()

    def release(self) -> None:
        """Let every cloud run that is at a `hold` go on."""
        self._cloud.service.release()

    async def settled_report(self, patience: float = 0.2) -> dict[str, Any]:
        """Return the report, after a short wait for a client's sockets to close."""
        with trio.move_on_after(patience):
            await self._changes.until(lambda: not self._ledger.open["sockets"])
        return self.report()

    def expire_tokens(self) -> None:
        """Make every token issued so far stale. Only `auth.check_tokens` refuses a stale one."""
        self._auth.expire_tokens()

    @contextlib.asynccontextmanager
    async def listen(self, port: int = 0, tls: ssl.SSLContext | None = None) -> AsyncIterator[str]:
        """Serve on loopback, and give the URL. Leaving closes every connection."""
        (listener,) = await trio.open_tcp_listeners(port, host=_LOOPBACK, backlog=socket.SOMAXCONN)
        url = f"{'https' if tls else 'http'}://{_LOOPBACK}:{listener.socket.getsockname()[1]}"
        serve = functools.partial(self.serve_connection, tls=tls)
        failure: Exception | None = None
        async with listener, trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, serve, [listener])
            try:
                yield url
            except Exception as error:
                # Raised outside the nursery, the caller's own error is not wrapped in a group.
                failure = error
            nursery.cancel_scope.cancel()
        if failure:
            raise failure

    async def serve_connection(
        self, stream: trio.abc.Stream, tls: ssl.SSLContext | None = None
    ) -> None:
        """Serve one connection to its end, and close it."""
        if tls:
            stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
        link = Link(stream, self._ledger.opened("sockets"))
        try:
            with link.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(link.write_forever)
                    await self._serve_http(link)
                    with trio.move_on_after(_FLUSH_SECONDS):
                        await link.drain()
                    nursery.cancel_scope.cancel()
        finally:
            self._ledger.closed("sockets")
            self._changes.announce()
            await trio.aclose_forcefully(stream)

    async def _serve_http(self, link: Link) -> None:
        options = self._options
        opening = b""
        while len(opening) < len(http2.PREFACE) and http2.PREFACE.startswith(opening):
            if not (data := await link.receive()):
                return
            opening += data
        link.unread(opening)
        is_http2 = opening.startswith(http2.PREFACE)
        if options.fault and (options.times is None or link.number <= options.times):
            await _play_fault(link, options.fault, is_http2)
        elif not is_http2:
            # Imported here, since most uses of the fake never need h11.
            from bridge.testing.http.http1 import Http1Server

            await Http1Server(link, options, self._ledger, self._handle).serve()
        elif options.http2 and link.negotiated_protocol != "http/1.1":
            await http2.Http2Server(link, options, self._ledger, self._handle).serve()
        else:
            link.write(_HTTP1_ONLY)
            await _play_fault(link, "close", is_http2)

    def _route(self, exchange: Exchange) -> Handler:
        for (method, pattern), handler in self.routes.items():
            if method == exchange.method and fnmatch.fnmatchcase(exchange.path, pattern):
                return handler
        return _not_found

    async def _handle(self, exchange: Exchange) -> None:
        with contextlib.suppress(GoneError):
            try:
                await self._route(exchange)(exchange)
            except (RefusalError, wire.WireError) as error:
                await exchange.reply_json(400, {"code": "invalid_argument", "message": str(error)})
        if not exchange.path.endswith("/BidiAppend"):
            # The query is left out, because a login's holds its secret.
            seen = {"method": exchange.method, "path": exchange.path, "status": exchange.status}
            more = {"transport": exchange.version, "headers": public_headers(exchange.headers)}
            self._ledger.requests.append(clip(seen | more))

    async def _serve_report(self, exchange: Exchange) -> None:
        await exchange.reply_json(200, self.report())

    async def _serve_expiry(self, exchange: Exchange) -> None:
        self.expire_tokens()
        await exchange.reply_json(200, {})


async def _not_found(exchange: Exchange) -> None:
    message = f"the fake backend has no route {exchange.method} {exchange.path[:200]}"
    await exchange.reply_json(404, {"code": "unimplemented", "message": message})


async def _play_fault(link: Link, fault: str, is_http2: bool) -> None:
    if fault == "garbage":
        link.write(b"\xff\xff\xff This is not any version of HTTP.\r\n\r\n")
    elif fault == "goaway" and is_http2:
        link.write(http2.refusal_frames(h2.errors.ErrorCodes.ENHANCE_YOUR_CALM))
    if fault != "silence":
        await link.hang_up(reset=fault == "reset")
    await link.discard_input()
