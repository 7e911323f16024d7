"""Opens a byte stream to an endpoint: TCP, any proxy's tunnel, then TLS."""

import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import trio

from bridge.model.endpoint import Endpoint
from bridge.model.failure import Code, FailureError, failed
from bridge.model.settings import Settings
from bridge.net.proxy import Proxy, ProxyError, open_tunnel, proxy_for
from bridge.net.trust import TrustError, client_context, extra_authorities
from bridge.net.wire import Wire
from bridge.system.files import strerror

if TYPE_CHECKING:
    import httpx2

# What opens the TCP connection. Tests put streams in memory in its place.
Connect = Callable[[str, int], Awaitable[trio.abc.Stream]]

# OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
_WRONG_NAME = (62, 64)
# X509_V_ERR_CERT_NOT_YET_VALID and X509_V_ERR_CERT_HAS_EXPIRED.
_WRONG_TIME = (9, 10)


def unreachable(endpoint: Endpoint, cause: str) -> FailureError:
    return failed(Code.CONNECT_FAILED, f"Cannot reach {endpoint.authority}: {cause}")


def _describe(error: BaseException) -> str:
    while (inner := error.__cause__) is not None or isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else inner or error
    if isinstance(error, ssl.SSLCertVerificationError):
        why, number = getattr(error, "verify_message", error), getattr(error, "verify_code", 0)
        advice = "If this network inspects TLS, give its authority's certificate with --ca-file."
        if number in _WRONG_NAME + _WRONG_TIME:
            advice = "Check the address." if number in _WRONG_NAME else "Check the system's clock."
        return f"its certificate is not trusted ({str(why).rstrip('.')}). {advice}"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason or 'closed'}). Check the address."
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the name does not resolve. Check the address and the network."
    cause = strerror(error.errno) if isinstance(error, OSError) and error.errno else "closed"
    return f"{cause.lower()}. Check the address and the network."


@contextmanager
def _explained(endpoint: Endpoint, proxy: Proxy | None = None) -> Iterator[None]:
    try:
        yield
    except (ProxyError, TrustError) as error:
        raise unreachable(endpoint, str(error)) from None
    except (OSError, UnicodeError, trio.BrokenResourceError) as error:
        blamed = f"{proxy} failed: " if proxy else ""
        raise unreachable(endpoint, blamed + _describe(error)) from None


@asynccontextmanager
async def _closed_on_error(wire: trio.abc.Stream) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await trio.aclose_forcefully(wire)
        raise


class Dialler:
    """Opens every connection of the process, or fails as `connect_failed`. Services holds it."""

    def __init__(self, settings: Settings, environ: Mapping[str, str], connect: Connect) -> None:
        self._timeout = settings.connect_timeout
        self._environ = environ
        self._connect = connect
        self.authorities = extra_authorities(settings, environ)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return client_context(self.authorities)

    def proxy_for(self, endpoint: Endpoint) -> Proxy | None:
        with _explained(endpoint):
            return proxy_for(self._environ, endpoint)

    @contextmanager
    def deadline(self, endpoint: Endpoint) -> Iterator[None]:
        try:
            with trio.fail_after(self._timeout):
                yield
        except trio.TooSlowError:
            proxy = self.proxy_for(endpoint)
            silence = f"no answer within {self._timeout:g} s{f' through {proxy}' if proxy else ''}"
            raise unreachable(endpoint, f"{silence}. Check the network.") from None

    async def dial(
        self, endpoint: Endpoint, protocols: Sequence[str], direct: Connect | None = None
    ) -> tuple[trio.abc.Stream, str | None]:
        """Return a stream, and the protocol that ALPN chose. The caller sets the deadline."""
        wire = await self.reach(endpoint, direct)
        if not endpoint.secure:
            return wire, None
        with _explained(endpoint):
            secured = await self._secure(wire, endpoint, protocols)
        return secured, secured.selected_alpn_protocol()

    async def reach(self, endpoint: Endpoint, direct: Connect | None = None) -> trio.abc.Stream:
        """Return a stream without TLS. Where a proxy applies, nothing else is ever dialled."""
        proxy = self.proxy_for(endpoint)
        with _explained(endpoint, proxy):
            if proxy is None:
                return Wire(await (direct or self._connect)(endpoint.host, endpoint.port))
            hop = proxy.endpoint
            wire: trio.abc.Stream = Wire(await self._connect(hop.host, hop.port))
            if hop.secure:
                wire = await self._secure(wire, hop, ["http/1.1"])
            async with _closed_on_error(wire):
                await open_tunnel(wire, proxy, endpoint)
            return wire

    async def _secure(
        self, wire: trio.abc.Stream, endpoint: Endpoint, protocols: Sequence[str]
    ) -> trio.SSLStream[trio.abc.Stream]:
        async with _closed_on_error(wire):
            # The context is shared, and a stream copies the list when it is made.
            self._tls.set_alpn_protocols(protocols)
            secured = trio.SSLStream(
                wire, self._tls, server_hostname=endpoint.host, https_compatible=True
            )
            await secured.do_handshake()
        return secured

    def web_client(self, *, direct: Connect | None = None, **options: Any) -> "httpx2.AsyncClient":
        """Return an httpx2 client with these `options`, which dials here. Use `async with`.

        `direct` opens the TCP connections that no proxy carries, so that a caller can vet the
        address. A failure to connect is an `httpx2.ConnectError` whose text is fit for a user.
        """
        from bridge.net.web import web_client

        async def dial(endpoint: Endpoint) -> trio.abc.Stream:
            with self.deadline(endpoint):
                return (await self.dial(endpoint, ["http/1.1"], direct))[0]

        return web_client(dial, options)
