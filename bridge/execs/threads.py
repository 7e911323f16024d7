"""Keeps blocking calls off the event loop."""

from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """For work that changes nothing, so that a cancelled run need not wait for it."""
    return await trio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
