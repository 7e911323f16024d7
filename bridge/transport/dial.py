"""Opens a byte stream to an endpoint: TCP, then TLS."""

import os
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property

import trio

from bridge.model.endpoint import Endpoint
from bridge.model.failure import Code, FailureError, failed
from bridge.model.settings import Settings

# What opens the TCP connection. Tests put streams in memory in its place.
Connect = Callable[[str, int], Awaitable[trio.abc.Stream]]


def unreachable(endpoint: Endpoint, cause: str) -> FailureError:
    return failed(Code.CONNECT_FAILED, f"Cannot reach {endpoint.authority}: {cause}")


def _describe(error: BaseException) -> str:
    while (inner := error.__cause__) is not None or isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else inner or error
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({getattr(error, 'verify_message', error)})."
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason or 'closed'}). Check the endpoint."
    if isinstance(error, socket.gaierror):
        return "the name does not resolve. Check the endpoint and the network."
    cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "closed"
    return f"{cause.lower()}. Check the endpoint and the network."


def _system_trust() -> ssl.SSLContext:
    paths = ssl.get_default_verify_paths()
    if sys.platform == "linux" and paths.cafile:
        # truststore would use the same file here, but read it again for every connection.
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Dialler:
    def __init__(self, settings: Settings, environ: Mapping[str, str], connect: Connect) -> None:
        self._connect = connect

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return _system_trust()

    async def dial(
        self, endpoint: Endpoint, protocols: Sequence[str]
    ) -> tuple[trio.abc.Stream, str | None]:
        """The stream, and the protocol that ALPN chose. The caller sets the deadline."""
        try:
            wire = await self._connect(endpoint.host, endpoint.port)
            if not endpoint.secure:
                return wire, None
            try:
                self._tls.set_alpn_protocols(protocols)
                secured = trio.SSLStream(
                    wire, self._tls, server_hostname=endpoint.host, https_compatible=True
                )
                await secured.do_handshake()
            except BaseException:
                await trio.aclose_forcefully(wire)
                raise
        except (OSError, trio.BrokenResourceError) as error:
            raise unreachable(endpoint, _describe(error)) from None
        return secured, secured.selected_alpn_protocol()
