"""The fetch tool. It reaches public addresses only, unless the user has allowed others."""

import ipaddress
import re
import socket
import zlib
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import httpx2
import trio
from attrs import frozen

from bridge.model.endpoint import Endpoint
from bridge.model.failure import FailureError
from bridge.model.limits import KIB, MIB
from bridge.model.outcomes import Fetched, ToolError
from bridge.model.text import NotTextError, decode_with_encoding
from bridge.net.dial import Connect, Dialler

Resolve = Callable[[str], Awaitable[Sequence[str]]]

_FETCH_SECONDS = 30
_MAX_BODY_BYTES = MIB
_MAX_REDIRECTS = 5
_ADDRESS_SECONDS = 4
_DECLARATION_BYTES = KIB
# HTML: a declaration that can be read as ASCII is not in UTF-16, whatever it says.
_DECLARATION = re.compile(
    rb"""(?i)<(?:meta|\?xml)\b[^>]*\b(?:charset|encoding)\s*=\s*["']?(?!utf-16)([\w:.-]+)"""
)
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")


async def resolve_name(host: str) -> list[str]:
    found = await trio.socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def is_public(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            return is_public(ipaddress.IPv4Address(address.packed[-4:]))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(inner)
        return address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast


def _checked(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 1) < 65536:
            return parsed
    except (httpx2.InvalidURL, ValueError):
        pass
    raise ToolError("Only a valid http or https URL can be fetched.")


async def _body(response: httpx2.Response) -> bytes:
    """Read at most one byte past the limit. It inflates here, so that the limit holds for gzip."""
    encoding = response.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise ToolError("The page came in an encoding that was not asked for.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16) if encoding == "gzip" else None
    body = bytearray()
    async for data in response.aiter_raw():
        while data and (room := _MAX_BODY_BYTES + 1 - len(body)):
            # A gzip body may have several members.
            if inflater and inflater.eof:
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
            body += inflater.decompress(data, room) if inflater else data[:room]
            data = inflater.unused_data if inflater else b""
        if len(body) > _MAX_BODY_BYTES:
            break
    if inflater and not inflater.eof and 0 < len(body) <= _MAX_BODY_BYTES:
        raise ToolError("The page is incomplete: its compressed data ends too early.")
    return bytes(body)


def _charset(response: httpx2.Response, body: bytes) -> str:
    """Return the encoding that the page declares, in its header or else in its HTML or XML."""
    is_markup = re.search("html|xml", response.headers.get("content-type", ""), re.IGNORECASE)
    in_page = _DECLARATION.search(body[:_DECLARATION_BYTES]) if is_markup else None
    label = response.charset_encoding or (in_page[1].decode() if in_page else "")
    # Servers also send this spelling, which is not among the web's.
    return "latin1" if label.lower() == "latin-1" else label


def _page(response: httpx2.Response, body: bytes) -> Fetched:
    kind, is_cut = response.headers.get("content-type", ""), len(body) > _MAX_BODY_BYTES
    try:
        text, _ = decode_with_encoding(
            body[:_MAX_BODY_BYTES], "It", declared=_charset(response, body), is_whole=not is_cut
        )
    except NotTextError as error:
        raise ToolError(f"The page ({kind or 'of no type'}) is not text. {error.cause}") from None
    if "\0" in text:
        raise ToolError(f"The page is not text, but {kind or 'binary data'}.")
    text += f"\n[Cut at {_MAX_BODY_BYTES:,} bytes.]" * is_cut
    return Fetched(text, str(response.url), response.status_code, kind, truncated=is_cut)


@frozen
class Fetcher:
    """Fetches a page, and vets the address of each redirect. The Toolbox makes one per call."""

    dialler: Dialler
    # Host names, addresses and CIDR ranges.
    allowed: Sequence[str]
    resolve: Resolve = resolve_name
    connect: Connect = trio.open_tcp_stream
    # Gets each address, also after a redirect, and raises ToolError for one that is denied.
    check: Callable[[str], None] = lambda _: None

    async def fetch(self, url: str) -> Fetched:
        try:
            with trio.move_on_after(_FETCH_SECONDS):
                return await self._follow(url)
        except (httpx2.HTTPError, httpx2.InvalidURL, FailureError, zlib.error) as error:
            raise ToolError(f"The fetch failed: {str(error) or type(error).__name__}") from None
        raise ToolError(f"The fetch took more than {_FETCH_SECONDS} s.", "timeout")

    async def _follow(self, url: str) -> Fetched:
        headers = {"accept-encoding": "gzip"}
        async with self.dialler.web_client(direct=self._dial, headers=headers) as client:
            for _ in range(_MAX_REDIRECTS + 1):
                target = _checked(url)
                self.check(str(target))
                await self._vet_for_proxy(target)
                async with client.stream("GET", target) as response:
                    if response.next_request is None:
                        return _page(response, await _body(response))
                    url = str(response.next_request.url)
        raise ToolError(f"The page redirects more than {_MAX_REDIRECTS} times.")

    def _is_allowed(self, host: str, text: str) -> bool:
        address = ipaddress.ip_address(text)
        for entry in self.allowed:
            with suppress(ValueError):
                if address in ipaddress.ip_network(entry, strict=False):
                    return True
        return host.lower() in self.allowed or is_public(address)

    async def _vetted(self, host: str) -> Sequence[str]:
        addresses = await self.resolve(host)
        if not all(self._is_allowed(host, address) for address in addresses):
            problem = (
                f"{host} is a private or local address. The user can allow it with --fetch-allow."
            )
            raise ToolError(problem, "refused")
        return addresses

    async def _vet_for_proxy(self, url: httpx2.URL) -> None:
        secure, host = url.scheme == "https", url.raw_host.decode()
        if self.dialler.proxy_for(Endpoint(secure, host, url.port or (443 if secure else 80))):
            # The proxy resolves the name itself, and behind one our own resolver may know none.
            with suppress(OSError, UnicodeError):
                await self._vetted(host)

    async def _dial(self, host: str, port: int) -> trio.abc.Stream:
        """Connect to an address that was vetted, so that a second lookup cannot differ."""
        *others, last = await self._vetted(host)
        for address in others:
            with suppress(OSError), trio.move_on_after(_ADDRESS_SECONDS):
                return await self.connect(address, port)
        return await self.connect(last, port)
