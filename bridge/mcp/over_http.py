"""Carries the SDK's messages over streamable HTTP, through our own HTTP client."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, cast

import anyio
import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage

from bridge.mcp.link import TOO_LARGE, outbox, parting
from bridge.model.failure import FailureError
from bridge.model.limits import MAX_MESSAGE_BYTES
from bridge.model.workspace import McpServer
from bridge.transport.dial import Dialler

_SESSION_HEADERS = (MCP_SESSION_ID, "mcp-protocol-version")


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, on_end: Callable[[str], None]) -> None:
        self._body = body
        self._on_end = on_end

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(cast(AsyncGenerator[bytes], aiter(self._body))) as pieces:
            async for data in pieces:
                if (size := size + len(data)) > MAX_MESSAGE_BYTES:
                    self._on_end(TOO_LARGE)
                    return
                yield data

    async def aclose(self) -> None:
        await self._body.aclose()


async def _inspect(on_end: Callable[[str], None], response: httpx2.Response) -> None:
    request = response.request
    status = response.status_code if request.method == "POST" else None
    if status == HTTPStatus.UNAUTHORIZED:
        on_end("it answered 401, so it needs a valid credential in its headers")
    # The spec's sign that the client must start a new session.
    if status == HTTPStatus.NOT_FOUND and MCP_SESSION_ID in request.headers:
        on_end("it has forgotten the session, and the next call starts a new one")
    # The SDK bounds each event of a stream, but reads any other body whole.
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _BoundedBody(response.stream, on_end)


class _Farewell:
    """Ends the server's session. The SDK's way would hold an exit back for up to 5 s."""

    def __init__(self) -> None:
        self._headers: dict[str, str] = {}
        self._url = httpx2.URL()

    async def watch(self, response: httpx2.Response) -> None:
        request = response.request
        if response.is_success and MCP_SESSION_ID in request.headers:
            self._url = request.url
            self._headers = {
                n: request.headers[n] for n in _SESSION_HEADERS if n in request.headers
            }

    async def send(self, web: httpx2.AsyncClient) -> None:
        if self._headers:
            with parting(5, if_cancelled=0.2), suppress(httpx2.HTTPError, FailureError, OSError):
                await web.delete(self._url, headers=self._headers)


@asynccontextmanager
async def over_http(
    server: McpServer, dialler: Dialler, on_end: Callable[[str], None]
) -> AsyncIterator[Any]:
    farewell = _Farewell()
    web = dialler.web_client(
        headers={"accept-encoding": "identity"} | server.headers,
        # Each call has its own deadline, and the stream of notifications may be quiet for ever.
        timeout=httpx2.Timeout(30, read=None),
        event_hooks={"response": [partial(_inspect, on_end), farewell.watch]},
    )
    carrier = streamable_http_client(
        server.url or "",
        http_client=web,
        terminate_on_close=False,
        max_sse_event_size=MAX_MESSAGE_BYTES,
    )

    async def post(message: SessionMessage) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await poster.send(message)

    async with web:
        try:
            async with carrier as (incoming, poster), outbox(post) as outgoing:
                yield incoming, outgoing
        finally:
            await farewell.send(web)
