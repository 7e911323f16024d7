"""What carries the SDK's messages: a child process of ours, or our own HTTP client."""

import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from bridge.model.limits import MAX_MESSAGE_BYTES, MIB
from bridge.model.workspace import McpServer
from bridge.transport.dial import Dialler
from bridge.transport.process import keep_tail, started

# For a server to exit by itself once its input ends.
_EXIT_SECONDS = 0.2


async def _receive(pipe: trio.abc.ReceiveStream, messages: MemoryObjectSendStream[Any]) -> str:
    """Gives the reason why it stopped."""
    pending = bytearray()
    async for data in pipe:
        pending += data
        if b"\n" in data:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                # Many servers print other things too.
                with suppress(ValueError, anyio.BrokenResourceError):
                    text = line.decode(errors="replace")
                    message = types.jsonrpc_message_adapter.validate_json(text, by_name=False)
                    await messages.send(SessionMessage(message))
        if len(pending) > MAX_MESSAGE_BYTES:
            return f"it sent a message of more than {MAX_MESSAGE_BYTES // MIB} MiB"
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
            on_end(f"{reason} ({last_words[:300]})" if last_words else reason)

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


@asynccontextmanager
async def over_http(server: McpServer, dialler: Dialler) -> AsyncIterator[Any]:
    # Each call has a deadline of its own, and the stream of notifications may be quiet for ever.
    timeout = httpx2.Timeout(30, read=None)
    async with (
        dialler.web_client(headers=server.headers, timeout=timeout) as client,
        streamable_http_client(server.url or "", http_client=client) as streams,
    ):
        yield streams
