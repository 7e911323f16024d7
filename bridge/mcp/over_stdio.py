"""Carries the SDK's messages over the pipes of a child process."""

import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

import anyio
import trio
from anyio.streams.memory import MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from bridge.mcp.link import TOO_LARGE, outbox, parting
from bridge.model.failure import FailureError
from bridge.model.json_text import decode_json
from bridge.model.limits import MAX_MESSAGE_BYTES
from bridge.model.workspace import McpServer
from bridge.transport.process import Child, keep_tail, started

# For the stderr of a server whose stdout has ended.
_LAST_WORDS_SECONDS = 0.2


def _message(given: object) -> types.JSONRPCMessage:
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


def _decoded(line: bytearray) -> list[object]:
    # The SDK's parser refuses a lone surrogate, which JavaScript leaves where it cuts a string.
    try:
        given = decode_json(line)
    except FailureError:
        # Many servers print other things too.
        return []
    # The spec of 2025-03-26 has batches.
    return given if isinstance(given, list) else [given]


async def _receive(pipe: trio.abc.ReceiveStream, messages: MemoryObjectSendStream[Any]) -> str:
    """Gives the reason why it stopped."""
    pending = bytearray()
    async for data in pipe:
        pending += data
        if b"\n" in data:
            *lines, pending = pending.split(b"\n")
            for given in chain.from_iterable(map(_decoded, lines)):
                with suppress(ValueError, anyio.BrokenResourceError):
                    await messages.send(SessionMessage(_message(given)))
        if len(pending) > MAX_MESSAGE_BYTES:
            return TOO_LARGE
    return "it exited"


async def _send(pipe: trio.abc.SendStream, outgoing: SessionMessage) -> None:
    line = outgoing.message.model_dump_json(by_alias=True, exclude_unset=True)
    with suppress(trio.BrokenResourceError):
        await pipe.send_all(f"{line}\n".encode())


async def _ask_to_exit(child: Child, stdin: trio.abc.SendStream) -> None:
    """The spec's order: the end of input, then SIGTERM. `started` kills what is left."""
    with parting(0.5, if_cancelled=0.15):
        await stdin.aclose()
        await child.process.wait()
    child.process.terminate()
    with parting(5, if_cancelled=0.05):
        await child.process.wait()


@asynccontextmanager
async def over_stdio(server: McpServer, on_end: Callable[[str], None]) -> AsyncIterator[Any]:
    """The SDK's own takes seconds to stop a server, and lets it outlive a killed bridge."""
    environment = get_default_environment() | server.env
    program = server.command or ""
    if server.cwd is None:
        # On Windows this is what finds npx.cmd.
        program = shutil.which(program, path=environment.get("PATH")) or program
    to_session, incoming = anyio.create_memory_object_stream[Any]()
    errors = bytearray()

    async with started([program, *server.args], server.cwd, environment, with_stdin=True) as child:
        assert child.stdin

        async def listen() -> None:
            reason = await _receive(child.stdout, to_session)
            with trio.move_on_after(_LAST_WORDS_SECONDS):
                await child.process.wait()
            last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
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
