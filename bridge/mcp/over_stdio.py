"""What carries the SDK's messages: a child process of ours, or our own HTTP client."""

import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, cast

import anyio
import httpx2
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage

from bridge.model.failure import FailureError
from bridge.model.json_text import decode_json
from bridge.model.limits import MAX_MESSAGE_BYTES, MIB
from bridge.model.workspace import McpServer
from bridge.transport.dial import Dialler
from bridge.transport.process import keep_tail, started

# For a server to exit by itself once its input ends.
_EXIT_SECONDS = 0.2
_TOO_LARGE = f"it sent a message of more than {MAX_MESSAGE_BYTES // MIB} MiB"


def _message(line: bytearray) -> types.JSONRPCMessage:
    # The SDK's parser refuses a lone surrogate, which JavaScript leaves where it cuts a string.
    given = decode_json(line)
    try:
        return types.jsonrpc_message_adapter.validate_python(given, by_name=False)
    except ValueError:
        if not isinstance(given, dict) or "jsonrpc" not in given or "method" in given:
            raise
    # If a bad answer were dropped, its call would wait out the timeout.
    error = {"code": types.PARSE_ERROR, "message": "its answer is not valid JSON-RPC"}
    return types.JSONRPCError.model_validate(
        {"jsonrpc": "2.0", "id": given.get("id"), "error": error}
    )


async def _receive(pipe: trio.abc.ReceiveStream, messages: MemoryObjectSendStream[Any]) -> str:
    """Gives the reason why it stopped."""
    pending = bytearray()
    async for data in pipe:
        pending += data
        if b"\n" in data:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                # Many servers print other things too.
                with suppress(FailureError, ValueError, anyio.BrokenResourceError):
                    await messages.send(SessionMessage(_message(line)))
        if len(pending) > MAX_MESSAGE_BYTES:
            return _TOO_LARGE
    return "it exited"


async def _send(
    messages: MemoryObjectReceiveStream[SessionMessage], pipe: trio.abc.SendStream
) -> None:
    async for each in messages:
        line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
        with suppress(trio.BrokenResourceError):
            await pipe.send_all(f"{line}\n".encode())


@asynccontextmanager
async def over_stdio(server: McpServer, on_end: Callable[[str], None]) -> AsyncIterator[Any]:
    """The SDK's own takes seconds to stop a server, and lets it outlive a killed bridge."""
    environment = get_default_environment() | server.env
    program = server.command or ""
    if server.cwd is None:
        # On Windows this is what finds npx.cmd.
        program = shutil.which(program, path=environment.get("PATH")) or program
    to_session, incoming = anyio.create_memory_object_stream[Any]()
    outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()
    errors = bytearray()

    async with started([program, *server.args], server.cwd, environment, with_stdin=True) as child:
        assert child.stdin

        async def listen() -> None:
            reason = await _receive(child.stdout, to_session)
            with trio.move_on_after(_EXIT_SECONDS):
                await child.process.wait()
            last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
            on_end(f"{reason} ({last_words})" if last_words else reason)

        try:
            with to_session, incoming, outgoing, from_session:
                async with trio.open_nursery() as tasks:
                    tasks.start_soon(keep_tail, child.stderr, errors)
                    tasks.start_soon(_send, from_session, child.stdin)
                    tasks.start_soon(listen)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()
        finally:
            with trio.move_on_after(_EXIT_SECONDS, shield=True):
                await child.stdin.aclose()
                await child.process.wait()


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, on_end: Callable[[str], None]) -> None:
        self._body = body
        self._on_end = on_end

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(cast(AsyncGenerator[bytes], aiter(self._body))) as pieces:
            async for data in pieces:
                if (size := size + len(data)) > MAX_MESSAGE_BYTES:
                    self._on_end(_TOO_LARGE)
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


@asynccontextmanager
async def over_http(
    server: McpServer, dialler: Dialler, on_end: Callable[[str], None]
) -> AsyncIterator[Any]:
    web = dialler.web_client(
        headers={"accept-encoding": "identity"} | server.headers,
        # Each call has its own deadline, and the stream of notifications may be quiet for ever.
        timeout=httpx2.Timeout(30, read=None),
        event_hooks={"response": [partial(_inspect, on_end)]},
    )
    url, limit = server.url or "", MAX_MESSAGE_BYTES
    async with (
        web,
        streamable_http_client(url, http_client=web, max_sse_event_size=limit) as streams,
    ):
        yield streams
