"""Carries the SDK's messages over the pipes of a child process."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import trio
from anyio.streams.memory import MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from bridge.mcp.link import TOO_LARGE, deliver, encoded, outbox, parting
from bridge.model.limits import MAX_MESSAGE_BYTES
from bridge.model.workspace import McpServer
from bridge.system.process import OUTPUT_ERRORS, Child, keep_tail, started

# For the stderr of a server whose stdout has ended.
_LAST_WORDS_SECONDS = 0.2
# Beside the SDK's short list: what npx, uvx and the server need to get through the user's network.
_INHERITED = {
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "TMP", "COMSPEC"),
}


def _environment(own: dict[str, str]) -> dict[str, str]:
    # Programs differ on whether https_proxy or HTTPS_PROXY wins, so the server's replaces both.
    wanted = _INHERITED - {name.upper() for name in own}
    inherited = {name: text for name, text in os.environ.items() if name.upper() in wanted}
    return get_default_environment() | inherited | own


async def _receive(pipe: trio.abc.ReceiveStream, messages: MemoryObjectSendStream[Any]) -> str:
    """Deliver a server's lines until they stop, and return why they did."""
    pending = bytearray()
    async for data in pipe:
        pending += data
        if b"\n" in data:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                await deliver(bytes(line), messages)
        if len(pending) > MAX_MESSAGE_BYTES:
            return TOO_LARGE
    return "it exited"


async def _send(pipe: trio.abc.SendStream, outgoing: SessionMessage) -> None:
    with suppress(trio.BrokenResourceError):
        await pipe.send_all(encoded(outgoing) + b"\n")


async def _ask_to_exit(child: Child, stdin: trio.abc.SendStream) -> None:
    """End the input and then send SIGTERM, as the spec says. `started` kills what is left."""
    with parting(0.5, if_cancelled=0.15):
        await stdin.aclose()
        await child.process.wait()
    child.process.terminate()
    with parting(5, if_cancelled=0.05):
        await child.process.wait()


@asynccontextmanager
async def over_stdio(server: McpServer, on_end: Callable[[str], None]) -> AsyncIterator[Any]:
    """Run a server. The SDK's carrier is slow to stop one, and lets it outlive a killed bridge."""
    environment = _environment(server.env)
    program = server.command or ""
    to_session, incoming = anyio.create_memory_object_stream[Any]()
    errors = bytearray()

    async with started([program, *server.args], server.cwd, environment, with_stdin=True) as child:
        assert child.stdin

        async def listen() -> None:
            reason = await _receive(child.stdout, to_session)
            with trio.move_on_after(_LAST_WORDS_SECONDS):
                await child.process.wait()
            last_words = errors.decode(errors=OUTPUT_ERRORS).strip().rpartition("\n")[2]
            on_end(f"{reason} ({last_words})" if last_words else reason)

        try:
            with to_session, incoming:
                async with (
                    outbox(partial(_send, child.stdin)) as outgoing,
                    trio.open_nursery() as tasks,
                ):
                    tasks.start_soon(keep_tail, child.stderr, errors)
                    tasks.start_soon(listen)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()
        finally:
            await _ask_to_exit(child, child.stdin)
