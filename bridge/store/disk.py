"""Blocking work on a disk that may be full, broken or hung."""

import os
from collections.abc import Callable
from typing import TypeVar

import trio

from bridge.model.failure import Code, failed

T = TypeVar("T")

DISK_SECONDS = 30


def cause(error: OSError) -> str:
    return (os.strerror(error.errno) if error.errno else str(error)).lower()


async def on_disk(
    what: str, work: Callable[[], T], limiter: trio.CapacityLimiter | None = None
) -> T:
    """Raises FailureError that names `what`. Once cancelled, the work may still finish."""
    with trio.move_on_after(DISK_SECONDS):
        try:
            return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
        except OSError as error:
            raise failed(Code.STORAGE_ERROR, f"{what} cannot be used: {cause(error)}.") from None
    raise failed(Code.STORAGE_ERROR, f"{what} did not answer within {DISK_SECONDS} s.")
