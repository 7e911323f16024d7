"""What both transports need so that a stuck server holds back neither a cancel nor an exit."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
import trio
from anyio.streams.memory import MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from bridge.model.limits import MAX_MESSAGE_BYTES, MIB

TOO_LARGE = f"it sent a message of more than {MAX_MESSAGE_BYTES // MIB} MiB"
# Past this, senders wait.
_MAX_UNSENT_MESSAGES = 256


@asynccontextmanager
async def outbox(
    send: Callable[[SessionMessage], Awaitable[None]],
) -> AsyncIterator[MemoryObjectSendStream[SessionMessage]]:
    """Without it, a cancelled call waits 5 s to hand its notice over, and then drops that."""
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](_MAX_UNSENT_MESSAGES)

    async def relay() -> None:
        async for message in unsent:
            await send(message)

    with outgoing, unsent:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(relay)
            yield outgoing
            tasks.cancel_scope.cancel()


def parting(seconds: float, *, if_cancelled: float) -> trio.CancelScope:
    """The time for one step of a server's end. It gets a little even when the bridge is exiting."""
    is_cancelled = trio.current_effective_deadline() == float("-inf")
    return trio.move_on_after(if_cancelled if is_cancelled else seconds, shield=is_cancelled)
